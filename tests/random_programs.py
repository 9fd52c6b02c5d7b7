"""Seeded random programs that always end, made of the constructs on which line counts differ."""

import random

_PRELUDE = """
import contextlib

class Suspend:
    def __await__(self):
        yield

@contextlib.contextmanager
def managed():
    try:
        yield 1
    finally:
        pass

def drive(coroutine):
    try:
        while True:
            coroutine.send(None)
    except StopIteration as stop:
        return stop.value or 0

async def ticker(n):
    for i in range(n):
        await Suspend()
        yield i

def recurse(n):
    return 1 if n <= 0 else recurse(n - 1) + (
        recurse(n - 2))
"""

_SIMPLE = [
    "x += 1",
    "x = (x * 3 +\n     7) % 11",
    "x = sum([i for i in range(x % 4)])",
    "x += len({i: i\n          for i in range(3)\n          if i != x})",
    "x += sum(i for i in range(3))",
    "x = (lambda v: v + 1)(x)",
    "x = max(\n    x,\n    2,\n)",
    "for i in range(3): x += i",
    "k = 3\nwhile k: k -= 1",
    "x += recurse(x % 5)",
    "x = 1 if x % 2 else (\n    2)",
    "x += 1; x += 2",
    "pass",
    "match x % 3:\n    case 0:\n        x += 1\n    case 1 | 2 if x > 4:\n        x += 2",
]


def random_program(seed, padding=0):
    """Its `main()` returns a number. `padding` puts that many blank lines at the top of each function."""
    return _Writer(random.Random(seed), padding).program()


class _Writer:
    def __init__(self, generator, padding):
        self.random, self.padding = generator, padding
        self.functions = []

    def program(self):
        parts = [_PRELUDE]
        for number in range(4):
            kind = self.random.choice(["function", "generator", "coroutine"])
            head = f"{'async ' * (kind == 'coroutine')}def f{number}(x):"
            body = self.block(kind, 0, False) + ["yield x"] * (kind == "generator") + ["return x"]
            parts.append("\n".join([head, *[""] * self.padding, *_indented(body)]))
            self.functions.append((kind, f"f{number}"))
        uses = [self.use(*function, "function") for function in self.functions]
        return "\n\n".join([*parts, "\n".join(["def main(x=1):", *_indented(uses), "    return x\n"])])

    def use(self, kind, name, inside):
        if kind == "function":
            return f"x += {name}(x % 7)"
        if kind == "coroutine":
            return f"x += await {name}(x % 7)" if inside == "coroutine" else f"x += drive({name}(x % 7))"
        forms = [f"x += sum({name}(x % 7))", f"g = {name}(1); x += next(g); g.close()"]
        return self.random.choice(forms + [f"yield from {name}(x % 7)"] * (inside == "generator"))

    def block(self, kind, depth, in_loop):
        return [
            line for _ in range(self.random.randint(1, 3)) for line in self.statement(kind, depth, in_loop)
        ]

    def statement(self, kind, depth, in_loop):
        def body(loop=in_loop):
            return _indented(self.block(kind, depth + 1, loop))

        counter = f"n{depth}"
        choices = [lambda: self.random.choice(_SIMPLE).split("\n")] * 4
        if self.functions and depth < 2:
            choices.append(lambda: [self.use(*self.random.choice(self.functions), kind)])
        if in_loop:
            choices.append(lambda: ["if x % 3 == 0:", f"    {self.random.choice(['break', 'continue'])}"])
        if kind == "generator":
            choices.append(lambda: ["yield x"])
        if kind == "coroutine":
            choices.append(lambda: ["await Suspend()"])
        if kind == "coroutine" and depth < 2:
            choices.append(lambda: ["async for j in ticker(2):", *body(True)])
        if depth < 3:
            choices += [
                lambda: ["for j in range(3):", *body(True)],
                lambda: ["for j in range(2):", *body(True), "else:", *body()],
                lambda: [f"{counter} = 2", f"while {counter}:", f"    {counter} -= 1", *body(True)],
                lambda: ["if x % 2:", *body(), "elif x % 3 and x > 2:", *body(), "else:", *body()],
                lambda: ["with managed() as m:", *body()],
                lambda: ["try:", *body(), "    x //= x % 2", "except ZeroDivisionError:", *body()],
                lambda: ["try:", *body(), "finally:", "    x += 1"],
            ]
        return self.random.choice(choices)()


def _indented(lines):
    return [f"    {line}" for line in lines]
