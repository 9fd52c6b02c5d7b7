import os
import signal

import pytest
from programs import Sandbox

# Spinning OpenMP threads make torch crawl where cores are few.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# A background job or nohup starts with these ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


@pytest.fixture
def tick(advance):
    """Takes one sample, which nothing else does under the manual clock. It adds no frame to the stack."""
    from proflens.recorder import _native

    return _native.tick


@pytest.fixture
def advance():
    """Stops the recorder's clock. It moves only by this function, in nanoseconds, so figures are exact."""
    from proflens.recorder import _native

    _native.use_manual_clock(True)
    yield _native.advance_clock
    _native.use_manual_clock(False)


@pytest.fixture
def unhurried(advance):
    """Looks keep to a budget of time, so a slow machine would find less."""
