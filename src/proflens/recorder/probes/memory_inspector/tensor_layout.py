"""Finds where torch keeps a tensor's data, shape and use counts, so that native code can read them in place.

The places come from tensors whose values are known. They are then tried on cases with known answers.
"""

from __future__ import annotations

from proflens.recorder import _native, interruptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORD = 8
_FURTHEST = 256  # bytes into a structure


is_understood = False


def learn(torch: Any) -> bool:
    """Whether the counts are understood, which savings need. Names need only the places."""
    global is_understood
    is_understood = False
    _native.set_tensor_layout(None)
    core = torch._C
    try:
        with (
            core.DisableTorchFunction(),
            core._DisableTorchDispatch(),
            core._DisableFuncTorch(),
            core._InferenceMode(False),  # where a view has no base
        ):
            places = _places(torch)
            for shared_references in (0, 1, -1):  # which differs by version
                _native.set_tensor_layout((*places, shared_references))
                if not _reads_right(torch):
                    break
                if shared_references < 0 or _counts_right(torch):
                    is_understood = shared_references >= 0
                    return is_understood
    except (AttributeError, LookupError, RuntimeError, TypeError) as error:
        interruptions.pass_on(error)
    _native.set_tensor_layout(None)
    return False


def _offset(start: int, value: int, first: int = 0) -> int:
    for offset in range(first, _FURTHEST, _WORD):
        if _native.read_word(start + offset) == value:
            return offset
    raise LookupError(value)


def _places(torch: Any) -> tuple[Any, ...]:
    """The fields of a TensorLayout, in native/inspector/values.h."""
    tensor = torch.empty(11, 13, device="cpu")
    view = tensor[1:]
    implementation, storage = tensor._cdata, torch._C._storage_address(tensor)
    storage_at, data_at = _offset(implementation, storage), _offset(storage, tensor.data_ptr())
    autograd_at = storage_at + _WORD
    metadata = _native.read_word(view._cdata + autograd_at)
    if _native.read_word(implementation + autograd_at) or not metadata:  # only the view needs any
        raise LookupError(metadata)
    return (
        torch.Tensor.__base__,
        torch.Tensor,
        _offset(id(tensor), implementation),
        storage_at,
        autograd_at,
        _offset(implementation, id(tensor)),
        _offset(implementation, 11),
        _offset(implementation, 11 * 13) + _WORD,  # the type follows the number of elements
        data_at,
        _offset(storage, tensor.data_ptr(), data_at + _WORD),
        _native.read_word(metadata),
        _offset(metadata, implementation),
    )


def _reads_right(torch: Any) -> bool:
    tensor = torch.empty(2, 3, 5, dtype=torch.int16, device="cpu")
    return _native.examine_tensors([tensor[1:]])[:3] == (tensor.data_ptr(), "int16", [1, 3, 5])


def _counts_right(torch: Any) -> bool:
    def make() -> Any:
        return torch.empty(4, device="cpu")

    pair, kept, viewed, detached = [make()], make(), [make()], [make()]
    pair.append(pair[0][1:])
    _other_users = viewed[0][1:], detached[0].detach()
    sole = [[make()], pair, [make()[1:]]]
    shared = [[kept], viewed, detached, [torch.frombuffer(bytearray(16), dtype=torch.uint8)]]
    return [_native.examine_tensors(case)[3] for case in sole + shared] == [True] * 3 + [False] * 4
