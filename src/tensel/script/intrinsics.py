"""The functions of `T` that build scalar expressions, beyond those of `tensel.tir`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.tir import derived_functions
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


# Functions that `T` offers as they are, without converting operands or dropping a `dtype` keyword.
TYPED: dict[str, Callable[..., Any]] = {
    "cast": lambda value, dtype: tir.Cast.of(dtype, value),
    "call_intrin": lambda dtype, name, *args: tir.Call(dtype, name, args),
    "var": lambda dtype, name="": tir.Var(name, dtype),
    "Let": _let,
    "Shuffle": _shuffle,
    "iter_var": _iter_var,
    "tvm_storage_sync": lambda scope: INTRINSICS["barrier"](),
    "ramp": tir.Ramp,
    "broadcast": tir.Broadcast,
}

_DERIVED = "div exp2 exp10 fmod indexdiv indexmod isfinite isinf likely log2 log10 nearbyint power"

# Functions whose result has a dtype that follows from their operands.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **INTRINSICS,
    "abs": tir.abs,
    **{name: getattr(derived_functions, name) for name in _DERIVED.split()},
}
