"""The definitions behind `R.builtin`, `R.memory` and `R.vm`: memory that a program manages itself.

Tensel's own passes never make these. The evaluator runs them, on the host's memory, so the
operands that choose a device or a scope have no effect.
"""

from __future__ import annotations

from typing import Any, ClassVar

from tensel import arith
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import StructInfo
from tensel.relax.expr import Call, DataTypeImm, Expr, Var
from tensel.relax.op.definition import Definition
from tensel.relax.signature import describe
from tensel.relax.struct_info import (
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    has_void_struct_info,
)
from tensel.tir.op import product


def as_dtype(dtype: str | Expr) -> Expr:
    return dtype if isinstance(dtype, Expr) else DataTypeImm(dtype)


def _dtype_in(operand: Expr, builder: Any) -> str:
    """The dtype that an operand stands for, or "" if only a call can tell."""
    if not isinstance(operand.struct_info, ObjectStructInfo):
        raise ModelError(f"the dtype must be an R.dtype, not {describe(operand.struct_info)}")
    value = builder.lookup_binding(operand) if isinstance(operand, Var) else operand
    return value.value if isinstance(value, DataTypeImm) else ""


def _tensor_of(shape: Expr, dtype: str) -> TensorStructInfo:
    if not isinstance(info := shape.struct_info, ShapeStructInfo):
        raise ModelError(f"the shape must be an R.shape, not {describe(info)}")
    return TensorStructInfo(info.values, dtype, ndim=info.ndim if info.values is None else -1)


def _check_count(call: Call, *counts: int) -> None:
    if len(call.args) not in counts:
        raise ModelError(f"takes {counts[-1]} operands, not {len(call.args)}")


class Allocation(Definition):
    """Each call gives other memory, even if its operands are the same."""


class AllocTensor(Allocation, name="builtin.alloc_tensor"):
    """Operands: the shape, the dtype, the device's index and the scope."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        _check_count(call, 3, 4)
        return _tensor_of(call.args[0], _dtype_in(call.args[1], builder))


class AllocStorage(Allocation, name="memory.alloc_storage"):
    """Operands: the size in bytes as a shape, the device's index, the scope and a dtype."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        _check_count(call, 4)
        return ObjectStructInfo()


class VMAllocStorage(AllocStorage, name="vm.alloc_storage"):
    """Operands: a shape, the device's index, the dtype of that many elements, and the scope."""


class TensorInStorage(Definition, name="memory.alloc_tensor"):
    """Operands: the storage, an offset in bytes, the shape, the dtype and the device's index."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        _check_count(call, 4, 5)
        return _tensor_of(call.args[2], _dtype_in(call.args[3], builder))


class VMTensorInStorage(TensorInStorage, name="vm.alloc_tensor"):
    pass


class KillStorage(Definition, name="memory.kill_storage"):
    """Says that a value is not used again. Its memory is freed when the function returns."""

    pure: ClassVar[bool] = False

    def infer(self, call: Call, builder: Any) -> StructInfo:
        _check_count(call, 1)
        return TupleStructInfo([])


class KillTensor(KillStorage, name="memory.kill_tensor"):
    pass


class KillObject(KillStorage, name="vm.kill_object"):
    pass


class EnsureZeroOffset(Definition, name="memory.ensure_zero_offset"):
    """The identity, since a tensor here has an address and no offset from it."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        _check_count(call, 1)
        return call.args[0].struct_info


class MemoryView(Definition, name="memory.view"):
    """Operands: the tensor, a shape, a dtype and an offset in bytes. An empty tuple is "as is"."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        _check_count(call, 4)
        data, shape, dtype, offset = call.args
        if not isinstance(whole := data.struct_info, TensorStructInfo):
            raise ModelError(f"takes a tensor, not {describe(whole)}")
        element = whole.dtype if has_void_struct_info(dtype) else _dtype_in(dtype, builder)
        is_reshaped = not has_void_struct_info(shape)
        view = _tensor_of(shape, element) if is_reshaped else whole.replace(dtype=element)
        match offset.struct_info:
            case TupleStructInfo(fields=()):
                start: Any = 0
            case PrimStructInfo(dtype="int64", value=value):
                start = value
            case info:
                raise ModelError(f"the offset must be an int64, not {describe(info)}")
        is_retyped = not has_void_struct_info(dtype)
        if start is not None and _must_overrun(whole, view, start, is_reshaped, is_retyped):
            raise ModelError(f"{describe(view)} at offset {start} exceeds {describe(whole)}")
        return view.replace(vdevice=whole.vdevice)


def _must_overrun(
    whole: TensorStructInfo, view: TensorStructInfo, start: Any, is_reshaped: bool, is_retyped: bool
) -> bool:
    """Whether a view is sure to end after the tensor does. A call checks all other cases."""
    if is_retyped and not (whole.dtype and view.dtype):
        return False
    # An unknown dtype or shape that both share cancels out, so any size will do in its place.
    sizes = []
    for info in whole, view:
        dims = info.get_shape()
        if dims is None and (is_reshaped or is_retyped):
            return False
        sizes.append(product(dims or ()) * (dtypes.itemsize(info.dtype) if info.dtype else 1))
    if not whole.dtype and is_reshaped:
        start = 0  # The offset is in bytes, and the sizes are in elements.
    return arith.Analyzer().can_prove(sizes[1] + start > sizes[0])
