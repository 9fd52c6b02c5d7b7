"""A module's submodules and parameters, without its own methods for them, which a program may override."""

from __future__ import annotations

from typing import Any


def modules(root: Any) -> list[Any]:
    """It and all below it, each once, in the order of `Module.modules`."""
    found, waiting = {}, [root]
    while waiting:
        if (module := waiting.pop()) is not None and id(module) not in found:
            found[id(module)] = module
            waiting += reversed(_registry(module, "_modules"))
    return list(found.values())


def own_parameters(module: Any) -> list[Any]:
    return [tensor for tensor in _registry(module, "_parameters") if tensor is not None]


def parameters(root: Any) -> list[Any]:
    """A shared one comes once."""
    return list({id(p): p for module in modules(root) for p in own_parameters(module)}.values())


def _registry(module: Any, name: str) -> list[Any]:
    holder = vars(module).get("_actual_script_module", module)  # where a traced module keeps everything
    registry = vars(holder).get(name)
    return [] if registry is None else [value for _, value in registry.items()]
