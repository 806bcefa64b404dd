"""Copies a graph of tensors onto other inputs, and optionally gives it int32 indices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensel.ir import dtype as dtypes
from tensel.ir.traversal import rewrite, substitute
from tensel.te.reduction import Reduce
from tensel.te.tensor import ComputeOp, ExternOp, Tensor, producers_first
from tensel.tir.analysis import loads
from tensel.tir.buffer import BufferLoad
from tensel.tir.expr import BinaryOp, Cast, IntImm, PrimExpr, Var
from tensel.tir.stmt import IterVar, Range


def rebuilt(
    outputs: Sequence[Tensor], replacements: Mapping[Any, Any], *, narrows: bool = False
) -> list[Tensor]:
    """Copies of `outputs` and their producers, with some tensors and variables replaced.

    With `narrows`, each dimension, axis and index that is arithmetic on int32 values becomes int32.
    """
    new = dict(replacements)

    def dimension(dim: PrimExpr) -> PrimExpr:
        return _narrowed(substitute(dim, new)) if narrows else substitute(dim, new)

    def formula(op: ComputeOp) -> ComputeOp:
        axes = []
        for axis in op.axis + op.reduce_axis:
            dom = Range.from_min_extent(dimension(axis.dom.min), dimension(axis.dom.extent))
            axes.append(IterVar(dom, Var(axis.var.name, dom.extent.dtype), axis.iter_type))
            new[axis.var] = axes[-1].var.astype(axis.dtype)
        spatial, reduced = tuple(axes[: len(op.axis)]), axes[len(op.axis) :]
        if isinstance(op.value, Reduce):
            source, init = substitute((op.value.source, op.value.init), new)
            value: PrimExpr = Reduce(op.value.combiner, reduced, source, init)
        else:
            value = substitute(op.value, new)
        return ComputeOp(spatial, rewrite(value, _narrow_load) if narrows else value, op.attrs)

    tensors = [tensor for tensor in producers_first(outputs) if tensor not in new]
    for tensor in tensors:
        new[tensor] = Tensor(map(dimension, tensor.shape), tensor.dtype, tensor.name)
    for tensor in tensors:
        new[tensor]._assign(checks=substitute(tensor.checks, new))
        if isinstance(tensor.op, ComputeOp):
            new[tensor]._assign(op=formula(tensor.op))
        elif isinstance(tensor.op, ExternOp) and tensor is tensor.op.outputs[0]:
            results = [new[each] for each in tensor.op.outputs]
            op = ExternOp.of(results, substitute(tensor.op.body, new))
            for result in results:
                result._assign(op=op)
    return [new[tensor] for tensor in outputs]


def _narrow_load(node: Any) -> Any:
    if not isinstance(node, BufferLoad):
        return node
    return node.replace(indices=[_narrowed(index) for index in node.indices])


def _narrowed(index: PrimExpr) -> PrimExpr:
    """`index` as int32 if all its terms are, and otherwise unchanged.

    This cannot overflow, as compilation widens such arithmetic again.
    """
    low, high = dtypes.integer_range("int32")
    match index:
        case IntImm() if low <= index.value <= high:
            return index.astype("int32")
        case Cast(value=PrimExpr(dtype="int32") as value) if not loads(value):
            return value
        case BinaryOp(a, b) if index.dtype == "int64":
            a, b = _narrowed(a), _narrowed(b)
            return type(index)(a, b) if a.dtype == b.dtype == "int32" else index
    return index
