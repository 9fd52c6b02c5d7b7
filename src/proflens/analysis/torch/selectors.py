"""CSS selectors over module trees: a class is an element, and a name is an id.

`;` and a new line separate alternatives as `,` does. In the total of a selection, nested matches count once.
"""

import dataclasses
import difflib
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any

import cssselect
from cssselect import parser
from msgspec import structs

from proflens.analysis.torch.modules import ModuleNode, all_nodes, module_trees
from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.model.tables import Tables

Test = Callable[[ModuleNode], bool]

# CSS has no dotted paths or globs. Their characters are swapped one for one, so positions stay true.
_WORD = re.compile(r"(?<![\w*.:-])[\w*-]+(?:\.[\w*-]+)*")
_SPECIAL = ".*0123456789"
_STAND_INS = "".join(chr(0xE000 + number) for number in range(len(_SPECIAL)))
_HIDE, _SHOW = str.maketrans(_SPECIAL, _STAND_INS), str.maketrans(_STAND_INS, _SPECIAL)
_NOT = re.compile(r":not\(", re.IGNORECASE)
_FIRST_NOT = 0xE100  # the stand-in for the name of a selector's first `:not`
_NO_MATCH = notices.NO_MODULE_MATCHES.template.partition("{")[0]
_LONGEST = 2000

# The HTML page gets these with its data.
FORMS = "Class, #name, a.*.path, *, :not(), :nth-child(), :first-child and :last-child"
NEAR = "did you mean {}?"
NONE_NEAR = "the classes are {}"
MOST_NEAR, LEAST_LIKENESS, MOST_CLASSES = 3, 0.7, 12


def select(tables: Tables, selector: str) -> Tables:
    """Replaces any earlier selection."""
    if not isinstance(selector, str):
        raise ProflensError(f"a selector is a string, such as 'Block > Linear', not {selector!r}")
    if len(selector) > _LONGEST:
        raise ProflensError(f"the selector is longer than {_LONGEST:,} characters")
    try:
        alternatives = [(text, _Compiler(selector, start, text)) for start, text in _alternatives(selector)]
    except RecursionError:
        raise ProflensError(f"the selector {selector!r:.60} is nested too deeply") from None
    nodes = all_nodes(module_trees(tables))
    if not nodes:
        raise ProflensError("this profile has no modules to select; record them with the `modules` measure")
    chosen, misses = set(), []
    for text, compiled in alternatives:
        matches = {(n.role, n.module.model, n.module.path) for n in nodes if compiled.test(n)}
        chosen |= matches
        if not matches:
            misses.append(f"{text.strip()!r}{_suggestions(compiled.names, nodes)}")
    if not chosen:
        raise ProflensError(f"no module matches {' or '.join(misses)}")
    return dataclasses.replace(
        tables,
        modules=tuple(
            structs.replace(row, selected=(tables.process(row.process).role, row.model, row.path) in chosen)
            for row in tables.modules
        ),
        notices=(
            *(notice for notice in tables.notices if not notice.startswith(_NO_MATCH)),
            *(notices.NO_MODULE_MATCHES(selector=miss) for miss in misses),
        ),
    )


def _alternatives(selector: str) -> Iterator[tuple[int, str]]:
    """Each with its position. As in k1lib, `;` and a new line also separate them, and may be left over."""
    depth = start = found = 0
    for position, character in enumerate(f"{selector};"):
        depth += (character == "(") - (character == ")")
        if position == len(selector) or (depth <= 0 and character in ",;\n"):
            text = selector[start:position]
            after_comma = selector[start - 1 : start] == "," and character != "\n"
            if text.strip() or character == "," or after_comma or (position == len(selector) and not found):
                found += 1
                yield start, text
            start = position + 1


