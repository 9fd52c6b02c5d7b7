import subprocess

import pytest
from garbage import earlier_garbage_frozen  # noqa: F401


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles C into a shared library, and returns its path."""
    folder = tmp_path_factory.mktemp("libraries")

    def compile_library(name, source, *flags):
        path = folder / f"lib{name}.so"
        if not path.exists():
            command = ["gcc", "-shared", "-fPIC", "-O1", "-x", "c", "-", "-x", "none", "-o", path, *flags]
            subprocess.run(command, input=source, text=True, check=True)
        return str(path)

    return compile_library
