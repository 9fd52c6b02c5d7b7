"""Any allocation of Python's may fail, also one that tracing causes. The program gets a MemoryError."""

import pytest

pytest.importorskip("_testcapi")

PROGRAM = '''
import _testcapi, sys

SOURCE = """
def texts(count):
    for number in range(count):
        try:
            yield str(1000 * number)
        except KeyError:
            pass
def work(count):
    running = texts(count)
    next(running)
    running.throw(KeyError())
    return len(bytes(2**20)) + len("".join(running))
"""

def attempt(first, last):
    names = {}
    exec(compile(SOURCE, __file__, "exec"), names)  # so that each runs for the first time
    work = names["work"]
    try:
        _testcapi.set_nomemory(first, last)
        work(30)
    except (MemoryError, SystemError):  # 3.12 loses the error of `throw` by itself
        return 1
    finally:
        _testcapi.remove_mem_hooks()
    return 0

print(sum(attempt(first, first + int(sys.argv[1])) for first in range(40)))
'''


@pytest.mark.parametrize("measure", ["samples", "lines", "exact"])
@pytest.mark.parametrize("failures", [1, 3])
def test_a_failed_allocation_raises_as_in_a_plain_run(sandbox, measure, failures):
    sandbox.write("program.py", PROGRAM)
    result = sandbox.proflens("run", "-q", "--measure", measure, "program.py", str(failures))
    assert int(result.stdout) >= 10
    assert sandbox.report("program.proflens")["complete"]
