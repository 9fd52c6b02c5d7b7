"""A `del` for polars frames. No hook sees their blocks, so this rests on the survey at the resident peak."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.memory.resident import histories_of
from proflens.analysis.source import scopes
from proflens.analysis.source.liveness import Liveness
from proflens.analysis.source.reflection import Reflection
from proflens.model.evidence import Saving
from proflens.model.tables import Tables

_LEAST_SHARE = 0.02  # of the peak


def frame_savings(tables: Tables) -> Iterator[Saving]:
    by_function: dict[tuple[int, str, str, int, int], dict[str, int]] = defaultdict(dict)
    for row in tables.holdings:
        history = histories_of(tables).get(row.process)
        if row.variable and history and row.own_bytes >= _LEAST_SHARE * history.peak().bytes:
            v = row.variable
            by_function[row.process, v.file, v.function, v.function_line, v.line][v.name] = row.own_bytes
    if not by_function or any(source.omitted for source in tables.sources):
        return
    texts = {source.file: source.text for source in tables.sources}
    modules = {file: module for file, text in texts.items() if (module := scopes.parse(text))}
    reflection = Reflection(modules.values())
    for (process, file, function, first_line, line), sizes in by_function.items():
        scope = scopes.find_scope(modules[file], function, first_line) if file in modules else None
        if not scope:
            continue
        liveness, options = Liveness(scope, texts[file].split("\n"), reflection), []
        for gap in (gap for gap in liveness.gaps if gap.follows & sizes.keys()):
            dead = (name for name in sorted(sizes) if liveness.is_dead(gap, name))
            if names := tuple(name for name in dead if liveness.has_released(gap, name, line, settled=False)):
                options.append(
                    Saving(
                        process=process,
                        device="cpu",
                        file=file,
                        line=gap.line,
                        side=gap.side,
                        variables=names,
                        deletable=all(liveness.can_delete(gap, name) for name in names),
                        bytes=sum(sizes[name] for name in names),
                        is_proven=False,
                    )
                )
        yield from sorted(options, key=lambda saving: (-saving.bytes, saving.side != "after", saving.line))[
            :1
        ]
