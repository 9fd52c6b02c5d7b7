"""What proflens knows of particular libraries. The rules hold no such names.

A pattern is searched for in `FILE:FUNCTION`, with the file's whole path and the function's qualified name.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from proflens.analysis.time.stacks import Frame


def matching(pattern: str) -> Callable[[Frame], bool]:
    search = re.compile(pattern).search
    return lambda frame: frame.category == "library" and bool(search(f"{frame.file}:{frame.name}"))


class SlowUse(NamedTuple):
    """A way of using a library that is known to be slow. All the conditions that are given must hold."""

    kind: Literal["row_by_row", "slow_call"]
    does: str  # what the line does; it follows the line's place
    advice: str
    calls: str | None = None  # the function that the user's line calls
    through: str | None = None  # one that runs anywhere below that line
    native: str | None = None  # a compiled function that takes the time
    source: str | None = None  # the text of the line
    is_overhead: bool = False  # most of the time is the library's Python code, which means many small calls
    with_callbacks: bool = False  # the user's own functions that it calls count too
    least_passes: int = 0  # of a loop around it


SLOW_USES = (
    SlowUse(
        "row_by_row",
        "goes through a pandas table row by row",
        "Compute on whole columns, as in `df['a'] * df['b']`. Where a loop is needed, use `itertuples()`.",
        calls=r"/pandas/core/.*:(DataFrame\.(iterrows|apply)|Series\.__[gs]etitem__|NDFrame\.__getattr__"
        r"|_(Location|ScalarAccess|At|iAt)Indexer\.__[gs]etitem__)$",
        through=r"(\.iterrows|\.apply|(Series|Indexer)\.__[gs]etitem__)$",
        is_overhead=True,
    ),
    SlowUse(
        "row_by_row",
        "calls a Python function for each of many small pandas groups",
        "Use the built-in methods, which take all groups at once, as in `transform('mean')`.",
        calls=r"/pandas/core/groupby/.*GroupBy\.(apply|transform|aggregate|filter)$",
        through=r"\.(_transform_general|_python_(apply|agg)_general|filter)$",
        is_overhead=True,
        with_callbacks=True,
    ),
    SlowUse(
        "row_by_row",
        "searches a whole pandas column in each pass of a loop",
        "Split the table once with `groupby`, look rows up through `set_index`, or `merge` the two tables.",
        calls=r"/pandas/core/.*:(OpsMixin\.__eq__|DataFrame\.(__getitem__|query))$",
        source=r"==",
        least_passes=100,
    ),
    SlowUse(
        "row_by_row",
        "converts dates one at a time",
        "Call `pd.to_datetime` once, on the whole column.",
        calls=r"/pandas/core/tools/datetimes\.py:to_datetime$",
        through=r"/pandas/core/tools/datetimes\.py:_convert_listlike_datetimes$",
        is_overhead=True,
        least_passes=100,
    ),
    SlowUse(
        "row_by_row",
        "calls a Python function for each value of a polars column",
        "Write it as a polars expression, such as `pl.col('a') * 2`, which runs on whole columns.",
        calls=r"/polars/.*:(Series\.map_elements|DataFrame\.map_rows|Expr\.map_elements\.)",
        with_callbacks=True,
    ),
    SlowUse(
        "row_by_row",
        "has NumPy call a Python function for each element or row",
        "`np.vectorize` and `np.apply_along_axis` are Python loops: compute on whole arrays.",
        calls=r"/numpy/lib/.*:(vectorize\.__call__|apply_along_axis)$",
        with_callbacks=True,
    ),
    SlowUse(
        "row_by_row",
        "calls scikit-learn on a few samples at a time, and most of that is its checks and set-up",
        "Pass all the samples to one call.",
        calls=r"/sklearn/(?!feature_extraction|pipeline).*\.(predict\w*|decision_function|transform)$",
        is_overhead=True,
        least_passes=100,
    ),
    SlowUse(
        "slow_call",
        "has pandas guess the format of each date",
        "Give `pd.to_datetime` a `format`, so that it parses the column in compiled code.",
        calls=r"/pandas/",
        through=r"/dateutil/parser/",
    ),
    SlowUse(
        "slow_call",
        "records a traceback for each operator, as autograd's anomaly detection is on",
        "Take out `set_detect_anomaly(True)` or `detect_anomaly`, which are meant for debugging.",
        through=r"/torch/fx/traceback\.py:format_stack$",
    ),
    SlowUse(
        "slow_call",
        "builds a tensor from a list, one number at a time",
        "Join the arrays first, as in `torch.from_numpy(np.stack(arrays))`, and do it once.",
        native=r"recursive_store",
    ),
    SlowUse(
        "slow_call",
        "loads a pretrained model or tokenizer again in each pass of a loop",
        "If it is the same one each time, load it once, before the loop.",
        calls=r"/transformers/.*(\.from_pretrained|:pipeline)$",
        least_passes=8,
    ),
    SlowUse(
        "slow_call",
        "tokenizes with a tokenizer that is written in Python",
        "Load the fast tokenizer, and give it a batch of texts in each call.",
        through=r"/transformers/tokenization_(utils|python)\.py:(PreTrainedTokenizer|PythonBackend)\.tokenize$",
    ),
    SlowUse(
        "slow_call",
        "loads the certificates for TLS again in each pass of a loop",
        "Make one client, session or SSL context, and use it for all the requests.",
        through=r"/ssl\.py:create_default_context$",
        least_passes=8,
    ),
    SlowUse(
        "slow_call",
        "commits to a database in each pass of a loop",
        "Commit once, after the loop, or once for each batch of rows.",
        source=r"\.commit\(\)",
        least_passes=100,
    ),
)

# Decorators' frames, which stand between a line and the function that it calls.
WRAPPERS = r"[.:_](wrapper|wrapped|new_method|inner|inner_f|decorate_context)$"


class ThreadPool(NamedTuple):
    library: str  # a pattern for the path of a shared library
    setting: str


# Pools whose threads wait for each other at the end of each operation. The first that matches counts.
THREAD_POOLS = (
    ThreadPool(r"/torch/lib/", "`torch.set_num_threads({n})` or `OMP_NUM_THREADS={n}`"),
    ThreadPool(r"openblas", "`OPENBLAS_NUM_THREADS={n}`"),
    ThreadPool(r"libmkl", "`MKL_NUM_THREADS={n}`"),
    ThreadPool(r"lib[gi]?omp", "`OMP_NUM_THREADS={n}`"),
)

# Pickling for another process, the way there, and unpickling.
TRANSFERS = (
    r"/multiprocessing/(reduction\.py:|connection\.py:(_ConnectionBase|Connection)\."
    r"|queues\.py:(Simple)?Queue\.(get|put|_feed)$)|/loky/backend/(reduction|queues)\.py:|/cloudpickle/"
)
PROCESS_POOLS = r"/(multiprocessing|concurrent/futures|joblib|loky)/"
DATA_LOADERS = r"/torch/utils/data/"  # `input_bound` judges those

# Each call sends something and waits for the answer.
REQUESTS = r"/(http/client|subprocess|smtplib|ftplib)\.py:|/socket\.py:create_connection$|/httpcore/"
# What is awaited for pace, for order, or for other tasks.
NO_REQUESTS = (
    "sleep",
    "gather",
    "wait",
    "put",
    "join",
    "acquire",
    "drain",
    "send",
    "write",
    "receive",
    "recv",
)

# A wait in these is for news or for a turn that was meant to be rationed, not for a lock's holder.
SIGNALS = (
    r"/(threading|queue)\.py:(?!Condition\.__enter__$|Thread\.(run|_bootstrap))|/(concurrent/futures|asyncio)/"
    r"|/multiprocessing/(?!synchronize\.py:SemLock\.|process\.py:BaseProcess\.(run|_boot))"
)
# The first gives its lock up meanwhile, unless it only serves one of the others.
CONDITION_WAIT, OTHER_WAITS = r"/threading\.py:Condition\.wait$", r":(Event\.wait|Queue\.|Future\.)"
TAKES_A_LOCK = r"[.:](acquire|__enter__|_acquireLock)$"

EVENT_LOOP = r"/asyncio/"

ARRAY_CODE, ARRAY = r"/numpy/", "numpy.ndarray"
ARRAY_ELEMENTS = r"numpy\.(u?int|float|complex|bool|longlong|ulonglong)\w*"  # the name of a type
