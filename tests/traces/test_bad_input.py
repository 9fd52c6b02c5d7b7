import codecs
import gzip
import json
import os
import pty
import select
import signal
import subprocess
import sys
import tracemalloc

import pytest
from tracing import EVENTS, load, memory, notices, operators, results, span, text_of

from proflens import ProflensError
from proflens.cli import main
from proflens.importers import source
from proflens.importers.trace import splitter

TEXT = text_of()


@pytest.fixture(params=[source.PIECE, 64], ids=["whole", "in pieces"])
def any_piece_size(request, monkeypatch):
    monkeypatch.setattr(source, "PIECE", request.param)


SAVED = {
    "BOM": codecs.BOM_UTF8 + TEXT.encode(),
    "CRLF": TEXT.replace("\n", "\r\n"),
    **{encoding: TEXT.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "one line": json.dumps(json.loads(TEXT), separators=(",", ":")),
    "header last": json.dumps(
        {"traceEvents": EVENTS, "deviceProperties": [{"totalGlobalMem": 8192, "name": "Test GPU"}, {"id": 1}]}
    ),
    "sorted keys": json.dumps(json.loads(TEXT), sort_keys=True),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of UTF-16": gzip.compress(TEXT.encode("utf-16")),
    "gzip in two members": gzip.compress(TEXT[:500].encode()) + gzip.compress(TEXT[500:].encode()) + bytes(9),
    "trailing comma": TEXT.replace('}\n ],\n "traceName', '},\n ],\n "traceName'),
    "numbers as text": TEXT.replace('"ts": 110', '"ts": "110"').replace('"Bytes": 512', '"Bytes": "512"'),
    "objects in lists": text_of([e | {"stack": [{"name": "]},{"}, {"ph": "X"}], "z": 1} for e in EVENTS]),
}


@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved(tmp_path, any_piece_size, how):
    profile = load(tmp_path, SAVED[how], "no extension")
    assert results(profile) == results(load(tmp_path, TEXT))
    assert (profile.to_dict()["complete"], notices(profile)) == (True, "")


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "name",
    [
        r"C:\Users\new\train.py(3): f",
        'say "hi"',
        'a 5" disk',
        "two\nlines\tand a tab",
        "C:\\Work\\",
        'd["k"], {"x"}',
    ],
)
def test_unescaped_names_are_repaired(tmp_path, any_piece_size, name, indent):
    profile = load(tmp_path, text_of(indent=indent).replace("aten::mm", name).replace("aten::relu", name))
    assert results(profile) == results(
        load(tmp_path, TEXT.replace('"aten::mm"', json.dumps(name)).replace('"aten::relu"', json.dumps(name)))
    )
    assert notices(profile) == "trace.json: 2 events had invalid JSON and were repaired."


def test_a_windows_path_that_happens_to_be_valid_json(tmp_path):
    text = text_of([span("FRAME", 0, 9, "python_function"), memory(1, 8, 1, 8)])
    profile = load(tmp_path, text.replace("FRAME", r"src\net\train.py(3): f"))
    assert profile.to_dict()["memory"]["cuda:0"]["file"] == r"src\net\train.py"


def test_an_unescaped_trace_name_keeps_the_time_base(tmp_path):
    profile = load(tmp_path, TEXT.replace('"x"', r'"C:\Users\x.json", "baseTimeNanoseconds": 5000'))
    assert profile.to_dict()["processes"][0]["started_ns"] == 105_000


@pytest.mark.parametrize("value", ["N/A", '"N/A"', "NaN", "-inf", ""])
def test_missing_values(tmp_path, any_piece_size, value):
    text = TEXT.replace('"Total Allocated": 3048', f'"Total Allocated": {value}')
    profile = load(tmp_path, text)
    assert results(profile) == results(load(tmp_path, TEXT))
    assert "1 event had invalid JSON and was repaired" in notices(profile)


def test_windows_code_page(tmp_path):
    assert "café" in operators(load(tmp_path, TEXT.replace("aten::mm", "café").encode("cp1252")))


@pytest.mark.parametrize("bad", ['"ts": @@', '"ts": 1e300', '"ts": [1]', '"ts": null'])
def test_an_event_beyond_repair_is_skipped_alone(tmp_path, any_piece_size, bad):
    profile = load(tmp_path, TEXT.replace('"ts": 170', bad))
    assert results(profile) == results(load(tmp_path, [e for e in EVENTS if e["ts"] != 170]))
    assert "1 event could not be read and was skipped" in notices(profile)


