import json

import pytest

PROGRAM = """
    import sys
    from proflens.compat import timemory

    timemory.settings.output_path = "out"
    timemory.settings.diff_output = True
    with timemory.util.marker(["wall_clock"], key="outer", mode="blank"):
        for label in sys.argv[1:]:
            with timemory.util.marker(["wall_clock"], key=label, mode="blank"):
                pass
    timemory.finalize()
"""


def sums(path):
    graph = json.loads(path.read_text())["timemory"]["wall_clock"]["ranks"][0]["graph"]
    return {row["prefix"].removeprefix(">>> "): row["stats"]["sum"] for row in graph}


def test_diff_output_is_this_run_less_the_one_before(sandbox):
    program, out = sandbox.write("program.py", PROGRAM), sandbox.folder / "out"
    sandbox.python(program, "kept", "old")
    assert not (out / "wall.diff.txt").exists()
    before = sums(out / "wall.json")
    sandbox.python(program, "new", "kept")
    after = sums(out / "wall.json")
    assert sums(out / "wall.diff.json") == pytest.approx(
        {
            "outer": after["outer"] - before["outer"],
            "|_new (added)": after["|_new"],
            "|_kept": after["|_kept"] - before["|_kept"],
            "|_old (removed)": -before["|_old"],
        },
        abs=2e-9,
    )
    assert "|_old (removed)" in (out / "wall.diff.txt").read_text()

    (out / "wall.json").write_text("[1]")
    assert "no difference from out/wall.json" in sandbox.python(program, "kept").stderr
    assert "|_kept" in sums(out / "wall.json")
