"""Usage: run_unittest.py REPORT MODULE. Runs one of CPython's test modules, and writes a JUnit report."""

import faulthandler
import sys
import unittest
from xml.etree import ElementTree

from test.support import script_helper


class Result(unittest.TextTestResult):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.started = []

    def startTest(self, test):
        self.started.append(test.id())
        super().startTest(test)


def write_report(result: Result, path: str) -> None:
    suite = ElementTree.Element("testsuite")
    cases = {name: ElementTree.SubElement(suite, "testcase", name=name) for name in result.started}
    for outcome, tests in [
        ("failure", [test for test, _ in result.failures] + result.unexpectedSuccesses),
        ("error", [test for test, _ in result.errors]),
        ("skipped", [test for test, _ in result.skipped + result.expectedFailures]),
    ]:
        for test in tests:
            name = getattr(test, "test_case", test).id()  # a subtest counts for its test
            if name not in cases:  # the set-up of a class or a module
                cases[name] = ElementTree.SubElement(suite, "testcase", name=name)
            ElementTree.SubElement(cases[name], outcome)
    ElementTree.ElementTree(suite).write(path)


if __name__ == "__main__":
    faulthandler.enable()
    # Otherwise the tests start their child interpreters with -I, which keeps the profiler out of them.
    script_helper.interpreter_requires_environment = lambda: True
    report, module = sys.argv[1:]
    tests = unittest.defaultTestLoader.loadTestsFromModule(__import__(module, fromlist=["_"]))
    result = unittest.TextTestRunner(verbosity=2, resultclass=Result).run(tests)
    write_report(result, report)
    sys.exit(not result.wasSuccessful())
