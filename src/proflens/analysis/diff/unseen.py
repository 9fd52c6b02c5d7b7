"""Code that no sample fell on has no row. It is still there, so it was neither added nor removed."""

import re

from proflens.analysis.merge import merged_functions, merged_lines
from proflens.analysis.time.stacks import is_sampled
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables

_DEFINITION = re.compile(
    r"^[ \t]*(?:async +)?def +(\w+)", re.MULTILINE
)  # a text with filled gaps may not parse


def all_lines(run: Tables) -> dict[Role, list[Line]]:
    """As `merged_lines`. A sampled run also gets an empty row for each other line of its files."""
    lines = merged_lines(run)
    if not is_sampled(run):
        return lines
    texts = {source.file: source.text for source in run.sources}
    functions = merged_functions(run)
    for role, rows in lines.items():
        seen = {(row.file, row.line) for row in rows}
        owners = {  # in source order, so the innermost function wins
            (function.file, number): function
            for function in functions.get(role, ())
            for number in range(function.first_line, function.last_line + 1)
        }
        for file in {row.file for row in rows}:
            for number, text in enumerate(texts.get(file, "").split("\n"), 1):
                if (file, number) not in seen and text.strip()[:1] not in ("", "#"):
                    owner = owners.get((file, number))
                    name, first = (owner.name, owner.first_line) if owner else ("<module>", 1)
                    rows.append(
                        Line(
                            process=rows[0].process,
                            file=file,
                            line=number,
                            function=name,
                            function_line=first,
                            source=text,
                            hits=None,
                        )
                    )
        rows.sort(key=lambda row: (row.file, row.line))
    return lines


def defined_functions(run: Tables) -> set[str]:
    """Their plain names."""
    return {name for source in run.sources for name in _DEFINITION.findall(source.text)}