def test_a_file_cut_anywhere_gives_its_whole_events(tmp_path):
    texts = [json.dumps(memory(ts, 8, ts, 8 * ts)) for ts in (1, 2, 3)]
    whole = f'{{"traceEvents": [{", ".join(texts)}], "traceName": "x"}}'
    ends = [whole.index(text) + len(text) for text in texts]
    for cut in range(len(whole)):
        if count := sum(end <= cut for end in ends):
            profile = load(tmp_path, whole[:cut])
            assert len(profile.memory_curve(patch_for_step_plot=False)["rows"]["GPU0"]) == count, cut
            assert not profile.to_dict()["complete"]
            assert notices(profile).count("trace.json") == 1
        else:
            with pytest.raises(ProflensError, match=r"trace\.json"):
                load(tmp_path, whole[:cut])


@pytest.mark.parametrize("damage", ["cut", "checksum"])
def test_damaged_gzip(tmp_path, damage):
    data = gzip.compress(text_of([memory(ts, 8, ts, 8 * ts) for ts in range(1, 2001)]).encode())
    profile = load(tmp_path, data[: len(data) // 2] if damage == "cut" else data[:-8] + bytes(8))
    report = profile.to_dict()
    assert not report["complete"]
    assert "gzip data is" in notices(profile)
    assert report["memory"]["cuda:0"]["peak"] // 8 in (range(800, 1200) if damage == "cut" else [2000])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b" \n", "is empty"),
        (gzip.compress(b""), "is empty"),
        (gzip.compress(b"words"), "does not hold JSON"),
        (b"\x1f\x8b\x08", "cut short"),
        (b'{"name": "package"}', "no list of traceEvents"),
        (b'{\n "schema": 1,\n "complete": true}', "is a JSON report"),
        (b"[1, 2, 3]", "no operators"),
        (b'[{"a": 1}, {"a": 2}]', "no operators"),
        (b'{"traceEvents": []}', "no operators"),
        (b"[" * 100_000, "more than 200 deep"),
        (b'{"a":' * 100_000, "more than 200 deep"),
        (TEXT.replace('"args": {}', '"x": ' + "[" * 201 + "]" * 201).encode(), "more than 200 deep"),
        (TEXT.replace("aten::mm", "x" * (splitter.MAX_EVENT + 1)).encode(), "more than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_clear_line(tmp_path, capsys, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    assert main(["report", str(tmp_path / "bad.json")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "bad.json" in line
    assert cause in line


def test_just_within_the_limits(tmp_path):
    text = TEXT.replace('"args": {}', '"x": ' + "[" * 198 + "]" * 198).replace("aten::mm", "[" * 3_000_000)
    assert len(operators(load(tmp_path, text))) == 4


def test_memory_does_not_grow_with_the_text(tmp_path):
    event = json.dumps(span("op", 1, 1, unused="x" * 10_000)).encode()
    content = gzip.compress(b"[" + b",".join([event] * 5000) + b"]", 1)
    load(tmp_path, TEXT)
    tracemalloc.start()
    try:
        load(tmp_path, content)
        assert tracemalloc.get_traced_memory()[1] < 5000 * len(event) / 5
    finally:
        tracemalloc.stop()


def test_progress_is_shown_and_ctrl_c_works(tmp_path):
    member = gzip.compress((json.dumps({"ph": "f", "id": 1}) + ",").encode() * 400_000)
    (tmp_path / "huge.gz").write_bytes(gzip.compress(TEXT[: TEXT.rindex("]")].encode() + b",") + member * 100)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "proflens", "report", str(tmp_path / "huge.gz")]
    with subprocess.Popen(
        command,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            shown = b""
            while b"huge.gz" not in shown and select.select([ours], [], [], 60)[0]:
                shown += os.read(ours, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
            assert b"Reading" in shown
            assert b"Traceback" not in os.read(ours, 1 << 16)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_trace_from_a_pipe_is_named_after_the_pipe(sandbox):
    result = sandbox.proflens("report", "/dev/stdin", input=json.dumps({"traceEvents": EVENTS}))
    assert result.stdout.startswith("Profile of stdin\n")


def test_a_comma_after_the_last_member_loses_nothing(tmp_path):
    report = load(tmp_path, TEXT.removesuffix("}") + ', "distributedInfo": {"rank": 3},\n}').to_dict()
    assert (report["complete"], report["notices"], report["processes"][0]["rank"]) == (True, [], 3)


def test_a_bad_member_of_the_header_is_named_and_is_no_event(tmp_path):
    profile = load(tmp_path, TEXT.replace("8192", '"n/a"'))
    assert notices(profile) == "trace.json: its deviceProperties could not be read, and is left out."
