"""The package behind `-m` or a console script is the user's code, unless its job is to run other code."""

import sys

import pytest
from programs import findings, line

from proflens.recorder import entry_package

SCRIPT = """
    #!/usr/bin/python
    import sys
    from myetl.cli import main
    if __name__ == '__main__':
        sys.argv[0] = sys.argv[0].removesuffix('.exe')
        sys.exit(main())
"""


@pytest.mark.parametrize(
    ("command", "package"),
    [
        ("-m myetl", "myetl"),
        ("-u -X utf8 -Werror::ImportWarning -Immyetl.jobs.nightly data.csv", "myetl"),
        ("--check-hash-based-pycs never -m myetl -m fast --listen localhost:http", "myetl"),
        ("-m myetl myetl.jobs:nightly --output new.py", "myetl"),
        ("bin/etl --day 3", "myetl"),
        ("-m launcher --nodes 2 train.py", ""),
        ("-m launcher -m train", ""),
        ("-m server train:app", ""),
        ("bin/etl train.py", ""),
        ("-m cProfile -m myetl", ""),
        ("-m pytest", ""),
        ("-m ipykernel_launcher -f kernel.json", ""),
        ("-m torch.distributed.run --no-python etl", ""),
        ("train.py -m myetl", ""),
        ("bin/by_hand", ""),
        ("-c pass -m myetl", ""),
        ("- -m myetl", ""),
        ("-m", ""),
        ("", ""),
    ],
)
def test_which_package_a_command_starts(sandbox, monkeypatch, command, package):
    for name in ("bin/etl", "train.py", "myetl/__init__.py"):
        sandbox.write(name, SCRIPT)
    sandbox.write("bin/by_hand", "from numpy import ones\nprint(ones(3))\n")
    monkeypatch.chdir(sandbox.folder)
    assert entry_package.find(["python", *command.split()]) == package


CLI = """
    import multiprocessing, subprocess, sys

    def task():
        return "in a worker"

    def main():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(task)
        subprocess.run([sys.executable, "-m", "helper"], check=True)

    if __name__ == "__main__":
        main()
"""


@pytest.mark.parametrize("command", [["-m", "myetl.cli"], ["bin/etl"]])
def test_an_installed_package_has_lines_also_in_its_workers(sandbox, command):
    sandbox.write("site-packages/myetl/__init__.py", "")
    sandbox.write("site-packages/myetl/cli.py", CLI)
    sandbox.write("site-packages/helper.py", "print('not mine')")
    sandbox.write("bin/etl", SCRIPT.replace("/usr/bin/python", sys.executable)).chmod(0o755)
    path = {"PYTHONPATH": str(sandbox.folder / "site-packages")}
    sandbox.proflens("run", "-q", "--measure", "lines", "-o", "out.proflens", *command, env=path)
    report = sandbox.report("out.proflens")
    assert line(report, "pool.apply(task)")["hits"] == line(report, "in a worker", "worker")["hits"] == 1
    assert not [row for row in report["lines"] if row["file"].endswith("helper.py")]
    assert report["notices"] == []


def test_an_installed_package_holds_its_leak_by_name(sandbox):
    sandbox.write("site-packages/myetl/__init__.py", "")
    sandbox.write("site-packages/myetl/store.py", "CACHE = []")
    source = "from myetl import store\nfor step in range(40):\n    store.CACHE.append(bytes(2 << 20))"
    sandbox.write("site-packages/myetl/__main__.py", source)
    path = {"PYTHONPATH": str(sandbox.folder / "site-packages")}
    sandbox.proflens("run", "-q", "--measure", "exact", "-o", "out.proflens", "-m", "myetl", env=path)
    (growth,) = findings(sandbox.report("out.proflens"), "growth")
    assert growth["holder"] == "store.CACHE"
