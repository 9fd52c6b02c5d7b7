"""Small traces and snapshots with known answers. Times are microseconds."""

import json

import proflens


def span(name, ts, dur, cat="cpu_op", tid=1, **args):
    args = {key.replace("_", " "): value for key, value in args.items()}
    return {"ph": "X", "cat": cat, "name": name, "pid": 7, "tid": tid, "ts": ts, "dur": dur, "args": args}


def annotation(name, ts, dur, **more):
    return span(name, ts, dur, "user_annotation", **more)


def launch(kernel, at, ts, dur, correlation, tid=1, stream=7, cat="kernel", call="cudaLaunchKernel"):
    return [
        span(call, at, 1, "cuda_runtime", tid, correlation=correlation),
        span(kernel, ts, dur, cat, stream, correlation=correlation, device=0, stream=stream) | {"pid": 0},
    ]


def memory(ts, size, address, total, reserved=4096, device=0, tid=1, name="[memory]"):
    args = {"Device Type": int(device >= 0), "Device Id": device, "Addr": address, "Bytes": size}
    args |= {"Total Allocated": total, "Total Reserved": reserved}
    args = {key: value for key, value in args.items() if value is not None}
    return {"ph": "i", "cat": "cpu_instant_event", "name": name, "pid": 7, "tid": tid, "ts": ts, "args": args}


# 1,000 bytes are older than the trace, and 100 of them are freed in it.
EVENTS = [
    annotation("encoder", 100, 50),
    span("aten::add", 110, 20),
    span("aten::empty", 112, 4),
    memory(113, 512, 0xA, 1512),
    span("aten::mm", 135, 10),
    memory(136, 2048, 0xB, 3560),
    memory(140, -512, 0xA, 3048),
    memory(160, -100, 0xC, 2948),
    span("aten::relu", 170, 10),
    memory(171, 256, 0xA, 3204),
]
HEADER = {"deviceProperties": [{"id": 0, "name": "Test GPU", "totalGlobalMem": 8192}]}


def text_of(events=EVENTS, indent=1, **header):
    return json.dumps({**HEADER, **header, "traceEvents": events, "traceName": "x"}, indent=indent)


def load(folder, content, name="trace.json"):
    content = text_of(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return proflens.load(folder / name)


def results(profile):
    """All that should not depend on how a trace was saved."""
    report = profile.to_dict()
    return [report[key] for key in ("operators", "memory", "calls", "steps")], profile.memory_curve()


def operators(profile):
    return {row["name"]: row for row in profile.to_dict()["operators"]}


def notices(profile):
    return " ".join(profile.to_dict()["notices"])
