"""Usage: run_examples.py MODULE

Runs the examples in a module's docstrings. What they print does not matter here.
"""

import doctest
import importlib
import sys

doctest.register_optionflag("IGNORE_RESULT")  # polars uses it
module = importlib.import_module(sys.argv[1])
package = importlib.import_module(sys.argv[1].partition(".")[0])
names = {"np": importlib.import_module("numpy"), "pd": package, "pl": package}
finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
# Some libraries give their classes the package's name, so those count as foreign to their own module.
for owner in filter(None, (module, getattr(module, "DataFrame", None))):
    for test in finder.find(owner, module=None if owner is module else False, globs=vars(module) | names):
        runner.run(test, out=len)
sys.exit(runner.tries < 10)
