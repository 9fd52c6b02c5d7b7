import ctypes

import pytest

from proflens.recorder.probes.memory_inspector import references


@pytest.mark.parametrize("maker", ["PyList_New", "PyTuple_New"])
def test_items_that_c_code_has_yet_to_fill_in_read_as_none(maker):
    unfilled = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_ssize_t)((maker, ctypes.pythonapi))(3)
    found = references.last_items(unfilled), references.follow(None, unfilled, [("item", 1)])
    del unfilled  # pytest would crash in showing it
    assert found == ([None] * 3, None)


@pytest.mark.parametrize("kind", [list, tuple])
def test_the_newest_items_come_first(kind):
    items = kind(range(5))
    assert references.last_items(items, 2) == [4, 3]
    assert [references.follow(None, items, [("item", key)]) for key in (0, -1, 5)] == [0, 4, None]
