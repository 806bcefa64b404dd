"""Operators that make tensors, or move their elements."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.frontend.nn.tensor import IntExpr, Tensor, as_tensor, emit_tensor, unwrap, wrap_nested
from tensel.relax import op

__all__ = [
    "arange",
    "broadcast_to",
    "chunk",
    "concat",
    "empty",
    "full",
    "ones",
    "pad",
    "permute",
    "permute_dims",
    "repeat",
    "reshape",
    "split",
    "squeeze",
    "take",
    "triu",
    "unsqueeze",
    "zeros",
]


def zeros(shape: Sequence[IntExpr], dtype: str = "float32", name: str = "zeros") -> Tensor:
    return emit_tensor(op.zeros(shape, dtype), name)


def ones(shape: Sequence[IntExpr], dtype: str = "float32", name: str = "ones") -> Tensor:
    return emit_tensor(op.ones(shape, dtype), name)


def empty(shape: Sequence[IntExpr], dtype: str = "float32", name: str = "empty") -> Tensor:
    """A tensor to overwrite. It holds zeros, so that no result depends on old memory."""
    return zeros(shape, dtype, name)


def full(
    shape: Sequence[IntExpr], fill_value: Tensor | float, dtype: str = "float32", name: str = "full"
) -> Tensor:
    return emit_tensor(op.full(shape, as_tensor(fill_value, dtype)._expr, dtype), name)


def arange(
    start: IntExpr,
    end: IntExpr | None = None,
    step: IntExpr = 1,
    dtype: str | None = "float32",
    name: str = "arange",
) -> Tensor:
    return emit_tensor(op.arange(start, end, step, dtype), name)


def broadcast_to(x: Tensor, shape: Sequence[IntExpr], name: str = "broadcast_to") -> Tensor:
    return emit_tensor(op.broadcast_to(x._expr, shape), name)


def reshape(x: Tensor, shape: Sequence[IntExpr], name: str = "reshape") -> Tensor:
    """In `shape`, -1 takes what remains, and 0 keeps the size of that axis."""
    return emit_tensor(op.reshape(x._expr, shape), name)


def permute_dims(x: Tensor, axes: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """Reorders the axes, or without `axes` reverses them."""
    # As in TVM, the transpose of "linear_1_weight" is named "matmul_1_weight".
    source = getattr(x._expr, "name_hint", "")
    default = source.replace("linear", "matmul") if "linear" in source else "permute_dims"
    return permute(x, axes, name or default)


def permute(x: Tensor, axes: Sequence[int] | None, name: str = "permute") -> Tensor:
    return emit_tensor(op.permute_dims(x._expr, axes), name)


def squeeze(x: Tensor, axis: int | Sequence[int] | None = -1, name: str = "squeeze") -> Tensor:
    return emit_tensor(op.squeeze(x._expr, axis), name)


def unsqueeze(x: Tensor, dim: int, name: str = "unsqueeze") -> Tensor:
    return emit_tensor(op.expand_dims(x._expr, dim), name)


def repeat(x: Tensor, repeats: int, axis: int | None = None, name: str = "repeat") -> Tensor:
    """Repeats each element, as `numpy.repeat` does."""
    return emit_tensor(op.repeat(x._expr, repeats, axis), name)


def concat(x: Sequence[Tensor], dim: int, name: str = "concat") -> Tensor:
    return emit_tensor(op.concat(unwrap(x), dim), name)


def split(
    ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0, name: str = "split"
) -> tuple[Tensor, ...]:
    """Splits into so many parts, or at these indices."""
    parts = wrap_nested(op.split(ary._expr, indices_or_sections, axis), name)
    return parts if isinstance(parts, tuple) else (parts,)


def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> tuple[Tensor, ...]:
    return split(x, chunks, dim, name)


def take(x: Tensor, indices: Tensor, axis: int | None = None, name: str = "take") -> Tensor:
    return emit_tensor(op.take(x._expr, indices._expr, axis), name)


def triu(x: Tensor, diagonal: int = 0, name: str = "triu") -> Tensor:
    return emit_tensor(op.triu(x._expr, diagonal), name)


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0.0, name: str = "pad"
) -> Tensor:
    """`pad` lists the amounts before and after axis 0, then axis 1, and so on."""
    return emit_tensor(op.nn.pad(x._expr, pad, mode, value), name)
