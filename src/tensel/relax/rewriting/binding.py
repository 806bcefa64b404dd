"""`Function.bind_params` and `Function.bind_symbolic_vars`: replace variables by values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensel import tir
from tensel.error import ArgumentError, ModelError
from tensel.relax.analysis.symbols import defined_symbolic_vars
from tensel.relax.expr import Expr, Function, PrimValue, Tuple, const, to_expr
from tensel.relax.expr_functor import Substitution
from tensel.relax.signature import match_arguments
from tensel.relax.struct_info import PrimStructInfo, ShapeExpr, ShapeStructInfo, TupleStructInfo
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.tir.expr import ExprLike, as_expr


def bind_params(function: Function, binding_map: Mapping[Any, Any]) -> Function:
    """Replaces parameters by values, and with them any symbolic dimensions that those fix."""
    given = _resolve(binding_map, function.params, "parameter")
    values = {param: _as_value(value, param.struct_info) for param, value in given.items()}
    bound = list(values)
    try:
        symbols = match_arguments(
            [param.struct_info for param in bound], [values[param].struct_info for param in bound]
        )
    except ModelError as error:
        names = ", ".join(param.name_hint for param in bound)
        raise ArgumentError(f"the values for ({names}) do not fit: {error}") from None
    rest = function.replace(params=[param for param in function.params if param not in values])
    if (inputs := function.attrs.get("num_input")) is not None:
        rest = rest.with_attr("num_input", sum(p not in values for p in function.params[:inputs]))
    return _substituted(rest, symbols | values)


def bind_symbolic_vars(function: Function, binding_map: Mapping[Any, ExprLike]) -> Function:
    """Replaces symbolic dimensions, given by name or as variables, by values."""
    given = _resolve(binding_map, defined_symbolic_vars(function), "symbol")
    values = {var: as_expr(value, var.dtype).astype(var.dtype) for var, value in given.items()}
    return _substituted(function, values)


def _substituted(function: Function, values: Mapping[Any, Any]) -> Function:
    result = Substitution(values).visit_expr(function)
    assert isinstance(result, Function)
    return result


def _resolve(binding_map: Mapping[Any, Any], known: Sequence[Any], kind: str) -> dict[Any, Any]:
    """`binding_map` with each name among its keys replaced by that variable of `known`."""
    candidates: dict[Any, list[Any]] = {var: [var] for var in known}
    for var in known:
        candidates.setdefault(var.name_hint, []).append(var)
    resolved = {}
    for key, value in binding_map.items():
        name, found = getattr(key, "name_hint", key), candidates.get(key, [])
        if not found:
            names = ", ".join(repr(var.name_hint) for var in known) or "none"
            raise ArgumentError(f"the function has no {kind} {name!r}; it has {names}")
        if len(found) > 1:
            raise ArgumentError(f"more than one {kind} is named {name!r}: give the variable")
        if found[0] in resolved:
            raise ArgumentError(f"the {kind} {name!r} is given two values")
        resolved[found[0]] = value
    return resolved


def _as_value(value: Any, info: object) -> Expr:
    """A Python value as an expression, for a parameter whose struct info is `info`."""
    if isinstance(value, Expr):
        return value
    if isinstance(info, PrimStructInfo) and isinstance(value, int | float | np.number):
        return PrimValue(tir.const(value, info.dtype))
    if isinstance(value, np.ndarray | np.generic | CudaTensor):
        return const(value, value.dtype.name)
    if isinstance(info, ShapeStructInfo):
        return ShapeExpr(value)
    if isinstance(value, tuple | list):
        fields = dict(enumerate(info.fields if isinstance(info, TupleStructInfo) else ()))
        return Tuple(_as_value(item, fields.get(index)) for index, item in enumerate(value))
    return to_expr(value)
