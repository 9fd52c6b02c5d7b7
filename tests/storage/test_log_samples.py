"""From a log's samples to lines, calls and streams."""

import random
from collections import Counter

import pytest
from scripted_logs import ScriptedLog, read_job, zeros

from proflens.base.errors import ProflensError
from proflens.model.rows import STATES
from proflens.model.streams import ABSENT
from proflens.storage import log_stretches


def lines(tables, process=0):
    return {line.line: line for line in tables.lines if line.process == process}


def calls(tables):
    paths = {None: ""}
    for call in tables.calls:
        paths[call.id] = f"{paths[call.parent]} {call.name}".strip()
    return {paths[call.id]: call for call in tables.calls}


def times(tables):
    return {path: (call.time_ns, call.self_ns) for path, call in calls(tables).items()}


def stream_rows(tables):
    (stacks,), (samples,) = tables.stacks, tables.samples

    def path(stack):
        name = f"{stacks.functions[stacks.function[stack]][1]}:{stacks.line[stack]}"
        return name if stacks.parent[stack] < 0 else f"{path(stacks.parent[stack])} {name}"

    columns = (samples.start_ns, samples.end_ns, samples.samples, samples.time_ns, samples.critical_ns)
    return sorted(
        (path(stack), STATES[state], *map(int, figures))
        for stack, state, *figures in zip(samples.stack, samples.state, *columns, strict=True)
    )


def test_a_line_has_its_own_samples_and_those_of_the_libraries_below_it():
    log = ScriptedLog()
    log.sample("main:1 load:5", 100, samples=2)
    log.sample("main:1 load:5 json/.decode:9", 40, "gc")
    log.sample("main:1", 7, "lock", critical=0)
    log.sample("main:2", 3, "child")
    tables = log.read()
    figures = {
        n: (at.samples, at.time_ns, at.self_ns, at.work_ns, at.states) for n, at in lines(tables).items()
    }
    assert figures == {
        1: (4, 147, 7, 0, {"lock": 7}),
        5: (3, 140, 140, 140, {"python": 100, "gc": 40}),
        2: (1, 3, 3, 3, {"io": 3}),
    }
    assert {(row.name, row.time_ns, row.calls) for row in tables.functions} == {
        ("main", 150, None),
        ("load", 140, None),
    }
    assert times(tables) == {"main": (150, 10), "main load": (140, 100), "main load decode": (40, 40)}
    assert (
        {line.hits for line in tables.lines} == {(call.count or call.laps) for call in tables.calls} == {None}
    )
    assert tables.processes[0].samples == 5


def test_a_comprehension_belongs_to_its_function():
    log = ScriptedLog()
    log.sample("main:1 main.<locals>.<listcomp>:2", 10)
    assert [(row.name, row.time_ns) for row in log.read().functions] == [("main", 10)]


def test_importing_and_compiling_are_no_work_but_the_users_code_below_them_is():
    log = ScriptedLog()
    log.sample("main:1", 5)
    log.sample("main:1 torch/.forward:1 !compile", 30)
    log.sample("main:1 !import", 200, "io")
    log.sample("main:1 !import helper:7", 9)
    found = {n: (line.work_ns, line.import_ns, line.compile_ns) for n, line in lines(log.read()).items()}
    assert found == {1: (5, 200, 30), 7: (9, 0, 0)}


def test_only_rows_with_time_wait_or_memory_are_kept():
    log = ScriptedLog()
    log.sample("main:1", 5)
    log.stack("main:2 idle:3")
    log.line("main:4", wait=8)
    log.node("main awaits", wait=8)
    log.tables["devices"].append(zeros("peak reserved_peak peak_time peak_line bucket_width") | {"gpu": -1})
    log.tables["cpu_curve"].append(zeros("index low high last"))
    for owner, id in ((0, log.line("main:6")), (2, log.node("main allocates"))):
        figures = zeros("device net peak rise reserved_peak") | {"allocated": 64}
        log.tables["memory"].append({"owner": owner, "id": id} | figures)
    tables = log.read()
    assert set(lines(tables)) == {1, 4, 6}
    assert (lines(tables)[6].memory["cpu"].allocated, lines(tables)[6].work_ns) == (64, None)
    assert set(calls(tables)) == {"main", "main awaits", "main allocates"}
    assert [row.name for row in tables.functions] == ["main"]
    main = calls(tables)["main"].id
    assert tables.stacks[0].call.tolist() == [ABSENT, main, main, ABSENT]


