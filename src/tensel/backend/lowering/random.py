"""Lowers each random draw to a counter-based generator: a hash of the RNG key and its coordinates.

The coordinates are the draw's site in the kernel and its position in the loops. No state is shared
between iterations, so the numbers do not depend on the schedule or on the threads.
"""

from __future__ import annotations

from typing import Any

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import rewrite
from tensel.tir.draws import bound_draws
from tensel.tir.expr import PrimExpr


def lower_draws(body: tir.Stmt) -> tir.Stmt:
    if not bound_draws(body):
        return body
    key = tir.Var("key", "uint64")

    def visit(node: Any) -> Any:
        if not isinstance(node, tir.Call) or node.intrinsic != "rand_at":
            return node
        state: PrimExpr = key
        for coordinate in node.args:
            state = _mix_bits(state + (coordinate.astype("uint64") + 1) * 0x9E3779B97F4A7C15)
        # Use only as many bits as the dtype holds exactly, so that rounding never gives 1.
        precision = dtypes.float_info(node.dtype).nmant + 1
        wide = "float64" if precision > 24 else "float32"
        integer = (state >> (64 - precision)).astype("int64" if precision > 24 else "int32")
        return (integer.astype(wide) * 2.0**-precision).astype(node.dtype)

    return tir.LetStmt(key, _mix_bits(tir.Call("uint64", "tir.rand_key", [])), rewrite(body, visit))


def _mix_bits(x: PrimExpr) -> PrimExpr:
    """SplitMix64's finaliser: a bijection in which each output bit depends on every input bit."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        name = tir.Var("bits", "uint64")
        x = tir.Let(name, x, (name ^ (name >> shift)) * factor)
    return x
