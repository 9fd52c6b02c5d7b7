"""What each torch module costs, forward and backward."""

from collections.abc import Iterator

from proflens.analysis.torch.modules import (
    ModuleNode,
    all_nodes,
    module_trees,
)
from proflens.model.figures import total
from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record, record
from proflens.views.torch.module_tree import runs_by_role, trees_of
from proflens.wording import labels

NO_MODULES = (
    "No torch module was called. Record modules with `proflens run script.py`, or with "
    "`proflens.profile_model(model, batch)`."
)
_IMPORTED = "An imported file has no times for modules. Record them with `proflens run script.py`."


def leads(tables: Tables) -> bool:
    """Whether the modules are what this profile was asked for."""
    return any(run.averaged_passes for run in tables.module_runs) or any(m.selected for m in tables.modules)


def records(tables: Tables) -> list[Record]:
    """Figures include children unless named `self`. Times are the host's."""
    return [_record(node) for node in all_nodes(module_trees(tables))]


def _record(node: ModuleNode) -> Record:
    shown = record(node.module, "forward_outlier_ns", "backward_outlier_ns")
    fields = {("class" if name == "class_name" else name): value for name, value in shown.items()}
    for name in ("input_shapes", "output_shapes"):
        fields[name] = fields[name] and [list(shape) for shape in fields[name]]
    return {"role": node.role, **fields}


def outside_records(tables: Tables) -> list[Record]:
    """The `backward_ns` and `saved_bytes` of no module, such as a functional loss.

    - `passes`: the calls of models and the `backward_passes`. Modules were timed in `timed_passes` of them.
    """
    return [
        {
            "role": role,
            "backward_passes": sum(run.backward_passes for run in runs),
            "backward_ns": total(run.outside_backward_ns for run in runs),
            "passes": total(run.passes for run in runs),
            "timed_passes": total(run.timed_passes for run in runs),
            "saved_bytes": max((run.outside_saved_bytes or 0 for run in runs), default=0) or None,
        }
        for role, runs in runs_by_role(tables).items()
    ]


def parts(tables: Tables) -> Iterator[Part]:
    if not any(run.averaged_passes for run in tables.module_runs):
        yield from overview.opening(tables)
    yield from body(tables)
    yield from overview.notices(tables)


def body(tables: Tables) -> Iterator[Part]:
    if not tables.modules:
        yield Heading("Modules")
        yield Paragraph(NO_MODULES if all(p.origin == "recording" for p in tables.processes) else _IMPORTED)
    for tree in trees_of(tables):
        yield Heading("Modules", tree.detail())
        yield tree.table()
        yield from tree.footer()


def summary_parts(tables: Tables) -> Iterator[Part]:
    for tree in trees_of(tables):
        if tree.role == "main":
            yield Heading("Slowest modules", labels.joined("without their children", tree.detail()))
            yield tree.slowest()
