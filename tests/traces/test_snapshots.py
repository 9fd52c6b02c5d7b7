import collections
import gzip
import os
import pickle

import pytest
from tracing import load, notices

from proflens import ProflensError


def frames(line):
    return [
        {"filename": "??", "line": 0, "name": "at::_ops::empty_memory_format::call(c10::ArrayRef<long>)"},
        {"filename": "Operators.cpp", "line": 9, "name": "at::_ops::addmm::call(at::Tensor const&)"},
        {"filename": "/env/site-packages/torch/nn/modules/linear.py", "line": 125, "name": "forward"},
        {"filename": "/home/me/train.py", "line": line, "name": "step"},
    ]


def block(address, size, state="active_allocated", line=1):
    return {"address": address, "size": size, "requested_size": size, "state": state, "frames": frames(line)}


def entry(action, at, address, size, line=1, **more):
    return {
        "action": action,
        "time_us": 1000 + at,
        "addr": address,
        "size": size,
        "frames": frames(line),
        **more,
    }


SEGMENTS = [
    {
        "address": 0,
        "total_size": 2048,
        "segment_pool_id": (0, 0),
        "blocks": [block(0, 512, line=5), block(512, 1536, "inactive")],
    },
    {
        "address": 4096,
        "total_size": 4096,
        "blocks": [block(4096, 1024, line=10), block(5120, 3072, "inactive")],
    },
]
SNAPSHOT = {
    "segments": SEGMENTS,
    "device_traces": [
        [
            entry("segment_alloc", 0, 4096, 4096),
            entry("alloc", 1, 4096, 1024, line=10),
            entry("alloc", 2, 5120, 2048, line=11),
            entry("free_requested", 3, 512, 256),
            entry("free_completed", 4, 512, 256),
            entry("oom", 5, None, 2560, line=12, device_free=100),
            entry("free_requested", 6, 5120, 2048),
            entry("free_completed", 7, 5120, 2048),
        ]
    ],
    "external_annotations": [
        {"stage": "START", "name": "decoder", "time_us": 1002},
        {"stage": "END", "name": "decoder", "time_us": 1004},
    ],
}


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_history_is_rebuilt_from_the_final_state(tmp_path, protocol):
    profile = load(tmp_path, pickle.dumps(SNAPSHOT, protocol))
    levels = [(0, 768, 2048), (0, 768, 6144), (1, 1792, 6144), (2, 3840, 6144), (3, 3584, 6144)]
    levels += [(5, 3584, 6144), (6, 1536, 6144)]
    assert list(map(tuple, profile.memory_curve("us", "B", False)["rows"]["GPU0"])) == levels
    assert notices(profile) == ""


def test_peak_blocks_and_failed_request(tmp_path):
    profile = load(tmp_path, gzip.compress(pickle.dumps(SNAPSHOT)))
    report = profile.to_dict()
    peak = report["memory"]["cuda:0"]
    assert (peak["peak"], peak["file"], peak["line"]) == (3840, "/home/me/train.py", 11)
    assert [(b["bytes"], b["line"], b["operator"], b["range"]) for b in peak["blocks"]] == [
        (2048, 11, "aten::addmm", "decoder"),
        (1024, 10, "aten::addmm", None),
        (512, 5, "aten::addmm", None),
        (256, None, "allocated before the history began", None),
    ]
    (failure,) = report["out_of_memory"]
    assert [failure[key] for key in ("requested", "live", "reserved", "free", "line")] == [
        2560,
        3584,
        6144,
        100,
        12,
    ]
    assert "A request for 2.50 KiB on cuda:0 failed" in str(profile)
    assert [row[1:] for row in profile.memory_events(None, None, "us", "B")["rows"]["GPU0"]] == [
        [2048, 2, 6, 4],
        [1024, 1, None, None],
        [256, None, 3, None],
        [512, None, None, None],
    ]
    assert profile.memory_stats(memory_metric="B")["rows"]["GPU0"] == [
        ["aten::addmm", None, 768, 768, 2, 2, 3072, 3072]
    ]


@pytest.mark.parametrize("content", [SEGMENTS, {"segments": SEGMENTS, "device_traces": [[]]}])
def test_without_history(tmp_path, content):
    profile = load(tmp_path, pickle.dumps(content))
    peak = profile.to_dict()["memory"]["cuda:0"]
    assert (peak["peak"], peak["reserved_peak"], [b["line"] for b in peak["blocks"]]) == (1536, 6144, [10, 5])
    assert "_record_memory_history" in notices(profile)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_no_code_runs(tmp_path, protocol):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (Makes(), {"segments": [Makes()]}):
        with pytest.raises(ProflensError, match=r"names 'posix\.mkdir'"):
            load(tmp_path, pickle.dumps(content, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps(collections.OrderedDict()), "names 'collections.OrderedDict'"),
        (pickle.dumps({"lr": 1}), "not a CUDA memory snapshot"),
        (pickle.dumps({"segments": [{"total_size": "large"}]}), "not a CUDA memory snapshot"),
        (pickle.dumps(SNAPSHOT)[:-40], "cut or damaged"),
        (b"\x80\x04}r\xff\xff\xff\x7f.", "more objects than it holds"),
        (b"\x80\x04})" + b"\x85" * 20_000 + b"Ns.", "tuples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, content, cause):
    with pytest.raises(ProflensError, match=cause):
        load(tmp_path, content)
