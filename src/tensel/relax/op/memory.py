"""`R.memory`: blocks of bytes, and tensors that lie in them or in other tensors."""

from __future__ import annotations

from typing import Any

from tensel.importing.facades import defined_names
from tensel.relax.expr import Call, Expr
from tensel.relax.op.program import allocation
from tensel.relax.op.shape_rules import as_shape


def alloc_storage(
    size: Any, virtual_device_index: Any, storage_scope: str | Expr, dtype: str | Expr
) -> Call:
    """A new block of zeros. `size` is a shape that counts its bytes."""
    operands = as_shape(size), virtual_device_index, storage_scope, allocation.as_dtype(dtype)
    return allocation.AllocStorage().call(*operands)


def alloc_tensor(
    storage: Expr, offset: Any, shape: Any, dtype: str | Expr, runtime_device_ind: Any = 0
) -> Call:
    """The tensor that starts `offset` bytes into `storage`."""
    operands = storage, offset, as_shape(shape), allocation.as_dtype(dtype), runtime_device_ind
    return allocation.TensorInStorage().call(*operands)


def kill_storage(storage: Expr) -> Call:
    """Says that `storage` is not used again."""
    return allocation.KillStorage().call(storage)


def kill_tensor(tensor: Expr) -> Call:
    """Says that `tensor` is not used again."""
    return allocation.KillTensor().call(tensor)


def view(
    data: Expr, shape: Any = None, dtype: str | Expr | None = None, relative_byte_offset: Any = None
) -> Call:
    """The bytes of `data` from an offset on, as a tensor of another shape or dtype."""
    return allocation.MemoryView().call(
        data,
        () if shape is None else as_shape(shape),
        () if dtype is None else allocation.as_dtype(dtype),
        () if relative_byte_offset is None else relative_byte_offset,
    )


def ensure_zero_offset(data: Expr) -> Call:
    """Returns `data`."""
    return allocation.EnsureZeroOffset().call(data)


__all__ = defined_names(globals())
