"""`R.vm`: the forms that TVM lowers `R.memory` and `call_tir` to."""

from __future__ import annotations

from typing import Any

from tensel.importing.facades import defined_names
from tensel.relax.expr import Call, Expr
from tensel.relax.op.program import allocation
from tensel.relax.op.program.calls import as_argument_tuple
from tensel.relax.op.program.external import CallTIRDyn, as_callee
from tensel.relax.op.shape_rules import as_shape


def alloc_storage(
    shape: Any,
    runtime_device_index: Any,
    dtype: str | Expr = "uint8",
    storage_scope: str | Expr = "global",
) -> Call:
    """A new block of zeros, as large as a tensor of this shape and dtype."""
    operands = as_shape(shape), runtime_device_index, allocation.as_dtype(dtype), storage_scope
    return allocation.VMAllocStorage().call(*operands)


def alloc_tensor(
    storage: Expr, offset: Any, shape: Any, dtype: str | Expr, runtime_device_ind: Any = 0
) -> Call:
    """The tensor that starts `offset` bytes into `storage`."""
    operands = storage, offset, as_shape(shape), allocation.as_dtype(dtype), runtime_device_ind
    return allocation.VMTensorInStorage().call(*operands)


def kill_object(obj: Expr) -> Call:
    """Says that `obj` is not used again."""
    return allocation.KillObject().call(obj)


def call_tir_dyn(func: str | Expr, args: Any) -> Call:
    """Calls a loop function on `args`. The last is a shape, whose items are passed one by one."""
    return CallTIRDyn().call(as_callee(func), as_argument_tuple(args))


__all__ = defined_names(globals())
