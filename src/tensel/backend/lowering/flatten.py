"""Gives every buffer one dimension: `x[i, j]` of shape `(n, m)` becomes `x[i * m + j]`."""

from __future__ import annotations

from functools import cache
from typing import Any

from tensel import tir
from tensel.ir import summary
from tensel.ir.traversal import rewrite
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.expr import PrimExpr, Ramp
from tensel.tir.function import PrimFunc
from tensel.tir.op import product
from tensel.tir.stmt import Allocate, BufferStore


def flatten_buffers(function: PrimFunc) -> PrimFunc:
    """Flat shapes no longer define the `shape_vars`, so these are appended to the arguments."""

    @cache
    def flattened(buffer: Buffer) -> Buffer:
        size = product(tir.max(dim, 0) for dim in buffer.shape)
        if buffer.strides:
            size = buffer.offset_of(dim - 1 for dim in buffer.shape) + 1
        return buffer.replace(shape=[size], strides=())

    def visit(node: Any) -> Any:
        if isinstance(node, Allocate):
            return node.replace(buffer=flattened(node.buffer))
        if isinstance(node, BufferLoad):
            offset = _offset(node.buffer, node.indices)
            return BufferLoad(flattened(node.buffer), [offset], node.predicate, node.span)
        if isinstance(node, BufferStore):
            offset = _offset(node.buffer, node.indices)
            return node.replace(buffer=flattened(node.buffer), indices=[offset])
        return node

    arguments = [
        flattened(each) if isinstance(each, Buffer) else each for each in function.arguments
    ]
    body = rewrite(function.body, visit, having=summary.LOAD | summary.STORE | summary.BINDER)
    return function.replace(arguments=[*arguments, *function.shape_vars], body=body)


def _offset(buffer: Buffer, indices: tuple[PrimExpr, ...]) -> PrimExpr:
    """The flat index. Ramps among the indices combine into one, which keeps its stride visible."""
    ramps = [index for index in indices if isinstance(index, Ramp)]
    if not ramps or any(i.dtype != "int64" and not isinstance(i, Ramp) for i in indices):
        return buffer.offset_of(indices)
    base = buffer.offset_of(i.base if isinstance(i, Ramp) else i for i in indices)
    stride = buffer.offset_of(i.stride if isinstance(i, Ramp) else 0 for i in indices)
    return Ramp(base, stride, ramps[0].lanes)
