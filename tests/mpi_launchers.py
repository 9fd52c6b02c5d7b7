"""Real MPI launchers, kept on loopback. requirements/mpi-envs.sh installs them where PROFLENS_TEST_MPI says.

Import the `mpi` fixture into a test module to run a test once for each implementation.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Open MPI listens on every interface that it finds, so it gets a network of its own with only loopback.
_OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_OPTIONS = {
    "mpich": "-launcher fork -iface lo",
    "openmpi": "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm",
}


class Mpi:
    def __init__(self, name, prefix, packages):
        self.name, self.prefix = name, prefix
        path = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
        # What the launcher, or whatever starts it, needs in its environment.
        self.env = {"PYTHONPATH": path, "MPI4PY_LIBMPI": str(next(prefix.glob("lib/libmpi.so.*")))}
        if name == "mpich":
            self.env |= {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "MPIR_CVAR_CH4_NETMOD": "ucx"}

    def mpiexec(self, ranks):
        """The words that go before the command of each rank."""
        launcher = [str(self.prefix / "bin" / "mpiexec"), *_OPTIONS[self.name].split(), "-n", str(ranks)]
        return _OWN_NETWORK + launcher if self.name == "openmpi" else launcher

    def python(self, sandbox, ranks, *arguments, env=None, **options):
        """`mpiexec -n RANKS python ARGUMENTS`, with the options of `Sandbox.python`."""
        command = [*self.mpiexec(ranks), sys.executable, *arguments]
        become = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
        return sandbox.python("-c", become, *command, env=self.env | (env or {}), **options)


@functools.cache
def _can_make_a_network():
    try:
        return subprocess.run([*_OWN_NETWORK, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def find_mpi(name):
    """Skips the test where that implementation cannot be started."""
    folder = os.environ.get("PROFLENS_TEST_MPI")
    if not folder:
        pytest.skip("PROFLENS_TEST_MPI is not set; see requirements/mpi-envs.sh")
    prefix = Path(folder, name).resolve()
    installed = next(prefix.glob(f"lib/python3.{sys.version_info.minor}/*-packages/mpi4py"), None)
    if not installed:
        pytest.skip(f"{prefix} has no mpi4py for this Python; see requirements/mpi-envs.sh")
    if name == "openmpi" and not _can_make_a_network():
        pytest.skip("Open MPI is run in a network namespace, which needs unshare, ip and user namespaces")
    return Mpi(name, prefix, installed.parent)


@pytest.fixture(params=list(_OPTIONS))
def mpi(request):
    return find_mpi(request.param)
