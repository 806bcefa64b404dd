"""Widens every index and dimension of a loop function to int64, so that none overflows.

With an int32 `i` before, and an int64 `i` after:

    y[i * 4] = i * i      ->      y[i * int64(4)] = int32(i) * int32(i)
"""

from __future__ import annotations

from typing import Any

from tensel.ir import dtype as dtypes
from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.traversal import map_children, walk
from tensel.tir.analysis import walk_statements
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.expr import (
    BinaryOp,
    Call,
    Cast,
    Comparison,
    IntImm,
    Let,
    Logical,
    Not,
    PrimExpr,
    Ramp,
    Var,
)
from tensel.tir.function import PrimFunc
from tensel.tir.rewriting import replace_if_changed
from tensel.tir.stmt import BlockRealize, BufferStore, For, IfThenElse, IterVar, Range


def _has_data(expr: PrimExpr) -> bool:
    nodes = walk(expr, having=summary.LOAD | summary.BINDER)
    return any(isinstance(node, BufferLoad | Let) for node in nodes)


def widen_indices(function: PrimFunc) -> PrimFunc:
    """The same function with int64 loop variables, axes, dimensions, indices and guards.

    Where a widened variable is used as data it is cast back, so that the data wraps as before.
    """
    if "_is_widened" in vars(function) or not function._summary & summary.NARROW_INTEGER:
        return function
    counters = list(function.shape_vars)
    for node in walk_statements(function.body):
        if isinstance(node, For | IterVar):
            counters.append(node.loop_var if isinstance(node, For) else node.var)
    wide = {var: var.replace(dtype="int64") for var in counters if var.dtype != "int64"}
    widened = set(wide.values())
    done: dict[int, Node] = {}

    def is_index_arithmetic(expr: PrimExpr) -> bool:
        """Whether `expr` is integer arithmetic that no data enters."""
        if isinstance(expr, BinaryOp):
            return is_index_arithmetic(expr.a) and is_index_arithmetic(expr.b)
        if isinstance(expr, Cast):
            return expr.value in widened
        return isinstance(expr, IntImm) and expr.dtype == "int32"

    def widen_index(expr: PrimExpr) -> PrimExpr:
        match expr:
            case Ramp():
                return Ramp(widen_index(expr.base), widen_index(expr.stride), expr.lanes)
            case Cast(dtype="int64" | "int32", value=value) if value in widened:
                return value
            case Cast(dtype="int64", value=PrimExpr(dtype="int32") as value):
                return widen_index(value)
            case BinaryOp(a, b) if expr.dtype in ("int32", "int64") and not _has_data(expr):
                parts = widen_index(a), widen_index(b)
                return expr if parts[0] is a and parts[1] is b else type(expr)(*parts)
        return expr.astype(dtypes.with_element(expr.dtype, "int64"))

    def with_indices(node: Node, *fields: str) -> Node:
        """`node` with these fields widened. Each holds an index, or a tuple of them."""
        changes: dict[str, Any] = {}
        for name in fields:
            old = getattr(node, name)
            changes[name] = (
                tuple(map(widen_index, old)) if isinstance(old, tuple) else widen_index(old)
            )
        return replace_if_changed(node, **changes)

    def widen_guard(condition: PrimExpr) -> Any:
        if isinstance(condition, Logical | Not):
            return map_children(condition, widen_guard)
        if isinstance(condition, Comparison) and all(
            map(is_index_arithmetic, (condition.a, condition.b))
        ):
            return with_indices(condition, "a", "b")
        return condition

    def rebuild(node: Any) -> Node:
        match node:
            case Var():
                return Cast(node.dtype, wide[node]) if node in wide else node
            case Cast(dtype="int64", value=Var() as var) if var in wide:
                return wide[var]
            case For() if node.loop_var in wide:
                bounds = {
                    name: widen_index(visit(getattr(node, name))) for name in ("min", "extent")
                }
                return node.replace(loop_var=wide[node.loop_var], body=visit(node.body), **bounds)
            case IterVar():
                return node.replace(var=wide.get(node.var, node.var), dom=visit(node.dom))
        node = map_children(node, visit)
        match node:
            case Buffer():
                return with_indices(node, "shape", "strides")
            case BufferLoad() | BufferStore():
                return with_indices(node, "indices")
            case Range():
                return with_indices(node, "min", "extent")
            case BlockRealize():
                guarded = replace_if_changed(node, predicate=widen_guard(node.predicate))
                return with_indices(guarded, "iter_values")
            case IfThenElse():
                return replace_if_changed(node, condition=widen_guard(node.condition))
            case Call(intrinsic="if_then_else", args=(condition, *values)):
                return replace_if_changed(node, args=(widen_guard(condition), *values))
        rebuilt: Node = node
        return rebuilt

    def visit(node: Any) -> Any:
        if not node._summary & summary.NARROW_INTEGER:
            return node
        if id(node) not in done:
            done[id(node)] = rebuild(node)
        return done[id(node)]

    result = map_children(function, visit)
    result._assign(_is_widened=True)  # Several stages of the compiler ask for this form.
    return result