def test_a_recording_that_ended_before_its_first_sample_has_no_rows():
    tables = ScriptedLog().read()
    assert (tables.lines, tables.calls, tables.samples, tables.processes[0].samples) == ((), (), (), 0)


def test_traced_times_stay_and_the_states_are_scaled_to_them():
    log = ScriptedLog("lines", "calls")
    log.line("main:1", hits=3, time=1001, overhead=101)
    log.line("main:2", hits=1, time=50)
    log.lap("main", 1051, self=1051)
    for stack, state in (("main:1", "python"), ("main:1", "sleep"), ("main:1 !import", "io")):
        log.sample(stack, 10, state)
    tables = log.read()
    first, second = tables.lines
    assert (first.hits, first.time_ns, first.states) == (3, 1001, {"python": 334, "io": 333, "sleep": 334})
    assert (first.work_ns, first.import_ns, first.compile_ns) == (600, 300, 0)
    assert (second.time_ns, second.samples, second.states, second.work_ns) == (50, 0, {}, None)
    (call,) = tables.calls
    assert (call.count, call.time_ns, call.states) == (1, 1051, {"python": 526, "sleep": 525})


@pytest.mark.parametrize(("measures", "time_ns"), [(("memory",), None), (("memory", "samples"), 10)])
def test_rows_traced_without_times_get_the_samplers_if_it_was_asked_for(measures, time_ns):
    log = ScriptedLog(*measures)
    log.line("main:1", hits=3)
    log.lap("main", 0)
    log.sample("main:1", 10)
    tables = log.read()
    assert [(line.hits, line.time_ns) for line in tables.lines] == [(3, time_ns)]
    assert [(call.count, call.time_ns, call.laps) for call in tables.calls] == [(1, time_ns, None)]


def test_a_range_longer_than_its_sampled_callers_raises_them():
    log = ScriptedLog()
    log.sample("main:1 train:2 [step] f:3", 40)
    log.lap("main train [step]", 70)
    assert times(log.read()) == {
        "main": (70, 0),
        "main train": (70, 0),
        "main train step": (70, 30),
        "main train step f": (40, 40),
    }


def test_samples_that_exceed_a_range_are_scaled_down_around_the_ranges_inside():
    log = ScriptedLog()
    log.lap("[outer]", 100)
    log.lap("[outer] f [inner]", 40)
    log.sample("[outer] f:1 [inner]", 40)
    log.sample("[outer] f:1", 60)
    log.sample("[outer] g:2", 30, "io")
    log.sample("[outer]", 30)
    tables = log.read()
    assert times(tables) == {
        "outer": (100, 15),
        "outer f": (70, 30),
        "outer f inner": (40, 40),
        "outer g": (15, 15),
    }
    assert calls(tables)["outer g"].states == {"io": 15}
    assert (calls(tables)["outer"].count, calls(tables)["outer"].laps.sum) == (1, 100)


@pytest.mark.parametrize("sampled_wait", [300, 490, 600])
def test_a_range_that_awaits_ran_for_its_sampled_time_and_waited_for_the_rest(sampled_wait):
    log = ScriptedLog()
    log.sample("task:1 [request]", 10)
    log.lap("task [request]", 500, wait=sampled_wait)
    tables = log.read()
    assert times(tables) == {"task": (10, 0), "task request": (500, 10)}
    assert calls(tables)["task request"].wait_ns == 490


@pytest.mark.parametrize("around", ["", "[outer]"])
def test_ranges_that_overlap_do_not_raise_their_caller_past_what_holds_it(around):
    log = ScriptedLog()
    limit = 50_000 if around else log.summary["end"] - log.summary["start"]
    if around:
        log.lap(around, limit)
    for name in ("[a]", "[b]"):
        log.sample(f"{around} job:1 {name}", 10)
        log.lap(f"{around} job {name}", limit)
    found = {call.name: call.time_ns for call in log.read().calls}
    assert (found["job"], found["a"], found["b"]) == (20, limit, limit)


def test_a_range_without_laps_has_sampled_time():
    log = ScriptedLog()
    log.sample("main:1 [moved] f:2", 10)
    moved = calls(log.read())["main moved"]
    assert (moved.count, moved.time_ns, moved.laps) == (0, 10, None)


