"""Secrets are planted in a program, and the bytes of all that it leaves are searched for them."""

import gzip
import os
import re
import shutil
import signal

import pytest
from programs import Sandbox, findings
from running import started, until

import proflens
from proflens import exporters, reporters
from proflens.cli import main

SETTINGS = """
    PASSWORD = "SECRET_settings"
    class Database:
        URL = "SECRET_class"
"""
PROGRAM = """
    "SECRET_docstring"
    import os, subprocess, sys, time, types
    import settings
    API_KEY = "SECRET_constant"  # SECRET_comment
    TOKEN = os.environ.get("NO_SUCH", "SECRET_default")
    def never_called_SECRET_name():
        return "SECRET_never"
    def work(cache):
        def unused():
            return "SECRET_nested"
        for n in range(40):
            cache[f"{os.environ['KEY']}-{n}"] = bytearray(2_000_000)
            time.sleep(0.01)
    if __name__ == "__main__":
        # SECRET_inner_comment
        PIN = "SECRET_main"
        big = {os.environ["KEY"]: bytearray(80_000_000)}
        holder = types.SimpleNamespace(**{os.environ["KEY"]: bytearray(70_000_000)})
        work({})
        subprocess.run([sys.executable, "-c", "pass", "--db", "postgres://u:" + os.environ["KEY"]])
        print(os.getpid(), flush=True)
        sys.stdin.read()
        raise ValueError(os.environ["KEY"])
    else:
        OTHER = "SECRET_else"
"""
ARGUMENTS = ["--token", "SECRET_argument", "--epochs", "3"]
KEY = {"KEY": "SECRET_key@example.org"}


def planted(folder):
    sandbox = Sandbox(folder)
    sandbox.write("settings.py", SETTINGS)
    sandbox.write("program.py", PROGRAM)
    return sandbox


def secrets_in(*paths):
    contents = (path.read_bytes() for path in paths if path.is_file())
    plain = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data for data in contents)
    return {found.decode() for data in plain for found in re.findall(rb"SECRET_[a-z]+", data)}


@pytest.mark.parametrize("flags", [[], ["--timeline"]])
def test_no_output_holds_a_secret(tmp_path, flags):
    sandbox, out = planted(tmp_path), tmp_path / "out"
    out.mkdir()
    saved = out / "saved.proflens"
    sandbox.proflens("run", "-q", "-o", saved, *flags, "program.py", *ARGUMENTS, env=KEY, input="", status=1)
    for name in reporters.FORMATS:
        for view in ("summary", "lines", "memory"):
            assert (
                main(["report", str(saved), "--format", name, "--view", view, "-o", f"{out}/{view}.{name}"])
                == 0
            )
    exported = [main(["export", str(saved), "--to", to, "-o", f"{out}/{to}"]) for to in exporters.EXPORTS]
    assert exported.count(0) >= 4
    assert secrets_in(*out.iterdir()) == set()

    profile = proflens.load(saved)
    report = profile.to_dict()
    assert report["processes"][0]["command"].endswith(" program.py --token ... --epochs 3")
    assert "big[...]" in [block["name"] for block in report["memory"]["cpu"]["blocks"]]
    assert "cache[f" in str(profile)


def test_one_flag_keeps_commands_and_files_but_no_data(tmp_path):
    arguments = ["run", "-q", "--keep-private", "program.py", *ARGUMENTS]
    planted(tmp_path).proflens(*arguments, env=KEY, input="", status=1)
    found = secrets_in(tmp_path / "program.proflens")
    assert found >= {"SECRET_argument", "SECRET_constant", "SECRET_never", "SECRET_comment"}
    main_process = proflens.load(tmp_path / "program.proflens").to_dict()["processes"][0]
    assert main_process["command"].endswith(" ".join(ARGUMENTS))


