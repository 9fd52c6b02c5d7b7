"""Makes ranges vanish from what torch.compile traces, so that they break no graph.

Nothing recompiles, also with `fullgraph=True`, provided that start() and stop() are on the same side of the
boundary. TorchScript and `torch.export` leave a module's ranges out.
"""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from typing import Any

from proflens.annotations import wrappers
from proflens.annotations.marks import mark
from proflens.base import notices
from proflens.recorder import interruptions
from proflens.recorder._native import Range


class _Idle:
    """What compiled code holds in place of a Range, and hands to eager code at a graph break."""

    def start(self, *exception: object) -> None:
        pass

    stop = __enter__ = __exit__ = start

    def __call__(self, obj: object) -> object:
        return obj


_IDLE = _Idle()


def idle(*args: Any, **kwargs: Any) -> _Idle:
    return _IDLE


def _null_context(*args: Any, **kwargs: Any) -> nullcontext[None]:
    return nullcontext()


def register() -> None:
    """Runs at the end of the program's own import of dynamo, which it must never break."""
    try:
        from torch._dynamo.decorators import substitute_in_graph

        for function in (mark, wrappers.open_scope):
            substitute_in_graph(function, skip_signature_check=True)(lambda *args, **kwargs: None)
        stand_in = idle if _dispatch_instances() else _null_context
        substitute_in_graph(Range, skip_signature_check=True, is_embedded_type=True)(stand_in)
    except Exception as error:
        interruptions.pass_on(error)
        warnings.warn(f"proflens: {notices.RANGE_BREAKS_GRAPHS(error=error)}", stacklevel=1)


def _dispatch_instances() -> bool:
    """Covers start(), stop() and ranges made outside the compiled code. Only private names offer that."""
    try:
        from torch._dynamo.guards import GuardBuilder
        from torch._dynamo.variables import ConstantVariable
        from torch._dynamo.variables.builder import VariableBuilder
        from torch._dynamo.variables.ctx_manager import NullContextVariable

        tables = [VariableBuilder._type_dispatch_impl(with_numpy) for with_numpy in (True, False)]
    except (ImportError, AttributeError, TypeError):
        return False

    class RangeVariable(NullContextVariable):  # type: ignore[misc]
        def module_name(self) -> str:
            return __name__

        def fn_name(self) -> str:
            return "idle"

        def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
            return args[0] if args else kwargs["obj"]

        def call_method(self, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
            if name in ("start", "stop", "__enter__", "__exit__"):
                return ConstantVariable.create(None)
            return super().call_method(tx, name, args, kwargs)

    def build(builder: Any, value: object) -> RangeVariable:
        builder.install_guards(GuardBuilder.TYPE_MATCH)  # not the name: other names need no recompilation
        return RangeVariable(source=builder.source)

    for table in tables:
        table[Range] = table[_Idle] = build
    return True
