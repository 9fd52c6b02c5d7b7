"""Usage: read_everything.py FOLDER

Does all that must work where there is no recorder, and writes the results to FOLDER.
"""

import contextlib
import importlib.util
import os
import sys
from pathlib import Path

import proflens
from proflens import cli
from proflens.compat import timemory
from proflens.integrations import transforms

folder = Path(sys.argv[1]).resolve()
folder.mkdir(exist_ok=True)
os.chdir(Path(__file__).parent)
os.environ["COLUMNS"] = "100"

commands = {format: ["report", "--format", format] for format in ("text", "json", "html", "csv")}
commands |= {to: ["export", "--to", to] for to in ("speedscope", "folded")}
if importlib.util.find_spec("matplotlib"):
    commands["png"] = ["plot", "--view", "lines"]

for path in sorted(Path().glob("format-*/training.proflens")):
    for name, command in commands.items():
        output = folder / f"{path.parent}.{name}"
        assert cli.main([*command, "-o", str(output), str(path)]) == 0, command
    with (
        open(folder / f"{path.parent}.diff", "w", encoding="utf-8", newline="") as stream,
        contextlib.redirect_stdout(stream),
    ):
        assert cli.main(["diff", "--format", "json", str(path), str(path)]) == 0
    proflens.load(path).save(folder / "again.proflens")
    assert proflens.load(folder / "again.proflens").to_dict() == proflens.load(path).to_dict()
    (folder / "again.proflens").unlink()


@proflens.profile
@proflens.Range("annotated")
def annotated():
    with timemory.timer("timed"):
        return transforms.Mark("mark")(1)


assert annotated() == 1
timemory.clear()
