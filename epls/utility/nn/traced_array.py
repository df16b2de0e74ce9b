"""An array that runs NumPy code on a torch tensor, so that an exporter can trace that code."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

from epls.utility.runtime.errors import InputError


def _sort_indices(values: Tensor, axis: int = -1, kind: str | None = None) -> Tensor:
    """ONNX sorts with TopK, which is stable."""
    return values.topk(values.shape[axis], axis, largest=False).indices


def _reduce(function: Callable[..., Tensor], **options: Any) -> Callable[..., Tensor]:
    return lambda values, axis=None, keepdims=False: function(
        values, dim=axis, keepdim=keepdims, **options
    )


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "argsort": _sort_indices,
    "sort": lambda values, axis=-1: values.gather(axis, _sort_indices(values, axis)),
    "concatenate": lambda arrays, axis=0: torch.cat(list(arrays), axis),
    "stack": lambda arrays, axis=0: torch.stack(list(arrays), axis),
    "repeat": lambda values, count, axis: values.repeat_interleave(count, axis),
    "astype": lambda values, dtype: values.to(_get_torch_dtype(dtype)),
    "reshape": torch.Tensor.reshape,
    "copy": torch.clone,
    "clip": torch.clamp,
    "where": torch.where,
    "round": torch.round,
    "ones_like": torch.ones_like,
    "zeros_like": torch.zeros_like,
    "full_like": torch.full_like,
    "argmax": _reduce(torch.argmax),
    "argmin": _reduce(torch.argmin),
    "max": _reduce(torch.amax),
    "min": _reduce(torch.amin),
    "sum": _reduce(torch.sum),
    "mean": _reduce(torch.mean),
    "std": _reduce(torch.std, correction=0),
}
_UFUNC_NAMES = {"power": "pow", "equal": "eq", "invert": "bitwise_not"}
"""The torch name of each ufunc that is named differently."""


def _get_torch_dtype(dtype: Any) -> torch.dtype:
    """Every real dtype becomes float32."""
    return {"f": torch.float32, "b": torch.bool}.get(np.dtype(dtype).kind, torch.int64)


def _unwrap(value: Any) -> Any:
    match value:
        case TracedArray():
            return value.tensor
        case np.ndarray():
            return torch.tensor(value.copy(), dtype=_get_torch_dtype(value.dtype))
        case np.generic():
            return value.item()
        case list() | tuple():
            return type(value)(map(_unwrap, value))
    return value


def _call(name: str, function: Callable[..., Any] | None, *arguments: Any, **options: Any) -> Any:
    if function is None:
        raise InputError(f"The planner uses NumPy's {name}, which cannot be exported.")
    return TracedArray(function(*_unwrap(arguments), **options))


class TracedArray(NDArrayOperatorsMixin):
    """Implements the part of NumPy's interface that the planners and genetic operators use."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> TracedArray:
        return TracedArray(self.tensor[_unwrap(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        self.tensor[_unwrap(index)] = _unwrap(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *arguments, **options: _call(
            name, _FUNCTIONS.get(name), self, *arguments, **options
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _call(function.__name__, _FUNCTIONS.get(function.__name__), *arguments, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__)
        function = getattr(torch, name, None) if method == "__call__" else None
        tensors = [_unwrap(x if isinstance(x, TracedArray) else np.array(x)) for x in inputs]
        dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors))  # ONNX does not
        result = _call(name, function, *(tensor.to(dtype) for tensor in tensors))
        for output in options.get("out", ()):
            output[...] = result
        return result

    def __array__(self, *_: Any, **options: Any) -> Any:
        raise InputError("The planner reads values in Python, so its budget is not fixed.")

    __bool__ = __int__ = __float__ = __array__
