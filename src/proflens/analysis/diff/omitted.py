"""A line that one profile left out may be costly in the other. It was there, so it is not new."""

import dataclasses
from collections.abc import Sequence

from msgspec import structs

from proflens.analysis.source.trimming import GAP, shapes
from proflens.model.rows import Source
from proflens.model.tables import Tables


def with_known_lines(runs: Sequence[Tables]) -> list[Tables]:
    """Each run gets the text of its omitted lines from any run that kept a line of the same shape."""
    if not any(source.omitted for run in runs for source in run.sources):
        return list(runs)
    texts = {source.text for run in runs for source in run.sources}
    pairs = (pair for text in sorted(texts) for pair in zip(shapes(text), text.split("\n"), strict=True))
    known = {shape: line for shape, line in pairs if shape and line.strip() != GAP}
    return [_filled(run, known) for run in runs]


def _filled(run: Tables, known: dict[int, str]) -> Tables:
    found = {(s.file, number): known.get(shape) for s in run.sources for number, shape in s.omitted}

    def filled(source: Source) -> Source:
        lines = enumerate(source.text.split("\n"), 1)
        return Source(source.file, "\n".join(found.get((source.file, n), line) or "" for n, line in lines))

    lines = [line for line in run.lines if line.source != GAP]
    # Those that stay unknown are cheap in every run, and cannot be told apart.
    lines += [
        structs.replace(line, source=text)
        for line in run.lines
        if line.source == GAP and (text := found.get((line.file, line.line)))
    ]
    return dataclasses.replace(run, sources=tuple(map(filled, run.sources)), lines=tuple(lines))