@pytest.mark.parametrize(("sampled", "expected"), [(100, (100, 70)), (10, (30, 0))])
def test_native_calls_come_out_of_their_callers_self_time(sampled, expected):
    log = ScriptedLog()
    log.sample("main:1", sampled, "native")
    stats = " ".join(
        f"{of}_{name}"
        for of in ("laps", "bytes", "threads", "imbalance")
        for name in ("samples", "sum", "min", "max", "squares")
    )
    call = {"function": 1, "node": log.node("main"), "count": 1, "laps_samples": 1, "laps_sum": 30}
    log.tables["native_calls"].append(zeros(f"line flags open_laps open_time {stats}") | call)
    log.tables["native_functions"].append({"id": 1, "family": 0, "name": "MPI_Barrier"})
    assert times(log.read()) == {"main": expected, "main MPI_Barrier": (30, 30)}


@pytest.mark.parametrize("seed", range(20))
def test_random_samples_match_a_walk_of_each_stack_and_give_no_impossible_figure(seed):
    chance, log = random.Random(seed), ScriptedLog()
    by_line, by_function, own = Counter(), Counter(), Counter()
    for _ in range(30):
        frames = chance.choices(
            ["a:1", "a:2", "b:3", "b:4", "c:5", "lib/.f:1", "[r]"], k=chance.randrange(1, 10)
        )
        time = chance.randrange(1, 1000)
        log.sample(" ".join(frames), time, chance.choice(STATES))
        user = [frame.split(":") for frame in frames if frame[1] == ":"]
        by_line.update({int(number): time for _, number in user})
        by_function.update({name: time for name, _ in user})
        own.update({int(number): time for _, number in user[-1:]})
        if "[r]" in frames:
            log.lap(" ".join(frames[: frames.index("[r]") + 1]), chance.randrange(1000))
    tables = log.read()
    assert {n: (line.time_ns, line.self_ns) for n, line in lines(tables).items()} == {
        n: (by_line[n], own[n]) for n in by_line
    }
    assert {row.name: row.time_ns for row in tables.functions} == by_function
    for call in tables.calls:
        assert call.self_ns >= 0
        assert (
            call.self_ns + sum(child.time_ns for child in tables.calls if child.parent == call.id)
            == call.time_ns
        )
    for row in (*tables.lines, *tables.calls):
        assert not row.states or sum(row.states.values()) == row.self_ns


def test_instruction_pointers_split_the_time_with_the_gil():
    log = ScriptedLog()
    log.sample("main:1 [r]", 100, samples=4)
    log.sample("main:1 [r]", 60, "native")
    log.sample("main:2", 50)
    log.native_sample("main:1", 1)
    log.native_sample("main:1", 2, "/gone/a.so")
    log.native_sample("main:1", 1, "/gone/b.so")
    log.native_sample("main:1", 2, "/gone/b.so", holds_gil=False)
    log.native_sample("main:1", 1, holds_gil=False)
    tables = log.read()
    assert [line.states for line in tables.lines] == [{"python": 25, "native": 135}, {"python": 50}]
    assert stream_rows(tables) == [
        ("MainThread:0 main:1 r:0", "native", 0, 1000, 4, 135, 135),
        ("MainThread:0 main:1 r:0", "python", 0, 1000, 1, 25, 25),
        ("MainThread:0 main:2", "python", 0, 1000, 1, 50, 50),
    ]
    found = {(row.stack, row.library, row.function, row.time_ns) for row in tables.native_times}
    assert found == {(2, "/gone/a.so", None, 50), (2, "/gone/b.so", None, 25 + 40)}


def test_a_killed_process_has_the_line_of_its_last_sample():
    log = ScriptedLog()
    log.summary |= {"stopped": 0, "last_line": log.line("main:7")}
    (process,) = log.read().processes
    assert (process.last_file, process.last_line) == ("/app/main.py", 7)


def test_stacks_in_a_circle_are_damage():
    log = ScriptedLog()
    log.sample("main:1", 5)
    log.tables["stacks"][0]["parent"] = 2
    with pytest.raises(ProflensError, match="damaged"):
        log.read()


