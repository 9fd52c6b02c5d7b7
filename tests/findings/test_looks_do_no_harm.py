"""Objects that a look at the program's memory must survive, each in a process of its own."""

import subprocess
import sys

SELF_DESTRUCTED = """
import time, numpy as np, pandas, pyarrow as pa, proflens
with proflens.record():
    for size in (1, 2):
        table = pa.table({str(n): pa.repeat(1.5, 2**18) for n in range(8)})
        frame = table.to_pandas(self_destruct=True, split_blocks=True)
        over_its_remains = [bytearray(b"\\xff" * n) for n in range(16, 600) for _ in range(3)]
        peak = np.ones(size * 2**23)
        for _ in range(10):
            time.sleep(0.01)
"""

SHARED_DICT = """
import gc
from proflens.recorder import _native
def main():
    words = {str(n): n for n in range(50_000)}
    holder = [[]]
    gc.collect()
    gc.disable()  # young objects are searched first
    rows = [[words] for _ in range(5000)]
    ancestors, _ = _native.trace_back([holder[0]], [])
    assert any(one is holder for one in ancestors)
main()
"""


def run(source):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_arrow_table_that_has_destroyed_itself_is_left_alone():
    run(SELF_DESTRUCTED)


def test_a_dict_that_many_objects_share_does_not_use_up_a_search():
    run(SHARED_DICT)
