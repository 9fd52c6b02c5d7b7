"""The lines that choose how many threads a library runs."""

import re

_SETS_THREADS = re.compile(r"set_num_threads|threadpool_limits|_NUM_THREADS")


def lines_that_set_threads(text: str) -> list[int]:
    lines = enumerate(text.split("\n"), 1)
    return [number for number, line in lines if _SETS_THREADS.search(line.partition("#")[0])]
