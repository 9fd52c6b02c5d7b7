"""For folders whose tests record in pytest's own process, and compare exact figures."""

import gc

import pytest


@pytest.fixture(autouse=True)
def earlier_garbage_frozen():
    """Or a collection could free another test's memory and run its finalizers, inside a recording."""
    gc.freeze()
    yield
    gc.unfreeze()
