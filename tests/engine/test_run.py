"""Under `proflens run`, a program is what it is under plain Python."""

import linecache
import os
import signal
import sys

import pytest
from programs import calls, line
from running import EXACT

import proflens

SURROUNDINGS = """
    import multiprocessing, pickle, sys

    class Point:
        pass

    def name_of(point):
        return type(point).__name__

    if __name__ == "__main__":
        print(__name__, __file__, sys.argv, sys.path, __spec__ and __spec__.name, sys.stdin.read())
        print(type(pickle.loads(pickle.dumps(Point()))), sys.gettrace(), sys.getprofile(), sys.flags)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.map(name_of, [Point()]))
"""


@pytest.mark.parametrize("how", [["tool.py"], ["-m", "tool"]])
def test_the_program_sees_a_plain_interpreter(sandbox, how):
    sandbox.write("tool.py", SURROUNDINGS)
    words = [*how, "-o", "--help", "--", "a b"]
    plain = sandbox.python(*words, input="typed")
    assert sandbox.proflens("run", EXACT, *words, input="typed").stdout == plain.stdout
    assert sandbox.proflens("run", "--measure=exact", *words, input="typed").stdout == plain.stdout
    assert line(sandbox.report("tool.proflens"), "pickle.loads")["hits"] == 1


def test_the_programs_own_modules_and_sitecustomize_are_not_hidden(sandbox):
    sandbox.write("site/sitecustomize.py", "print('customised')")
    sandbox.write("code/json.py", "print('own json')")
    sandbox.write(
        "code/tool.py", "import json, sys\nprint(sys.modules['sitecustomize'].__file__, sorted(sys.modules))"
    )
    environment = {"PYTHONPATH": str(sandbox.folder / "site")}
    plain = sandbox.python("code/tool.py", env=environment).stdout
    *_, first, second, third = sandbox.proflens("run", "code/tool.py", env=environment).stdout.splitlines()
    assert [first, second, third.split()[0]] == [*plain.splitlines()[:2], plain.splitlines()[2].split()[0]]
    added = set(eval(third.split(" ", 1)[1])) - set(eval(plain.splitlines()[2].split(" ", 1)[1]))
    can_be_hidden = {name.partition(".")[0] for name in added} - set(sys.builtin_module_names)
    assert can_be_hidden <= {"proflens", "__future__"}


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("raise KeyError('mine')", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        *(
            (f"os.kill(os.getpid(), {int(fatal)})", -fatal)
            for fatal in (signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV)
        ),
    ],
)
def test_the_status_and_traceback_are_those_of_a_plain_run(sandbox, ending, status):
    sandbox.write("tool.py", f"import os, sys\n{ending}")
    plain = sandbox.python("tool.py", status=status)
    result = sandbox.proflens("run", "tool.py", status=status)
    assert result.stderr.startswith(plain.stderr) and "Profile of" in result.stderr
    assert sorted(os.listdir(sandbox.folder)) == ["tool.proflens", "tool.py"]


def test_the_report_shows_what_ran_whatever_happens_to_folder_and_files(sandbox):
    sandbox.write("helper.py", "def work():\n    return 'as it ran'")
    source = """
        import os, sys
        sys.path.insert(0, "")
        import helper
        os.remove("helper.py")
        open("program.py", "w").write("edited")
        os.chdir("/")
        helper.work()
    """
    report = sandbox.run(source, EXACT, "--keep-private")
    assert line(report, "as it ran")["file"] == str(sandbox.folder / "helper.py")
    assert line(report, "helper.work()")["hits"] == 1


def test_a_sampled_file_has_the_text_that_it_was_imported_with(sandbox, monkeypatch, advance, tick):
    helper = sandbox.write("edited_later.py", "def work(sample):\n    sample(), 'as it ran'")
    monkeypatch.syspath_prepend(sandbox.folder)
    with proflens.record() as run:
        tick()
        work = __import__("edited_later").work
        tick()
        helper.write_text("edited")
        advance(1), work(tick)
    del sys.modules["edited_later"]
    assert line(run.profile.to_dict(), "as it ran")["self_ns"] == 1


@pytest.mark.parametrize(
    "content",
    [
        "# coding: latin-1\nword = 'é'\n".encode("latin-1"),
        "\ufeff#\r\nword = 'é'\r\n".encode(),
        "#\x0c\u2028\nword = 'é'".encode(),
    ],
    ids=["latin-1", "bom and crlf", "odd separators"],
)
def test_source_is_read_as_the_compiler_reads_it(sandbox, content):
    (sandbox.folder / "tool é.py").write_bytes(content)
    result = sandbox.proflens("run", EXACT, "--keep-private", "tool é.py", env={"PYTHONIOENCODING": "ascii"})
    assert result.stderr.isascii() and "word" in result.stderr
    assert [(row["line"], row["source"]) for row in sandbox.report("tool é.proflens")["lines"]] == [
        (2, "word = 'é'")
    ]