class _Compiler:
    def __init__(self, whole: str, start: int, text: str) -> None:
        self._whole, self._start = whole, start
        self.names: list[str] = []  # of classes, and with `#` of modules
        self._negations: dict[str, Test] = {}
        self._text = text = self._without_negations(text)

        def hide(word: re.Match[str]) -> str:
            is_path = "." in word[0] or text[word.start() - 1 : word.start()] == "#"
            return word[0].translate(_HIDE) if is_path else word[0]

        try:
            parsed, *others = cssselect.parse(_WORD.sub(hide, text))
        except cssselect.SelectorError as error:
            cause = str(error).translate(_SHOW)
            at = re.search(r" at (\d+)>?$", cause)
            expected = "a selector" if "Expected selector" in cause else None
            position = int(at[1]) if at else len(text.rstrip())
            found = repr(text[position]) if text[position:].strip() else "the end"
            problem = f"expected {expected}, found {found}" if expected else f"did not expect {found}"
            raise self._error(position, problem) from None
        if others:  # a quoted or escaped parenthesis has hidden the comma
            raise self._error(text.index(","), "did not expect ','")
        if parsed.pseudo_element:
            raise self._unsupported(":", "a pseudo-element")
        self.test = self._compile(parsed.parsed_tree)

    def _without_negations(self, text: str) -> str:
        """cssselect takes no list in `:not()`. Each is compiled here, and gives way to a function as long."""
        while opening := _NOT.search(text):
            depths = accumulate((c == "(") - (c == ")") for c in text[opening.end() :])
            end = next((at for at, depth in enumerate(depths, opening.end()) if depth < 0), None)
            if end is None:
                raise self._error(len(text.rstrip()), "expected ')', found the end")
            name = chr(_FIRST_NOT + len(self._negations)) * (end - opening.start() - len(":(0"))
            self._negations[name] = self._none_of(opening.end(), text[opening.end() : end])
            text = f"{text[: opening.start()]}:{name}(0{text[end:]}"
        return text

    def _none_of(self, offset: int, text: str) -> Test:
        inner = [_Compiler(self._whole, self._start + offset + at, part) for at, part in _alternatives(text)]
        self.names += (name for compiled in inner for name in compiled.names)
        return lambda node: not any(compiled.test(node) for compiled in inner)

    def _error(self, position: int, problem: str) -> ProflensError:
        return ProflensError(
            f"bad selector {self._whole!r} at character {self._start + position + 1}: {problem}"
        )

    def _unsupported(self, sign: str, what: str) -> ProflensError:
        return self._error(max(self._text.lower().find(sign), 0), f"{what} is not supported; use {FORMS}")

    def _compile(self, tree: Any) -> Test:
        if isinstance(tree, parser.Element):
            if tree.namespace:
                raise self._unsupported("|", "a namespace")
            return self._element((tree.element or "*").translate(_SHOW))
        first = self._compile(tree.selector)
        if isinstance(tree, parser.CombinedSelector):
            return _related(first, tree.combinator, self._compile(tree.subselector))
        second = self._condition(tree)
        return lambda node: first(node) and second(node)

    def _element(self, name: str) -> Test:
        if "." in name:
            return self._path(name)
        if name != "*":
            self.names.append(name)
        return lambda node: name in ("*", node.module.class_name)

    def _path(self, pattern: str) -> Test:
        """Matches the end of a path, name by name. The top module is `root`."""
        self.names.append(f"#{pattern}")
        wanted = pattern.split(".")[::-1]

        def test(node: ModuleNode) -> bool:
            names = [node.name, *(above.name for above in node.ancestors())]
            return len(names) >= len(wanted) and all(map(fnmatchcase, names, wanted))

        return test

    def _condition(self, tree: Any) -> Test:
        if isinstance(tree, parser.Hash):
            return self._path(tree.id.translate(_SHOW))
        if isinstance(tree, parser.Function) and tree.name in self._negations:
            return self._negations[tree.name]
        if isinstance(tree, parser.Function) and tree.name == "nth-child":
            try:
                return _nth_child(*parser.parse_series(tree.arguments))
            except ValueError:
                at = self._text.lower().find("nth-child(") + len("nth-child(")
                raise self._error(at, "expected a number, odd, even, or a form like 2n+1") from None
        if isinstance(tree, parser.Pseudo) and tree.ident == "first-child":
            return _nth_child(0, 1)
        if isinstance(tree, parser.Pseudo) and tree.ident == "last-child":
            return lambda node: node.parent is not None and node.parent.children[-1] is node
        if isinstance(tree, parser.Pseudo | parser.Function):
            name = f":{tree.ident if isinstance(tree, parser.Pseudo) else tree.name}".translate(_SHOW)
            raise self._unsupported(name, name)
        if isinstance(tree, parser.Attrib):
            raise self._unsupported("[", "an attribute test")
        if isinstance(tree, parser.Class):
            raise self._unsupported(".", "a name that begins with a dot")
        raise self._unsupported(":", "this pseudo-class")


def _earlier_siblings(node: ModuleNode) -> list[ModuleNode]:
    return node.parent.children[: node.parent.children.index(node)] if node.parent else []


def _related(left: Test, combinator: str, right: Test) -> Test:
    known: dict[ModuleNode, bool] = {}  # or a long chain of descendants takes exponential time

    def test(node: ModuleNode) -> bool:
        if node not in known:
            others = list(node.ancestors()) if combinator in " >" else _earlier_siblings(node)[::-1]
            known[node] = right(node) and any(map(left, others[:1] if combinator in ">+" else others))
        return known[node]

    return test


def _nth_child(step: int, offset: int) -> Test:
    def test(node: ModuleNode) -> bool:
        distance = len(_earlier_siblings(node)) + 1 - offset
        fits = distance % step == 0 and distance // step >= 0 if step else distance == 0
        return node.parent is not None and fits

    return test


def _suggestions(names: list[str], nodes: list[ModuleNode]) -> str:
    classes = {node.module.class_name for node in nodes}
    known = classes | {f"#{name}" for node in nodes for name in (node.name, node.module.path) if name}
    by_lowercase = {name.lower(): name for name in sorted(known)}
    unknown = [name for name in names if name not in known]
    near = [
        by_lowercase[match]
        for name in unknown
        for match in difflib.get_close_matches(name.lower(), by_lowercase, MOST_NEAR, LEAST_LIKENESS)
    ]
    if near:
        return f" ({NEAR.format(', '.join(dict.fromkeys(near)))})"
    listed = sorted(classes)[:MOST_CLASSES] + ["..."] * (len(classes) > MOST_CLASSES)
    return f" ({NONE_NEAR.format(', '.join(listed))})" if unknown else ""
