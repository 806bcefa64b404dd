"""Matches a call's arguments to its callee's parameters, and describes struct info in errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir.expr import StructInfo
from tensel.relax import lattice
from tensel.relax.struct_info import (
    FuncStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    dims_of,
)
from tensel.tir.notation import format_shape


def match_arguments(params: Sequence[StructInfo], args: Sequence[StructInfo]) -> dict[Any, Any]:
    """The value that the arguments give to each symbol and shape variable of `params`.

    A symbol takes its value from the first dimension that is just that symbol. Raises
    `ModelError` for a static mismatch. One that depends on symbols is left to run time.
    """
    if len(params) != len(args):
        raise ModelError(f"the function takes {len(params)} arguments, not {len(args)}")
    known: dict[Any, Any] = {}
    for param, arg in zip(params, args, strict=True):
        for slot, value in lattice.paired_slots(param, arg):
            if isinstance(slot, tir.Cast):
                slot = slot.value
            if isinstance(slot, tir.Var):
                known.setdefault(slot, value)
        if isinstance(param, TensorStructInfo) and isinstance(arg, TensorStructInfo):
            is_variable = param.shape is not None and param.shape._is_variable
            if is_variable and arg.shape is not None:
                known.setdefault(param.shape, arg.shape)
    for position, (param, arg) in enumerate(zip(params, args, strict=True)):
        expected = lattice.erase(param, lambda var: known.get(var, var))
        if lattice.struct_info_base_check(expected, arg) < lattice.BaseCheckResult.FAIL_L2:
            raise ModelError(
                f"argument {position} must be {describe(expected)}, not {describe(arg)}"
            )
    return known


def describe(info: StructInfo) -> str:
    """Struct info in words, such as "a float32 tensor of shape (n, 4)"."""
    match info:
        case TensorStructInfo() | ShapeStructInfo():
            is_tensor = isinstance(info, TensorStructInfo)
            noun = f"{info.dtype} tensor".strip() if isinstance(info, TensorStructInfo) else "shape"
            if (dims := dims_of(info)) is not None:
                noun += f"{' of shape' if is_tensor else ''} {format_shape(dims)}"
            elif info.ndim >= 0:
                noun += f" of rank {info.ndim}"
        case PrimStructInfo():
            noun = f"{info.dtype} scalar"
        case TupleStructInfo():
            noun = f"tuple of {len(info.fields)} ({', '.join(map(describe, info.fields))})"
        case FuncStructInfo():
            noun = "function" if info.purity else "impure function"
        case _:
            noun = "object"
    return f"{'an' if noun[0] in 'io' else 'a'} {noun}"
