"""The HTML report: its size, and how soon it is written and open, for a usual run and for a huge one."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row
from playwright.sync_api import sync_playwright

_CHROMIUM = Path("/usr/bin/chromium")
_TRAINING = Path(__file__).resolve().parents[1] / "examples/train.py"
_ROUNDS = 3
# Each of ten functions calls all ten, five deep.
_MANY_PATHS = "".join(f"def f{n}(depth):\n    for f in ALL * (depth > 0): f(depth - 1)\n" for n in range(10))
_MANY_PATHS += "ALL = [globals()[f'f{n}'] for n in range(10)]\nf0(5)\n"


def _seconds(folder: Path, *arguments: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "proflens", *map(str, arguments)]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - start


def _opening(page: Path) -> float:
    with sync_playwright() as driver:
        tab, times = driver.chromium.launch(executable_path=_CHROMIUM).new_page(offline=True), []
        for _ in range(_ROUNDS):
            tab.goto("about:blank")
            start = time.perf_counter()
            tab.goto(page.as_uri())
            tab.locator("main").wait_for()
            times.append(time.perf_counter() - start)
    return min(times)


def _measure(folder: Path, *program: object) -> tuple[float, float, float, float]:
    """Seconds to write the page and the JSON report, the page's megabytes, and seconds to open it."""
    _seconds(folder, "run", "-q", "-o", "run.proflens", *program)
    page, json = (
        min(_seconds(folder, "report", "run.proflens", "-o", name) for _ in range(_ROUNDS))
        for name in ("run.html", "run.json")
    )
    return page, json, (folder / "run.html").stat().st_size / 1e6, _opening(folder / "run.html")


def rows() -> list[Row]:
    if not _CHROMIUM.exists():
        return [Row(26, "The HTML report", f"not run: needs {_CHROMIUM}", "", "", None)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "paths.py").write_text(_MANY_PATHS)
        usual, huge = _measure(folder, _TRAINING), _measure(folder, "--measure=calls", "paths.py")

    def row(work: str, figures: tuple[float, float, float, float], goal: str, met: bool) -> Row:
        page, json, size, opening = figures
        ours = f"written in {page:.1f} s, {size:.2f} MB, open in {opening:.2f} s"
        return Row(26, work, ours, f"the JSON report: {json:.1f} s", goal, met)

    return [
        row("The page of `examples/train.py`", usual, "1.5 MB, open in 1 s", usual[2] < 1.5 and usual[3] < 1),
        row("A page with 100,000 call paths", huge, "written in 3 s", huge[0] < 3),
    ]
