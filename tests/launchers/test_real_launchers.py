"""Slurm and Lightning themselves. `make test-launchers` starts the cluster that these tests need."""

import os
import pty
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from programs import environment, line
from running import EXACT, endings, started, until

pytestmark = pytest.mark.skipif(not os.environ.get("PROFLENS_TEST_LAUNCHERS"), reason="needs a cluster")

RUN = (sys.executable, "-m", "proflens", "run", EXACT, "-q", "-o", "out.proflens")
GLOO = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def slurm(sandbox, *command):
    options = {"cwd": sandbox.folder, "env": environment(GLOO), "text": True, "timeout": 300}
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **options).stdout


def ranks(sandbox, name="out.proflens"):
    report = sandbox.report(name)
    assert report["complete"] and not list(sandbox.folder.glob("*.parts"))
    return [process["rank"] for process in report["processes"] if process["role"] == "main"]


def test_the_tasks_of_srun_make_one_profile_and_the_next_step_another(sandbox):
    sandbox.write("program.py", "counted = 1")
    steps = [shlex.join(["srun", "-n", n, *RUN[:-1], f"{n}.proflens", "program.py"]) for n in "42"]
    slurm(sandbox, "sbatch", "--wait", "-n", 4, "--wrap", "\n".join(steps))
    assert (ranks(sandbox, "4.proflens"), ranks(sandbox, "2.proflens")) == ([0, 1, 2, 3], [0, 1])
    assert line(sandbox.report("4.proflens"), "counted")["hits"] == 4


def test_a_batch_script_is_no_rank(sandbox):
    sandbox.write("program.py", "counted = 1")
    slurm(sandbox, "sbatch", "--wait", "-n", 4, "--wrap", shlex.join([*RUN, "program.py"]))
    assert ranks(sandbox) == [None]


def test_a_command_typed_into_the_shell_of_srun_is_no_rank(sandbox):
    sandbox.write("program.py", "counted = 1")
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    command = ["srun", "-n", "4", "--pty", "bash", "--norc"]
    with subprocess.Popen(command, cwd=sandbox.folder, env=environment(), **streams) as shell:
        os.close(terminal)
        os.read(keyboard, 1)  # its prompt
        os.write(keyboard, f"{shlex.join([*RUN, 'program.py'])}\nexit\n".encode())
        with suppress(OSError):
            while os.read(keyboard, 4096):
                pass
    os.close(keyboard)
    assert (shell.returncode, ranks(sandbox)) == (0, [None])


def test_srun_that_starts_a_torchrun_for_each_node(sandbox):
    sandbox.write("program.py", "import torch.distributed as d\nd.init_process_group('gloo')\nd.barrier()")
    rendezvous = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:29400", "--local-addr", "127.0.0.1")
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--nproc-per-node", 2)
    slurm(sandbox, "srun", "-n", 2, *RUN, "--", *torchrun, *rendezvous, "program.py")
    assert ranks(sandbox) == [0, 1, 2, 3]


def test_a_cancelled_job_leaves_the_profile_of_every_rank(sandbox):
    source = """
        import os, pathlib, time
        pathlib.Path("ready-" + os.environ["SLURM_PROCID"]).touch()
        time.sleep(600)
    """
    sandbox.write("program.py", source)
    step = shlex.join(["srun", *RUN, "program.py"])
    job = slurm(sandbox, "sbatch", "--parsable", "-n", 2, "--wrap", step).strip()
    until(lambda: len(list(sandbox.folder.glob("ready-*"))) == 2)
    slurm(sandbox, "scancel", job)
    until(lambda: not slurm(sandbox, "squeue", "--noheader"))
    report = sandbox.report("out.proflens")
    assert (endings(report, "main"), line(report, "time.sleep")["hits"]) == (["SIGTERM"] * 2, 2)


LIGHTNING = """
    import lightning, torch
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)
        def training_step(self, batch):
            return self.layer(batch).square().mean()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)
    trainer = lightning.Trainer(
        accelerator="cpu", strategy="ddp", num_nodes=2, devices=2, max_epochs=1, barebones=True
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(40, 4)))
"""


def test_lightning_on_two_nodes(sandbox):
    sandbox.write("program.py", LIGHTNING)
    env = GLOO | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(started(sandbox, *RUN[1:], "program.py", env=env | {"NODE_RANK": node}))
            for node in "01"
        ]
        said = [node.communicate(timeout=600)[1] for node in nodes]
        assert [node.returncode for node in nodes] == [0, 0], said
    assert ranks(sandbox) == [0, 1, 2, 3]
    assert line(sandbox.report("out.proflens"), ".square()")["hits"] == 40
