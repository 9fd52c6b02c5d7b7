import handmade
import pytest
from handmade import MS, call, line
from handmade_samples import Seen, sampled
from running import killed_once

from proflens.model import rows
from proflens.model.steps import Culprit, Steps
from proflens.views import findings


def of_kind(tables, kind):
    return [finding for finding in findings.ranked(tables) if finding.kind == kind]


def in_report(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def timed(number, ms, hits=20, source="work()"):
    return line(number, "main", 1, hits=hits, time_ns=ms * MS, self_ns=ms * MS, source=source)


def rank(number, loading, waiting, *, stepped=True, start_up=0, longest_wait=None):
    """Line 2 loads, line 3 waits in backward, and line 1 runs once before the steps."""
    split = {"backward": 200 * MS, "communication": waiting * MS, "other": loading * MS}
    outliers = longest_wait and {"communication": longest_wait * MS}
    steps = [
        Steps(process=0, count=20, time_ns=sum(split.values()), split=split, outliers=outliers)
    ] * stepped
    wait = call(1, None, "c10d::Work::wait", kind="native", file=handmade.FILE, line=3, time_ns=waiting * MS)
    lines = timed(1, start_up, hits=1), timed(2, loading), timed(3, 200 + waiting)
    wall_ns = (start_up + loading + waiting + 200) * MS
    return handmade.built(*steps, wait, *lines, rank=number, wall_ns=wall_ns, waiting_ns=waiting * MS)


@pytest.mark.parametrize("stepped", [True, False])
def test_the_straggler_is_the_rank_that_does_not_wait(stepped):
    ranks = [rank(n, *((1600, 10) if n == 2 else (100, 1510)), stepped=stepped) for n in range(4)]
    job = handmade.together(*ranks)
    (finding,) = of_kind(job, "straggler")
    assert (finding.rank, finding.line, finding.time_ns) == (2, 2, 1500 * MS)
    assert "3 ranks wait" in finding.message and "job.py:3 look slow" in finding.message
    assert of_kind(job, "hot_line")[0].line == 2


@pytest.mark.parametrize("start_up", [2000, 60_000])
def test_a_slow_start_does_not_take_the_blame(start_up):
    job = handmade.together(rank(0, 100, 1510), rank(1, 1600, 10, start_up=start_up))
    assert of_kind(job, "straggler")[0].line == 2


def test_a_sampled_slow_start_does_not_take_the_blame():
    def sampled_rank(number, start_up, loading, waiting):
        split = {"communication": waiting * MS, "other": loading * MS}
        steps = Steps(process=0, count=20, time_ns=sum(split.values()), split=split)
        wait = call(
            9, None, "c10d::Work::wait", kind="native", file=handmade.FILE, line=7, time_ns=waiting * MS
        )
        seen = (
            Seen([12], start_up),
            Seen([5], loading, start_ms=9000),
            Seen([7], waiting, "lock", start_ms=9000),
        )
        return sampled(*seen, more=[steps, wait], rank=number, waiting_ns=waiting * MS)

    job = handmade.together(sampled_rank(0, 10, 100, 1510), sampled_rank(1, 9000, 1600, 10))
    assert [(finding.rank, finding.line) for finding in of_kind(job, "straggler")] == [(1, 5)]


def test_input_bound_names_the_line_that_ran_under_the_loader():
    """Line 5 is slower in all, and in the same function, but not while it loads."""
    steps = Steps(process=0, count=10, time_ns=4000 * MS, split={"input": 1000 * MS, "other": 3000 * MS})
    loading = [16, "_MapDatasetFetcher.fetch"]
    tables = sampled(
        Seen([*loading, 7, "decode"], 900), Seen([*loading, 5], 100), Seen([16, 5], 3000), more=[steps]
    )
    (finding,) = of_kind(tables, "input_bound")
    assert finding.message.endswith("90.0% of loading is in smooth (job.py:7).")


@pytest.mark.parametrize("state", ["sleep", "python"])
def test_input_bound_promises_no_gain_where_the_step_may_wait_for_a_device(state):
    other = Culprit(name="to_device", file=handmade.FILE, line=5, time_ns=1000 * MS)
    split = {"input": 1000 * MS, "other": 1000 * MS}
    steps = Steps(process=0, count=10, time_ns=2000 * MS, split=split, other=(other,))
    tables = sampled(
        Seen([16, "_MapDatasetFetcher.fetch", 7], 1000), Seen([16, 5], 1000, state), more=[steps]
    )
    (finding,) = of_kind(tables, "input_bound")
    assert finding.message.endswith("It also waits 100 ms in to_device (job.py:5).") == (state == "sleep")
    assert finding.saves_ns == (None if state == "sleep" else 1000 * MS)


def test_a_straggler_is_found_where_every_rank_waits_long():
    (finding,) = of_kind(handmade.together(rank(0, 100, 4500), rank(1, 1600, 3000)), "straggler")
    assert (finding.rank, finding.line, finding.time_ns) == (1, 2, 1500 * MS)


def test_ranks_that_all_wait_have_no_straggler():
    assert not of_kind(handmade.together(rank(0, 3000, 4500), rank(1, 4500, 3000)), "straggler")
    assert not of_kind(handmade.together(rank(0, 100, 1500), rank(1, 400, 1200)), "straggler")
    assert not of_kind(handmade.together(rank(0, 100, 20), rank(1, 120, 0)), "straggler")


def test_one_stall_makes_no_straggler():
    job = handmade.together(rank(0, 100, 1520, longest_wait=1501), rank(1, 1600, 20, longest_wait=1))
    assert not of_kind(job, "straggler")


def test_one_stall_of_a_victim_does_not_turn_the_blame_on_it():
    slow = rank(1, 1600, 3000, longest_wait=3000)
    victim = rank(0, 100, 1500, longest_wait=75, start_up=3000)
    (finding,) = of_kind(handmade.together(victim, slow), "straggler")
    assert (finding.rank, finding.line, finding.time_ns) == (1, 2, 1500 * MS)
    # A stall on the very line that would be the proof leaves none.
    assert not of_kind(handmade.together(rank(0, 3100, 1500, longest_wait=75), slow), "straggler")


def test_a_rank_that_is_late_now_and_then_is_charged_with_all_of_the_wait():
    job = handmade.together(rank(0, 2600, 1201, longest_wait=600), rank(1, 3800, 1, longest_wait=1))
    (finding,) = of_kind(job, "straggler")
    assert (finding.rank, finding.time_ns) == (1, 1200 * MS)


def test_equal_waits_make_no_straggler_however_they_are_spread():
    job = handmade.together(rank(0, 2000, 2000, longest_wait=2000), rank(1, 2000, 2000, longest_wait=1000))
    assert not of_kind(job, "straggler")


@pytest.mark.parametrize(("loading_ms", "alarms"), [(4000, 1), (1000, 0)])
def test_one_long_wait_for_input_counts_if_the_workers_never_rested(loading_ms, alarms):
    split, outliers = {"input": 2000 * MS, "other": 100 * MS}, {"input": 1995 * MS}
    main = handmade.built(Steps(process=0, count=7, time_ns=2100 * MS, split=split, outliers=outliers))
    fetch = call(1, None, "_MapDatasetFetcher.fetch", library=True, time_ns=loading_ms * MS)
    workers = [handmade.built(fetch, role="worker") for _ in range(4)]
    assert len(of_kind(handmade.together(main, *workers), "input_bound")) == alarms


def test_a_librarys_late_import_is_no_hot_line():
    tables = handmade.built(
        rows.Function(process=0, file=handmade.FILE, name="main", first_line=1, last_line=3, calls=1),
        timed(2, 2050, hits=1, source="optimizer = Adam(weights)"),
        timed(3, 3000, hits=10**6),
        call(1, None, "main", file=handmade.FILE, line=1, time_ns=5050 * MS),
        call(2, 1, "Adam.__init__", file="/lib/adam.py", library=True, time_ns=2040 * MS),
        call(3, 2, "import compiler", time_ns=2000 * MS),
        wall_ns=5050 * MS,
    )
    (finding,) = of_kind(tables, "hot_line")
    assert (finding.line, finding.time_ns, finding.alarm) == (3, 3000 * MS, False)
    assert "whole arrays" in finding.advice


def test_input_bound_names_a_librarys_transform_and_not_its_kernel():
    def library(id, parent, name, ms, self_ms=0):
        return call(id, parent, name, library=True, time_ns=ms * MS, self_ns=self_ms * MS)

    tables = handmade.built(
        Steps(process=0, count=10, time_ns=2000 * MS, split={"input": 1000 * MS, "other": 1000 * MS}),
        library(1, None, "_MapDatasetFetcher.fetch", 1000),
        library(2, 1, "Compose.__call__", 1000),
        library(3, 2, "Crop.__call__", 200, 200),
        library(4, 2, "RandAffine.__call__", 800),
        library(5, 4, "grid_sample", 800, 800),
    )
    (finding,) = [finding for finding in findings.ranked(tables) if finding.kind == "input_bound"]
    assert finding.message.endswith("80.0% of loading is in RandAffine.")


def test_the_rank_that_crashed_comes_before_those_that_were_stopped():
    def ended(number, ending, ms):
        return handmade.built(rank=number, complete=False, ending=ending, wall_ns=ms * MS)

    job = handmade.together(ended(0, "SIGTERM", 900), ended(1, "SIGSEGV", 1000))
    pool = handmade.built(role="worker", ending="SIGTERM")
    assert [finding.rank for finding in of_kind(handmade.together(job, pool), "killed")] == [1, 0]


def test_a_killed_program_names_its_line_and_its_memory(sandbox):
    source = """
        import os
        data = bytearray(50 * 2**20)
        print(os.getpid(), flush=True), input()
    """
    report = killed_once(sandbox, source, lambda report: report["processes"][0]["last_line"] == 3)
    finding = report["findings"][0]
    assert (finding["kind"], finding["line"]) == ("killed", 3)
    assert finding["bytes"] >= 50 * 2**20 and "out-of-memory" in finding["advice"]


def test_input_bound_names_the_line_in_the_workers(sandbox):
    source = """
        import multiprocessing, time, torch

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 10

            def __getitem__(self, index):
                wanted[index].acquire(), time.sleep(0.2)  # so no worker gets ahead of a slow loop
                return torch.ones(4)

        model, wanted = torch.nn.Linear(4, 1), [multiprocessing.Semaphore(n == 0) for n in range(11)]
        for step, batch in enumerate(torch.utils.data.DataLoader(Slow(), num_workers=2)):
            model(batch).sum().backward()
            wanted[step + 1].release()
    """
    report = sandbox.run(source)
    (finding,) = in_report(report, "input_bound")
    assert finding["line"] == 8 and "workers' loading" in finding["message"]
    in_loop_line = sum(hot["time_ns"] for hot in in_report(report, "hot_line") if hot["line"] == 12)
    assert in_loop_line < finding["time_ns"] / 2


@pytest.mark.long
def test_a_real_straggler_is_found_behind_ddp(sandbox):
    source = """
        import multiprocessing, os, time, torch, torch.distributed as dist

        def main(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
            for _ in range(8):
                loss = model(torch.ones(4)).sum()
                (ready.acquire(), time.sleep(0.3)) if rank else ready.release()  # however slow rank 0 is
                loss.backward()
            dist.destroy_process_group()

        if __name__ == "__main__":
            ready = multiprocessing.Semaphore(0)
            torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """
    report = sandbox.run(source, env={"GLOO_SOCKET_IFNAME": "lo"})
    (finding,) = in_report(report, "straggler")
    assert (finding["rank"], finding["line"]) == (1, 8)
    assert report["steps"]["split"]["communication"] > 1000 * MS


@pytest.mark.long
def test_steps_are_found_inside_the_trainer_of_transformers(sandbox):
    pytest.importorskip("accelerate")
    source = """
        import torch, transformers

        config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=50, n_positions=8)
        model = transformers.GPT2LMHeadModel(config)
        data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64
        options = {"max_steps": 8, "gradient_accumulation_steps": 2, "per_device_train_batch_size": 2}
        arguments = transformers.TrainingArguments("out", save_strategy="no", report_to=[], **options)
        transformers.Trainer(model, arguments, train_dataset=data).train()
        print("\\nparameters", sum(p.nbytes for p in model.parameters()))
    """
    sandbox.write("program.py", source)
    printed = sandbox.proflens("run", "-q", "program.py", env={"HF_HUB_OFFLINE": "1"}).stdout
    report = sandbox.report("program.proflens")
    steps, maxima = report["steps"], report["memory"]["cpu"]["split_maxima"]
    assert steps["count"] + steps["warmup"] == 8
    assert all(steps["split"][phase] > 0 for phase in ("input", "forward", "backward", "optimizer"))
    assert maxima["parameters"] == maxima["gradients"] == int(printed.split()[-1])
    assert not in_report(report, "input_bound")