@pytest.mark.parametrize(
    ("call", "env", "is_kept"),
    [("", {}, False), ("keep_private=True", {}, True), ("", {"PROFLENS_KEEP_PRIVATE": "1"}, True)],
)
def test_record_follows_the_same_rules(sandbox, call, env, is_kept):
    source = f"""
        import proflens
        KEY = "SECRET_constant"
        with proflens.record({call}) as run:
            data = bytearray(30_000_000)
        run.profile.save("saved.proflens")
    """
    sandbox.python(sandbox.write("program.py", source), "SECRET_argument", env=env)
    assert secrets_in(sandbox.folder / "saved.proflens") == (
        {"SECRET_constant", "SECRET_argument"} if is_kept else set()
    )


def test_the_logs_of_a_killed_job_hold_no_secret_and_still_give_the_source(tmp_path):
    sandbox, temporary = planted(tmp_path), tmp_path / "tmp"
    temporary.mkdir()

    def shown():
        report = sandbox.report("program.proflens")
        return any("cache[f" in (row["source"] or "") for row in report["lines"]), report["notices"]

    arguments = ["-m", "proflens", "run", "-q", "program.py", *ARGUMENTS]
    with started(sandbox, *arguments, env=KEY | {"TMPDIR": str(temporary)}) as run:
        run.stdout.readline()
        until(lambda: shown()[0])
        os.killpg(run.pid, signal.SIGKILL)
    left = list((tmp_path / "program.proflens.parts").rglob("*"))
    assert any(path.suffix == ".log" for path in left)
    assert secrets_in(*left) == set()

    sandbox.write("program.py", "edited = True")
    assert shown()[0], "from the temporary folder"
    shutil.rmtree(temporary)
    has_source, notices = shown()
    assert not has_source and any("program.py changed" in notice for notice in notices)
    sandbox.write("program.py", PROGRAM)
    assert shown()[0], "from the file, which is as it was"


DEAD_AND_ALIVE = """
    def reads_it():
        return len(pinned)
    dead = bytearray(40_000_000)
    alive = bytearray(40_000_000)
    pinned = bytearray(40_000_000)
    last = bytearray(40_000_000)
    size = len(alive) + len(last)
"""


def test_del_advice_rests_on_the_code_that_was_left_out(sandbox):
    (first,) = findings(sandbox.run(DEAD_AND_ALIVE, "--measure=exact"), "saving")
    assert first["variables"] == ["dead"]
    saved = sandbox.folder / "program.proflens"
    (source,) = proflens.load(saved)._tables.sources
    assert "len(" not in source.text
    twin = shutil.copy(saved, sandbox.folder / "twin.proflens")
    (merged,) = findings(proflens.load(saved, twin).to_dict(), "saving")
    assert merged["message"] == first["message"]


def test_a_collected_result_is_no_leak_though_its_use_was_left_out(sandbox):
    source = """
        leaked, wanted = [], []
        for n in range(60):
            leaked.append(bytearray(1_000_000))
        for n in range(60):
            wanted.append(bytearray(1_000_000))
        copy = wanted
    """
    found = findings(sandbox.run(source, "--measure=exact"), "growth")
    assert {row["holder"]: row["alarm"] for row in found} == {"leaked": True, "wanted": False}
    assert b"copy = wanted" not in (sandbox.folder / "program.proflens").read_bytes()


def test_diff_knows_a_line_that_was_too_cheap_to_keep(sandbox):
    for name, head, size in (("before", "", 10), ("after", "import os\n\n", 50_000_000)):
        sandbox.write(
            "program.py", f"{head}SIZE = {size}\nbase = bytearray(9_000_000)\ndata = bytearray(SIZE)\n"
        )
        sandbox.proflens("run", "-q", "--measure=exact", "-o", f"{name}.proflens", "program.py")
    changes = sandbox.proflens("diff", "before.proflens", "after.proflens", "--format=json").stdout
    assert '"changed"' in changes and "bytearray(SIZE)" in changes
    assert '"added"' not in changes
