"""The path at which programs written for TVM find `build`, and the binding of parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensel.error import ArgumentError
from tensel.importing.lazy import lazy_exports
from tensel.relay.analysis.variables import bind
from tensel.relay.expr import Constant, Expr, Var
from tensel.relay.function import Function
from tensel.relay.ty import TensorType
from tensel.tir.expr import IntImm


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func` with constants in place of the parameters of these names. Other names are ignored."""
    values: dict[Var, Expr] = {}
    names = [param.name_hint for param in func.params]
    for param in (param for param in func.params if param.name_hint in params):
        name, value, wanted = param.name_hint, params[param.name_hint], param.type_annotation
        if names.count(name) > 1:
            raise ArgumentError(f"cannot bind {name!r}: several parameters have that name")
        constant = values[param] = value if isinstance(value, Constant) else Constant(value)
        given = TensorType(constant.array.shape, constant.array.dtype.name)
        if wanted is not None and not _fits(given, wanted):
            raise ArgumentError(f"the parameter {name!r} has type {wanted}, not {given}")
    bound = bind(func, values)
    assert isinstance(bound, Function)
    return bound


def _fits(given: TensorType, wanted: object) -> bool:
    if not isinstance(wanted, TensorType) or len(wanted.shape) != len(given.shape):
        return False
    pairs = zip(given.concrete_shape, wanted.shape, strict=True)
    return wanted.dtype == given.dtype and all(
        size == dim.value for size, dim in pairs if isinstance(dim, IntImm)
    )


__getattr__ = lazy_exports(__name__)
