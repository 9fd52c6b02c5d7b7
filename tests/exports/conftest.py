import threading

import pytest
from garbage import earlier_garbage_frozen  # noqa: F401
from programs import MIB, MS

import proflens
from proflens.cli import main


@pytest.fixture
def export(tmp_path):
    """Through a saved profile and the command line; returns the new file."""

    def run(profile, format, *flags, name="export.json"):
        profile = profile if isinstance(profile, proflens.Profile) else proflens.Profile(profile)
        profile.save(tmp_path / "saved.proflens")
        command = ["export", str(tmp_path / "saved.proflens"), "--to", format, "-o", str(tmp_path / name)]
        assert main([*command, *flags]) == 0
        return tmp_path / name

    return run


@pytest.fixture
def recorded(advance):
    """On a manual clock: `outer` takes 5 ms, then 3 times 10 ms in `inner`. A second thread takes 7 ms."""

    def inner():
        advance(10 * MS)
        return len(bytearray(8 * MIB))

    def outer():
        advance(5 * MS)
        with proflens.Range('load "a/b/c":1 </script>'):
            for _ in range(3):
                inner()

    def side():
        advance(7 * MS)

    with proflens.record(timeline=True) as run:
        outer()
        first, second = proflens.Range("first"), proflens.Range("second")
        for step in (first.start, second.start, first.stop, second.stop):  # they cross
            step()
            advance(MS)
        thread = threading.Thread(target=side, name="loader")
        thread.start()
        thread.join()
    return run.profile
