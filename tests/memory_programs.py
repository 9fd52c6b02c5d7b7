"""Programs for the memory findings: running many in one process, random ones, and applying advice."""

import gc
import random
import re
import sys
import textwrap

import pytest
from programs import findings
from running import FULL

import proflens
from proflens.analysis.memory import savings
from proflens.model.samples import ARENA_BYTES

MEASURE = "memory"
SEEDS = [range(200), range(1000, 1200)] if FULL else [range(6)]


@pytest.fixture(params=["samples", "memory"], autouse=True)
def measure(request, monkeypatch):
    """A file that imports this runs each of its tests both ways."""
    monkeypatch.setattr(sys.modules[__name__], "MEASURE", request.param)
    return request.param


def margin():
    return savings.MARGIN + (ARENA_BYTES if MEASURE == "samples" else 0)


def profile(path, source, **variables):
    """The JSON report of this source, run as a script, and its globals as far as they are plain text."""
    path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    code = compile(path.read_text(encoding="utf-8"), str(path), "exec")
    names = {"__name__": "__main__", "__file__": str(path), **variables}
    gc.collect()
    with proflens.record(MEASURE, exclude=[__file__]) as run:
        exec(code, names)
    result = names.get("result")
    names.clear()
    return run.profile.to_dict() | {"result": result}


def tagged(path, tag):
    """The number of the line that ends in `# TAG`."""
    (number,) = [n for n, text in enumerate(path.read_text().split("\n"), 1) if text.endswith(f"# {tag}")]
    return number


def with_advice(source, finding):
    lines = source.split("\n")
    at = finding["line"] - 1
    first = at
    while finding["side"] == "after" and not _is_whole(lines[first : at + 1]):
        first -= 1
    indent = lines[first][: len(lines[first]) - len(lines[first].lstrip())]
    lines.insert(at + (finding["side"] == "after"), indent + finding["edit"])
    return "\n".join(lines)


def _is_whole(lines):
    return "".join(lines).count("(") == "".join(lines).count(")")


def check_advice(folder, seeds, library):
    """Runs random programs with and without each advised edit, which must keep its promise."""
    spare = []
    for seed in seeds:
        source = random_program(seed, library)
        before = profile(folder / f"p{seed}.py", source)
        for number, finding in enumerate(findings(before, "saving")):
            after = profile(folder / f"p{seed}_{number}.py", with_advice(source, finding))
            assert after["result"] == before["result"], source
            saved = before["memory"]["cpu"]["peak"] - after["memory"]["cpu"]["peak"]
            assert saved >= finding["bytes"] >= printed_promise(finding), source
            spare.append(saved - finding["bytes"])
    assert len(spare) >= len(seeds) / 3
    print(f"{len(spare)} promises were kept, with at least {min(spare):,} bytes to spare")


def printed_promise(finding):
    number, unit = re.search(r"at least ([\d.]+) ([MG])iB", finding["message"]).groups()
    return float(number) * 2 ** {"M": 20, "G": 30}[unit]


_PRELUDES = {
    "numpy": "import numpy as lib\ndef big(mib):\n    return lib.ones(mib * 2**18, 'float32')\n",
    "torch": "import torch as lib\ndef big(mib):\n    return lib.ones(mib * 2**18)\n",
}
_HELPERS = """import contextlib
def spike(mib, ignored=None):
    return float(big(mib).sum())
def consume(value, mib):
    first = float(value[0].item())
    return first + spike(mib)
def batches(count):
    for _ in range(count):
        yield big(2)
class Box:
    pass
"""
_NAMES = "abcde"


def random_program(seed, library):
    """Loops, branches, handlers, views, aliases, containers and autograd; odd seeds run at module level."""
    rng = random.Random(seed)
    body = ["total, kept, box = 0.0, [], Box()", *(f"{name} = big({rng.randint(1, 4)})" for name in _NAMES)]
    body += [*_block(rng, library, rng.randint(6, 14), depth=0), f"total += spike({rng.randint(1, 12)})"]
    if seed % 2 == 0:
        body = ["def main():", *_indented(body), "    return total", "total = main()"]
    return _PRELUDES[library] + _HELPERS + "\n".join([*body, "result = total", ""])


def _indented(lines):
    return [f"    {line}" for line in lines]


def _block(rng, library, count, depth):
    return [line for _ in range(count) for line in _statement(rng, library, depth)]


def _statement(rng, library, depth):
    x, y, size = rng.choice(_NAMES), rng.choice(_NAMES), rng.randint(1, 12)
    if depth < 2 and rng.random() < 0.25:
        one, other = (_indented(_block(rng, library, rng.randint(1, 3), depth + 1)) for _ in range(2))
        return rng.choice(
            [
                [f"for _ in range({rng.randint(0, 3)}):", *one],
                [f"for {x} in batches(2):", *one],
                [
                    "for step in range(3):",
                    *one,
                    "    if step == 1:",
                    f"        {rng.choice(['break', 'continue'])}",
                    *other,
                ],
                [f"if total % 3 < {rng.randint(0, 3)}:", *one, "else:", *other],
                [
                    "try:",
                    *one,
                    "    1 / int(total % 2)",
                    f"    {x} = big(1)",
                    "except ZeroDivisionError:",
                    *other,
                ],
                ["try:", *one, "finally:", *other],
                ["with contextlib.suppress(ZeroDivisionError):", *one, "    1 / int(total % 2)", *other],
            ]
        )
    choices = [
        [f"{x} = big({size})"],
        [f"{x} = big({size})"],
        [f"{x} = {y} * 2"],
        [f"{x} = {y}"],
        [f"{x} = {y}[:1000]"],
        [f"{x}, {y} = big({size}), big(1)"],
        [f"total += {x}[0].item()"],
        [f"total += spike({size})"],
        [f"total += spike({size})"],
        [f"total += consume({x}, {size})"],
        [f"total += spike({size},", f"    {x}[0].item())"],
        [f"kept.append({x})"],
        ["total += len(kept)", "kept = []"],
        [f"box.value = {x}"],
        [f"{x} = big(1); total += spike({size})"],
    ]
    if library == "torch":
        choices += [
            [f"{x} = {y}.detach()"],
            [f"{x} = lib.from_numpy({y}.detach().numpy())"],
            [f"{x} = {y} * lib.ones(1, requires_grad=True)"],
            [f"{x} = lib.nn.Tanh()({y})"],
        ]
    return rng.choice(choices)
