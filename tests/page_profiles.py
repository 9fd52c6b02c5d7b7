"""Profiles with known figures that fill the page's tabs."""

from dataclasses import replace

import numpy as np
from handmade import FILE, MIB, MS, call, events, job, together

from proflens.model import activity, streams
from proflens.model.modules import Module


def with_events(tables, *changes):
    """Each is (ms, address, bytes, line)."""
    ms, address, size, place = np.array(changes, np.int64).T
    found = streams.MemoryEvents(
        process=0,
        device="cpu",
        time_ns=ms * MS,
        address=address,
        bytes=size,
        allocated=size.cumsum(),
        reserved=np.full_like(ms, streams.ABSENT),
        call=np.full_like(ms, streams.ABSENT),
        place=place,
        places=tuple((FILE, number) for number in range(17)),
    )
    return replace(tables, memory_events=(found,))


def timeline():
    tables = with_events(
        job(),
        *((100, 1, 128 * MIB, 12), (200, 2, 320 * MIB, 5), (500, 3, 576 * MIB, 7)),
        *((600, 3, -576 * MIB, 7), (1200, 2, -320 * MIB, 5)),
    )
    epoch = call(3, 1, "epoch", kind="range", timeline=True, time_ns=400 * MS, self_ns=400 * MS)
    return replace(
        tables, calls=(*tables.calls, epoch), call_events=(events((1, 0, 3, 400 * MS, 400 * MS, 0)),)
    )


def model(name="Net"):
    layers = {"": (name, 100), "embed": ("Embedding", 5), "blocks": ("ModuleList", 80)}
    for n in range(4):
        inside = {"": ("Block", 20), ".fc1": ("Linear", 8), ".act": ("ReLU", 2), ".fc2": ("Linear", 6)}
        layers |= {f"blocks.{n}{path}": layer for path, layer in inside.items()}
    layers["head"] = ("Linear", 10)
    return tuple(
        Module(process=0, model=name, path=path, class_name=kind, calls=1, parameters=0, forward_ns=ms * MS)
        for path, (kind, ms) in layers.items()
    )


def operators(*names):
    return tuple(
        activity.Operator(
            process=0, name=name, kind="operator", count=n + 1, time_ns=ms * MS, self_ns=ms * MS
        )
        for n, (name, ms) in enumerate(zip(names, range(100, 0, -1), strict=False))
    )


def everything():
    tables = replace(timeline(), modules=model(), operators=operators("aten::mm", "aten::add", "aten::sum"))
    return together(
        replace(tables, processes=job(rank=0, waiting_ns=0).processes), job(rank=1, waiting_ns=400 * MS)
    )
