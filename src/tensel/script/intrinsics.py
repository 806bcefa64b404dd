"""The functions of `T` that build scalar expressions, beyond those of `tensel.tir`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir.dtype import is_float
from tensel.tir.expr import Shuffle, as_expr
from tensel.tir.expr_printer import INTRINSICS, ITER_TYPES


def _let(expr: Any, where: Mapping[tir.Var, Any]) -> tir.PrimExpr:
    for var, value in reversed(list(where.items())):
        expr = tir.Let(var, value, expr)
    return as_expr(expr)


def _shuffle(vectors: Sequence[tir.PrimExpr], indices: Sequence[int]) -> tir.PrimExpr:
    if len(vectors) != 1:
        raise ModelError(f"T.Shuffle takes one vector, not {len(vectors)}")
    return Shuffle(vectors[0], indices)


def _iter_var(var: tir.Var | str, dom: Any, iter_type: str | int) -> tir.IterVar:
    kinds: dict[Any, int] = {name: kind for kind, name in ITER_TYPES.items()}
    return tir.IterVar(dom, var, int(kinds.get(iter_type, iter_type)))


def _float(x: Any) -> tir.PrimExpr:
    expr = as_expr(x)
    return expr if is_float(expr.dtype) else expr.astype("float32")


# Functions that `T` offers as they are, without converting operands or dropping a `dtype` keyword.
TYPED: dict[str, Callable[..., Any]] = {
    "cast": lambda value, dtype: tir.Cast.of(dtype, value),
    "call_intrin": lambda dtype, name, *args: tir.Call(dtype, name, args),
    "infinity": lambda dtype: tir.const(math.inf, dtype),
    "var": lambda dtype, name="": tir.Var(name, dtype),
    "Let": _let,
    "Shuffle": _shuffle,
    "iter_var": _iter_var,
    "tvm_storage_sync": lambda scope: INTRINSICS["barrier"](),
    "ramp": tir.Ramp,
    "broadcast": tir.Broadcast,
}

# Functions whose result has a dtype that follows from their operands.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **INTRINSICS,
    "abs": tir.abs,
    "power": tir.pow,
    "nearbyint": tir.round,
    "div": tir.truncdiv,
    "fmod": tir.truncmod,
    "indexdiv": tir.floordiv,
    "indexmod": tir.floormod,
    "likely": as_expr,
    "exp2": lambda x: tir.pow(2, _float(x)),
    "exp10": lambda x: tir.pow(10, _float(x)),
    "log2": lambda x: tir.log(x) / math.log(2),
    "log10": lambda x: tir.log(x) / math.log(10),
    "isinf": lambda x: tir.abs(_float(x)) == math.inf,
    "isfinite": lambda x: tir.abs(_float(x)) < math.inf,
}
