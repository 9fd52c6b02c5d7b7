"""docs/notices.md has every notice in the source, and no other."""

import ast
import re

from manual_pages import DOCS, ROOT

SOURCE = ROOT / "src" / "proflens"
HOLE = "\N{HORIZONTAL ELLIPSIS}"  # stands for a value
TAKES_A_NOTICE = re.compile(r"(.*notice|.*notify_all|.*notices\.append|.*\.tell|self\._count)")
WARNING = "proflens: "


class Notices:
    """Those of one file: the texts that reach a notice's function, followed through names and calls."""

    def __init__(self, text):
        self.nodes = list(ast.walk(ast.parse(text)))
        self.functions = {node.name: node for node in self.nodes if isinstance(node, ast.FunctionDef)}
        self.values = {}
        for node in self.nodes:
            if isinstance(node, ast.Assign | ast.For):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                value = node.value if isinstance(node, ast.Assign) else node.iter
                self.values.setdefault(ast.unparse(target), []).append(value)
        self.seen = set()

    def all(self):
        for node in self.nodes:
            if isinstance(node, ast.Call) and TAKES_A_NOTICE.fullmatch(ast.unparse(node.func)):
                for argument in node.args:
                    yield from self.reaching(argument)
            elif isinstance(node, ast.keyword) and node.arg == "notices":
                yield from self.reaching(node.value)
            elif isinstance(node, ast.FunctionDef) and "notices" in node.name:
                yield from self.reaching(node)

    def sentences_and_warnings(self):
        """Where errors and reports are not written, whatever looks like one of these is one."""
        holders = (node for node in self.nodes if not isinstance(node, ast.Expr | ast.JoinedStr | ast.BinOp))
        for node in (child for holder in holders for child in ast.iter_child_nodes(holder)):
            if re.fullmatch(rf"{WARNING}.*|[A-Z].*\.", text := (self.text(node) or "").strip()):
                yield text.removeprefix(WARNING)

    def reaching(self, node):
        if node in self.seen or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            return
        self.seen.add(node)
        if (text := self.text(node)) is not None:
            is_sentence = text.endswith((".", "?")) or (text[:1].isupper() and text.endswith(HOLE))
            yield from [text] if is_sentence else []
            return
        further = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            further += self.values.get(node.id, [])
        elif isinstance(node, ast.Call):
            name = ast.unparse(node.func).removeprefix("self.")
            further += [self.functions[name]] if name in self.functions else []
        for child in further:
            yield from self.reaching(child)

    def text(self, node):
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.JoinedStr(parts):
                return "".join(self.text(part) or HOLE for part in parts)
            case ast.FormattedValue(ast.Name(name)) if name.isupper() and name in self.values:
                return self.text(self.values[name][0])
            case ast.BinOp(left, ast.Add(), right) if self.text(left) or self.text(right):
                return (self.text(left) or HOLE) + (self.text(right) or HOLE)
        return None


def in_the_source():
    found = set()
    for path in SOURCE.rglob("*.py"):
        notices = Notices(path.read_text())
        found.update(notices.all())
        if path.relative_to(SOURCE).parts[0] in ("recorder", "storage", "importers"):
            found.update(notices.sentences_and_warnings())
    return {text for text in found if len(re.findall(r"[a-zA-Z]+", text)) >= 3}


def on_the_page():
    rows = re.findall(r"^\| (.*) \| (.*) \|$", (DOCS / "notices.md").read_text(), re.MULTILINE)
    return [notice for notice, remedy in rows if remedy != "Remedy"]


def describes(row, text):
    """Either may spell out what the other leaves open."""
    row = row.replace("...", HOLE)
    return any(
        re.fullmatch(".*".join(re.escape(part.strip()) for part in pattern.split(HOLE)), other)
        for pattern, other in ((row, text), (text, row))
    )


def test_the_page_and_the_source_agree():
    texts, rows = in_the_source(), on_the_page()
    unlisted = sorted(text for text in texts if not any(describes(row, text) for row in rows))
    stale = [row for row in rows if not any(describes(row, text) for text in texts)]
    assert (unlisted, stale) == ([], [])


def test_a_notice_is_found_however_it_gets_there():
    source = """
LOST = "Some were lost."
def caveats():
    "Not a notice."
    return [LOST]
def stop(recorder, n):
    recorder.notice(f"Only {n} were kept.")
    for sentence in caveats():
        recorder.notice(sentence)
    raise ValueError("Nor is this.")
"""
    assert set(Notices(source).all()) == {"Some were lost.", f"Only {HOLE} were kept."}