def test_a_cell_has_its_source_and_each_definition_keeps_its_calls(monkeypatch):
    def run_cell(name, source):
        monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
        exec(compile(source, name, "exec"), namespace)

    namespace = {"__name__": "__main__"}
    with proflens.record("exact") as run:
        run_cell("<cell 1>", "def cell():\n    return bytearray(10**6)\ncell()\n")
        run_cell("<cell 1>", "def cell():\n    return 'again'\ncell(), cell()\n")
        run_cell("/gone/ipykernel_1/123.py", "def cell():\n    return 'third'\ncell()\n")
    report = run.profile.to_dict()
    cells = {row["source"].strip(): row for row in report["lines"] if row["function"] == "cell"}
    assert {text: row["hits"] for text, row in cells.items()} == {
        "return bytearray(10**6)": 1,
        "return 'again'": 2,
        "return 'third'": 1,
    }
    assert cells["return bytearray(10**6)"]["memory"]["cpu"]["rise"] >= 10**6
    assert sum(row["count"] for row in calls(report, "cell")) == 4


def test_a_program_that_records_itself_runs_under_run(sandbox):
    source = """
        import proflens
        with proflens.record("lines") as run:
            for step in range(3):
                inside = step
        assert [row["hits"] for row in run.profile.to_dict()["lines"] if row["line"] == 4] == [3]
    """
    report = sandbox.run(source, EXACT)
    assert line(report, "inside = step")["hits"] == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--measure", "tiem", "tool.py"], "unknown measure 'tiem'"),
        (["missing.py"], "cannot run missing.py: no such file"),
        (["--", "no-such-command"], "cannot run no-such-command: no such command"),
        (
            ["-o", "no/folder.proflens", "tool.py"],
            "cannot write no/folder.proflens: its folder does not exist",
        ),
        (["-o", ".", "tool.py"], "it is a folder"),
        (["-o", "tool.py", "tool.py"], "cannot write tool.py"),
        (["--include", "no/such/path", "tool.py"], "cannot include 'no/such/path'"),
        (["--max-depth", "deep", "tool.py"], "--max-depth"),
        ([], "nothing to run"),
    ],
)
def test_bad_input_gets_one_line_before_the_program_starts(sandbox, words, message):
    sandbox.write("tool.py", "print('ran')")
    result = sandbox.proflens("run", *words, status=2)
    assert (result.stdout, result.stderr.count("\n"), os.listdir(sandbox.folder)) == ("", 1, ["tool.py"])
    assert message in result.stderr


def test_gpu_memory_without_a_gpu_is_one_notice_and_no_figure(sandbox):
    report = sandbox.run("value = 1", "--measure", "gpu_memory")
    assert report["notices"] == ["GPU memory was not measured: the program did not import torch."]
    assert not report["memory"] and not line(report, "value")["memory"]
    assert sandbox.run("value = 1")["notices"] == []


@pytest.mark.parametrize("measure", ["samples", "exact"])
def test_a_child_forked_from_a_thread_ends_with_its_last_thread(sandbox, measure):
    source = """
        import os, select, threading, time

        def outlive():
            time.sleep(0.1)
            late = bytearray(8 << 20)

        def fork():
            reading, writing = os.pipe()
            if not (child := os.fork()):
                return threading.Thread(target=outlive).start()
            os.close(writing)
            if not select.select([reading], [], [], 60)[0]:
                os.kill(child, 9)
            statuses.append(os.waitpid(child, 0)[1])

        statuses = []
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
        assert statuses == [0]
    """
    report = sandbox.run(source, "--measure", measure)
    assert report["complete"]
    assert line(report, "late = ", "worker")["memory"]["cpu"]["rise"] >= 8 << 20


@pytest.mark.skipif(sys.version_info < (3, 14), reason="subinterpreters have no public interface")
def test_a_subinterpreter_can_end(sandbox):
    report = sandbox.run(
        """
        from concurrent import interpreters

        interpreter = interpreters.create()
        interpreter.exec("rows = [[number] for number in range(50_000)]")
        interpreter.close()
    """,
        "--measure=exact",
    )
    assert line(report, "interpreter.close()")["hits"] == 1


def test_a_child_records_after_its_parent_stopped_a_recording_inside_an_event(sandbox):
    program = """
        import os
        import proflens

        def stopping():
            if open_runs:
                open_runs.pop().stop()
            return 0

        open_runs = [proflens.record("memory")]
        open_runs[0].start()
        with proflens.record("memory"):
            with proflens.Range("stops", metrics=[stopping]):
                pass
            if os.fork() == 0:
                proflens.record("ranges").__enter__().stop()
                block = bytes(8 << 20)
                os._exit(0)
            print(len(open_runs), os.wait()[1])
    """
    assert sandbox.python(sandbox.write("program.py", program)).stdout == "0 0\n"
