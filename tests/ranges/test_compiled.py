"""Ranges break no graph of torch.compile, and cause no recompilation."""

import pytest
import torch
from torch import nn

import proflens
from proflens import Range, mark

X = torch.ones(2)
PREBUILT = Range("prebuilt")


@pytest.fixture
def compiler():
    """Compiles, and keeps the graphs in `.graphs`."""

    def compile_(function, fullgraph=True):
        return torch.compile(function, fullgraph=fullgraph, backend=keep)

    def keep(graph, inputs):
        compile_.graphs.append(graph)
        return graph

    compile_.graphs = []
    yield compile_
    torch.compiler.reset()


@Range(metrics="cpu_clock")
def decorated(x):
    return x + 1


def plain(x):
    return x + 1


@Range()
def steps(x):
    yield x + 1


ANNOTATED = Range()(plain)


def in_blocks(x):
    with Range("outer"), proflens.Range(f"inner {x.ndim}", metrics=["cpu_clock"]):
        mark("here")
        return x + 1


def in_prebuilt(x):
    with PREBUILT:
        return x + 1


def started(x):
    region = Range("manual")
    region.start()
    x = x + 1
    region.stop()
    return x


@pytest.mark.parametrize(
    "function",
    [in_blocks, in_prebuilt, started, decorated, ANNOTATED, lambda x: ANNOTATED(x), lambda x: next(steps(x))],
)
def test_one_whole_graph_whether_or_not_recording(compiler, function):
    compiled = compiler(function)
    assert torch.equal(compiled(X), X + 1)
    with proflens.record("ranges"):
        assert torch.equal(compiled(X), X + 1)
    assert len(compiler.graphs) == 1


def test_a_break_inside_a_range_leaves_both_sides_compiled(compiler, recorded):
    def broken(x):
        manual = Range("manual")
        manual.start()
        with Range("block"), PREBUILT:
            x = x + 1
            torch._dynamo.graph_break()
            x = x * 2
        manual.stop()
        return x

    with recorded():
        assert torch.equal(compiler(broken, fullgraph=False)(X), (X + 1) * 2)
    assert len(compiler.graphs) == 2


def test_annotated_modules_share_one_graph(compiler):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(2, 2), nn.ReLU())

        def forward(self, x):
            return self.layers(x)

    for _ in range(3):
        block = Block()
        expected = block(X)
        assert torch.equal(compiler(Range(recursive=True)(block))(X), expected)
    assert len(compiler.graphs) == 1


def test_many_decorated_functions_stay_below_the_limit_of_variants(compiler):
    for number in range(12):
        assert compiler(Range()(eval(f"lambda x: x + {number}")))(X)[0] == 1 + number
    assert len(compiler.graphs) == 12


def test_a_range_around_compiled_code_is_recorded(compiler, recorded):
    module = Range("module")(compiler(nn.Sequential(nn.Linear(2, 2))))
    function = Range("function")(compiler(plain))
    with recorded() as counts:
        module(X), function(X)
    assert counts == {"module": 1, "function": 1}


@pytest.mark.parametrize(
    "imports",
    ["import proflens; proflens.Range; import torch", "import torch._dynamo, proflens"],
    ids=["dynamo later", "first use is compiled"],
)
@pytest.mark.long
def test_any_order_of_imports(sandbox, imports):
    source = f"""
        {imports}

        @torch.compile(fullgraph=True, backend="eager")
        def step(x):
            with proflens.Range("x"):
                proflens.mark("y")
                return x + 1

        print(step(torch.ones(1)).item())
    """
    assert sandbox.python("-W", "error:proflens", sandbox.write("program.py", source)).stdout == "2.0\n"
