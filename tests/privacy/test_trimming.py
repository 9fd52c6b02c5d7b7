import ast
import dataclasses
import inspect
import random
import textwrap

import handmade
import pytest

from proflens.analysis.privacy import without_private_source
from proflens.analysis.source.trimming import shapes, trimmed
from proflens.base.commands import shown
from proflens.model.builder import Builder
from proflens.model.rows import Source

AWKWARD = '''\
"""A docstring."""
@(
    decorator
)
def first(a,
          b): return a
x = 1; y = [
    f(2)]; z = 3
if x: g(); h()
elif y:
    # a comment
    g("""
# no comment""")
elif z: pass
else:
    class A:
        b = 1
        def c(self):
            def d(): ...
            return d
try:
    g()
except E:
    h()
else:
    i()
finally:
    j()
match x:
    case 1:
        g()
    case _: h()
with a as b:
\tfor c in b:
\t\tdef e():
\t\t\tpass
'''


def trim(text, costly=(), functions=()):
    spans = [range(line, line + 1) for line in functions]
    return trimmed(Source("a.py", text), spans, lambda lines: not set(costly).isdisjoint(lines), ())


def test_what_is_kept():
    text = textwrap.dedent("""\
        KEY = "a"
        def measured():
            # why
            def unused():
                return 1
            return 2
        if main:
            cheap()
            cheap()
            for n in items:
                cheap()
                costly()
        cheap()""")
    expected = [
        "...",
        "def measured():",
        "    # why",
        "    ...",
        "",
        "    return 2",
        "if main:",
        "    ...",
        "",
    ]
    expected += ["    for n in items:", "        cheap()", "        costly()", "..."]
    source = trim(text, costly=[1, 12], functions=[2])
    assert source.text.split("\n") == expected
    assert [number for number, _ in source.omitted] == [1, 4, 5, 8, 9, 13]


@pytest.mark.parametrize("text", [AWKWARD, inspect.getsource(dataclasses), "\ufeffa()\nb()"])
def test_any_choice_parses_and_so_does_the_union_of_two(text):
    lines, rng = text.split("\n"), random.Random(0)
    nodes = ast.walk(ast.parse(text.removeprefix("\ufeff")))
    starts = [min(n.lineno for n in [d, *d.decorator_list]) for d in nodes if isinstance(d, ast.FunctionDef)]
    for _ in range(max(3, 4000 // len(text) * 20)):
        builder = Builder()
        parts = [
            trim(text, rng.sample(range(1, len(lines) + 1), 2), rng.sample(starts, min(len(starts), 1)))
            for _ in range(2)
        ]
        builder.extend(parts)
        (union,) = builder.build().sources
        assert set(union.omitted) == set(parts[0].omitted) & set(parts[1].omitted)
        for source in (*parts, union):
            ast.parse(source.text.removeprefix("\ufeff"))
            for number, (line, whole) in enumerate(zip(source.text.split("\n"), lines, strict=True), 1):
                is_omitted = number in dict(source.omitted) or not whole.strip()
                assert line.strip() in ("", "...") if is_omitted else line == whole


def test_a_file_that_does_not_parse_keeps_only_its_costly_lines():
    assert trim("KEY = 'a'\nnew $yntax\nwork()", costly=[3]).text == "\n\nwork()"


def test_a_shape_says_nothing_of_values():
    one, other = 'f("a", 1)  # b\nk = """c\nd"""', "f('secret', 2.5e9)\nk = '''\n'''"
    assert shapes(one) == shapes(other) != shapes("g()\nk\n")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            "-u train.py --lr 1e-3 --seed=7 -j8 -v --name bob",
            "-u train.py --lr 1e-3 --seed=7 -j8 -v --name ...",
        ),
        ("a.py --token=abc -phunter2 https://u:p@host -5", "a.py --token=... -p... ... -5"),
        (
            "a.py --pin 1234 --api-key=99 --max-tokens 512 --to 4915112345678",
            "a.py --pin ... --api-key=... --max-tokens 512 --to ...",
        ),
        (
            "a.py model.depth=4 db.url=x c2VjcmV0== --token a=b",
            "a.py model.depth=4 db.url=... ... --token ...",
        ),
        ("-X dev -Im tool.cli -m message", "-X ... -Im tool.cli -m ..."),
        ("-cprint('x') y", "-c ... ..."),
    ],
)
def test_commands(given, expected):
    words = ["/usr/bin/python3", *given.split()]
    assert shown(words) == f"python3 {expected}"
    assert shown(words, keep_private=True) == f"python3 {given}"


def test_a_line_that_the_report_lists_keeps_its_text():
    text = "KEY = 'a'\nwork()\nfinish()\n"
    lines = [
        handmade.line(n, "<module>", 1, source=text.split("\n")[n - 1], time_ns=ns, self_ns=ns)
        for n, ns in ((1, 10), (2, 900_000), (3, 100_000))
    ]
    tables = handmade.built(Source(handmade.FILE, text), *lines, wall_ns=10**9)
    assert [line.source for line in without_private_source(tables).lines] == ["...", "work()", "finish()"]
