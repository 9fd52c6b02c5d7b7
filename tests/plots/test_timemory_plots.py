"""A whole script in timemory's style, of which only the imports were changed."""

import json
import re

import pytest
from mpi_launchers import mpi  # noqa: F401

SCRIPT = """
    import sys
    import numpy as np
    from mpi4py import MPI
    import proflens.compat.timemory as timemory
    from proflens.compat.timemory.profiler import profile
    from proflens.compat.timemory.tools import function_wrappers

    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @function_wrappers("mpi", "openmp", "malloc", nccl=False)
    def exchange():
        values = np.ones(1000)
        for _ in range(3):
            MPI.COMM_WORLD.Allreduce(values, np.empty_like(values))

    if __name__ == "__main__":
        timemory.enable_signal_detection()
        timemory.settings.width = 12
        timemory.settings.precision = 6
        timemory.settings.scientific = True
        timemory.settings.plot_output = True
        timemory.timemory_init(sys.argv)
        with profile(["wall_clock", "peak_rss"]):
            fibonacci(4)
            exchange()
        timemory.finalize()
"""
ALONE = """
    import sys
    import proflens.compat.timemory as timemory
    timemory.settings.plot_output = timemory.settings.dart_output = True
    with timemory.util.marker(["wall_clock"], key="costs $\\\\x{ and $"):
        pass
"""


@pytest.mark.parametrize("mpi", ["mpich"], indirect=True)
def test_two_ranks_leave_tables_json_and_plots(sandbox, mpi):  # noqa: F811
    pytest.importorskip("matplotlib")
    sandbox.write("job.py", SCRIPT)
    result = mpi.python(sandbox, 2, "job.py")
    assert "proflens:" not in result.stderr and "Warning" not in result.stderr
    output = sandbox.folder / "timemory-job-output"
    labels = ("wall", "peak_rss", "mpi_comm_data", "malloc_gotcha")
    expected = {label + suffix for label in labels for suffix in (".txt", ".json", ".tree.json", ".png")}
    assert {path.name for path in output.iterdir()} == expected | {"metadata.json"}
    assert all((output / f"{label}.png").read_bytes().startswith(b"\x89PNG") for label in labels)
    table = (output / "wall.txt").read_text()
    assert result.stdout.count(table) == 1
    assert re.search(r">>> fibonacci +\| {12}2 \|.*\| \d\.\d{6}e-\d\d \|", table)
    (rank,) = json.loads((output / "mpi_comm_data.json").read_text())["timemory"]["mpi_comm_data"]["ranks"]
    (reduced,) = (row["entry"] for row in rank["graph"] if row["prefix"].endswith("MPI_Allreduce"))
    assert (reduced["laps"], reduced["value"]) == (6, 6 * 8000)


def test_ctest_is_told_of_the_image(sandbox):
    pytest.importorskip("matplotlib")
    sandbox.write("job.py", ALONE)
    printed = sandbox.python("job.py").stdout
    image = sandbox.folder / "timemory-job-output" / "wall.png"
    assert f'type="image/png">{image}</DartMeasurementFile>' in printed and image.is_file()


def test_without_matplotlib_the_rest_is_written(sandbox):
    sandbox.write("job.py", ALONE + "    sys.modules['matplotlib'] = None\n")
    assert "pip install matplotlib" in sandbox.python("job.py").stderr
    assert (sandbox.folder / "timemory-job-output" / "wall.json").is_file()
