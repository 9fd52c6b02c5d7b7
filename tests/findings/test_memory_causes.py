"""Each cause of needless memory, in a faulty program and its healthy twin."""

import pytest
from programs import MIB
from twins import diagnosed


def test_cyclic_garbage(sandbox):
    source = """
        import weakref
        class Report:
            def __init__(self, page):
                self.page = page if FAULTY else weakref.ref(page)
        class Page:
            def __init__(self):
                self.pixels = b"x" * 2**23  # CAUSE
                self.report = Report(self)
        def render():
            return len(Page().pixels)
        for _ in range(12):
            render()
        """
    finding = diagnosed(sandbox, "cyclic_garbage", source)
    assert sorted(finding["cycle"]) == ["Page", "Report"]
    assert 40 * MIB <= finding["bytes"] <= 96 * MIB


def test_a_view_that_pins_its_buffer(sandbox):
    source = """
        import numpy as np
        class Dataset:
            def __init__(self):
                raw = np.ones((64, 2**17))  # CAUSE
                self.header = raw[:1] if FAULTY else raw[:1].copy()
                self.all = np.ones((16, 2**17))
                self.first = self.all[:1]
        data = Dataset()
        print(np.ones(2**23).sum() + data.header.sum())
        """
    finding = diagnosed(sandbox, "pinned_buffer", source)
    assert (finding["bytes"], finding["saves_bytes"]) == (64 * MIB, 63 * MIB)
    assert "`data.header` is a view of only 1.00 MiB" in finding["message"]


@pytest.mark.parametrize(("size", "heap"), [(400, "Python's heap"), (20_000, "the C heap")])
def test_fragmentation(sandbox, size, heap):
    source = f"""
        import time
        rows = [b"x" * ({size} + n % 2) for n in range({90 * MIB // size})]  # CAUSE
        kept = rows[::30] if FAULTY else rows[: len(rows) // 30]
        del rows
        block = b"x" * 2**26
        time.sleep(0.1)
        print(len(block), len(kept))
        """
    finding = diagnosed(sandbox, "fragmentation", source)
    assert finding["variables"] == ["kept"] and heap in finding["message"]
    assert finding["bytes"] == pytest.approx(88 * MIB, rel=0.15)


def test_copy_on_write_in_forked_workers(sandbox):
    source = """
        import multiprocessing, time
        names = [f"{n:0300}" for n in range(200_000)] if FAULTY else b"x" * 2**26
        def work():
            for _ in range(3):
                total = sum(map(len, names)) if FAULTY else names.count(b"y")  # CAUSE
            time.sleep(0.2)
        workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
        for _ in range(10):
            time.sleep(0.03)
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        """
    finding = diagnosed(sandbox, "copy_on_write", source)
    assert "200,000 objects in `names`" in finding["message"]
    assert finding["bytes"] / finding["workers"] == pytest.approx(68 * MIB, rel=0.3)
