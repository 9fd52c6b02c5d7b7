"""Which block of memory a value uses, found without running any code of the program's."""

from __future__ import annotations

import sys

from proflens.recorder import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TENSOR, ARRAY, PAYLOAD = "tensor", "array", "payload"

_WITH_PAYLOAD = (bytes, bytearray, str, list, dict, set)


def loaded(module: str, name: str) -> Any:
    """An attribute of a module that the program has imported, or None."""
    found = sys.modules.get(module)
    return vars(found).get(name) if type(found) is type(sys) else None


def is_data_frame(value: object) -> bool:
    names = (("pandas", "DataFrame"), ("pandas", "Series"), ("pandas", "Index"), ("pyarrow", "Table"))
    return issubclass(type(value), tuple(filter(None, (loaded(*name) for name in names))))


class Arrays:
    """Lives for one look. Inside `with`, tensors ignore their subclasses' overrides and any torch mode."""

    def __init__(self) -> None:
        self.tensor = loaded("torch", "Tensor")
        self.torch: Any = sys.modules.get("torch._C") if self.tensor else None
        self.array = loaded("numpy", "ndarray")
        self._has_arrow = "pyarrow.lib" in sys.modules
        self._kinds: dict[int, str | None] = {}
        self._plain: Any = None

    def __enter__(self) -> Arrays:
        if self.torch:
            self._plain = self.torch.DisableTorchFunction()
            self._plain.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._plain:
            self._plain.__exit__(None, None, None)

    def kind(self, value: object) -> str | None:
        key = id(type(value))
        if key not in self._kinds:
            self._kinds[key] = self._kind_of(type(value))
        return self._kinds[key]

    def _kind_of(self, kind: Any) -> str | None:
        if self.tensor and issubclass(kind, self.tensor):
            # A subclass with its own dispatch has no storage, or runs its code to answer.
            return TENSOR if kind.__torch_dispatch__ is self.tensor.__torch_dispatch__ else None
        if self.array and issubclass(kind, self.array):
            return ARRAY
        return PAYLOAD if issubclass(kind, _WITH_PAYLOAD) else None

    def blocks_of(self, value: Any) -> list[int] | tuple[int, ...]:
        if self.kind(value):
            return (self.address(value),)
        return _native.arrow_blocks(value) if self._has_arrow else ()

    def address(self, value: Any) -> int:
        """Of the whole block, also for a view; 0 if there is none."""
        kind = self.kind(value)
        if kind is TENSOR:
            return self._tensor_address(value)
        if kind is ARRAY:
            owner = self.bases(value)[-1]
            lender = self.base(owner)
            if lender is not None and self.kind(lender):
                return self.address(lender)
            return int(self._plainly(owner, "__array_interface__")["data"][0])
        return _native.payload_address(value) if kind else 0

    def _tensor_address(self, tensor: Any) -> int:
        try:
            if not self.torch._has_storage(tensor):
                return 0
            if hasattr(self.torch, "_data_address"):  # unlike data_ptr(), it never copies a lazy clone
                return int(self.torch._data_address(tensor))
            base = self.torch._TensorBase
            return int(base.data_ptr(tensor) - base.storage_offset(tensor) * base.element_size(tensor))
        except RuntimeError:
            return 0

    def _plainly(self, value: Any, attribute: str) -> Any:
        owner = self.tensor if self.kind(value) is TENSOR else self.array
        return getattr(owner, attribute).__get__(value)

    def base(self, value: Any) -> Any:
        return self._plainly(value, "_base" if self.kind(value) is TENSOR else "base")

    def bases(self, value: Any) -> list[Any]:
        """A tensor or array, and then each that it is a view of."""
        chain = [value]
        while self.kind(base := self.base(chain[-1])) is self.kind(value):
            chain.append(base)
        return chain

    def layout(self, value: Any) -> tuple[int, str, tuple[int, ...]]:
        """The bytes that it covers, its dtype and its shape; nothing for a plain Python object."""
        if self.kind(value) not in (TENSOR, ARRAY):
            return 0, "", ()
        try:
            dtype, shape = self._plainly(value, "dtype"), tuple(self._plainly(value, "shape"))
        except RuntimeError:  # a nested tensor has no shape
            return 0, "", ()
        if self.kind(value) is TENSOR:
            size = self.tensor.numel(value) * self.tensor.element_size(value)  # torch 2.0 has no `nbytes`
            return size, str(dtype).removeprefix("torch."), shape
        return self._plainly(value, "nbytes"), dtype.type.__name__.rstrip("_"), shape

    def node_of(self, tensor: Any) -> Any:
        try:
            return self._plainly(tensor, "grad_fn")
        except RuntimeError:  # a view whose base has been changed in a way that autograd forbids
            return None

    def gradient_of(self, tensor: Any) -> Any:
        return self._plainly(tensor, "grad") if self._plainly(tensor, "is_leaf") else None
