import pytest
from programs import Sandbox


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


@pytest.fixture
def advance():
    """Stops the recorder's clock. It moves only by this function, in nanoseconds, so figures are exact."""
    from proflens.recorder import _native

    _native.use_manual_clock(True)
    yield _native.advance_clock
    _native.use_manual_clock(False)