def test_the_samples_of_two_stretches_become_one_stream():
    earlier, later = ScriptedLog(), ScriptedLog(started_ns=2001)
    earlier.sample("main:1", 5)
    later.sample("main:2 f:3", 7, "native")
    later.native_sample("f:3", 1, "/gone/a.so", holds_gil=False)
    tables = log_stretches.joined(earlier.read(), later.read())
    assert stream_rows(tables) == [
        ("MainThread:0 main:1", "python", 0, 1000, 1, 5, 5),
        ("MainThread:0 main:2 f:3", "native", 2000, 3000, 1, 7, 7),
    ]
    (native,) = tables.native_times
    assert tables.stacks[0].call[native.stack] == calls(tables)["main f"].id
    assert tables.processes[0].samples == 2


def work_of_parent(stack, state, *others):
    parent = ScriptedLog()
    parent.sample(stack, 1000, state, during=(1000, 2000))
    tables = read_job(parent, *others)
    assert lines(tables)[1].self_ns == 1000
    assert lines(tables)[1].work_ns == tables.samples[0].critical_ns.sum()
    return lines(tables)[1].work_ns


def worker(stack="task:9", state="python", during=(0, 1000), **lineage):
    """It starts when its parent begins to wait."""
    log = ScriptedLog(**{"name": "worker", "parent": "main", "started_ns": 1001} | lineage)
    log.sample(stack, during[1] - during[0], state, during=during)
    return log


@pytest.mark.parametrize(
    ("stack", "state", "work_ns"),
    [
        ("main:1", "lock", 0),
        ("main:1", "child", 0),
        ("main:1 multiprocessing/connection.recv:1 selectors/.select:1", "io", 0),
        ("main:1 /subprocess.communicate:1", "io", 0),
        ("main:1 site-packages/joblib/parallel.retrieve:1", "sleep", 0),
        ("main:1 site-packages/torch/utils/data/dataloader.next:1", "io", 0),
        ("main:1 site-packages/torch/distributed/elastic/api.run:1", "sleep", 0),
        ("main:1 site-packages/torch/distributed/c10d.barrier:1", "io", 1000),
        ("main:1 multiprocessing/reduction.dumps:1", "python", 1000),
        ("concurrent/futures/thread.run:1 main:1", "sleep", 1000),
        ("main:1", "io", 1000),
    ],
)
def test_waiting_for_a_busy_worker_is_no_work(stack, state, work_ns):
    assert work_of_parent(stack, state, worker()) == work_ns


@pytest.mark.parametrize(
    ("workers", "work_ns"),
    [
        ([{"during": (700, 5000)}], 700),
        ([{"during": (0, 300)}, {"during": (100, 400), "name": "second"}], 600),
        ([{"state": "sleep"}], 0),
        ([{"state": "io", "stack": "lib/.serve:1"}], 1000),
        ([{"state": "lock", "stack": "main:5 multiprocessing/queues.get:1"}], 1000),
        ([{"parent": "a stranger"}], 1000),
        ([{"state": "io", "stack": "lib/.serve:1"}, {"name": "grandchild", "parent": "worker"}], 0),
    ],
)
def test_a_wait_is_work_except_while_a_descendant_is_busy(workers, work_ns):
    assert work_of_parent("main:1", "lock", *(worker(**settings) for settings in workers)) == work_ns


@pytest.mark.parametrize(
    ("stack", "work_ns"),
    [
        ("site-packages/torch/utils/data/worker.loop:1 multiprocessing/queues.get:1 selectors/.select:1", 0),
        ("main:5 multiprocessing/connection.recv:1", 0),
        ("site-packages/torch/utils/data/worker.loop:1 site-packages/images/folder.load:1", 1000),
    ],
)
def test_a_worker_that_waits_for_a_task_does_no_work_but_one_that_reads_does(stack, work_ns):
    (samples,) = read_job(ScriptedLog(), worker(stack, "io")).samples[-1:]
    assert (samples.time_ns.sum(), samples.critical_ns.sum()) == (1000, work_ns)


def test_a_sampled_child_that_only_forks_and_execs_is_left_out():
    brief, long = (
        ScriptedLog(name=name, parent="main", started_ns=start, forked=True, ending="exec")
        for start, name in ((2, "brief"), (3, "long"))
    )
    brief.sample("main:1 os/.spawn:1", 1000)
    long.sample("main:1", 10**9)
    assert [process.command for process in read_job(ScriptedLog(), brief, long).processes] == ["main", "long"]
