"""Converters of Python's arithmetic on sizes and on numbers read from tensors, and of assertions.

An integer or a bool is a scalar expression. A float read from a tensor is a tensor of rank 0.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch

from tensel import tir
from tensel.error import UnsupportedError
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import as_template
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


def _arithmetic(on_sizes: Callable[..., Any], on_tensors: Callable[..., Expr]) -> Converter:
    """The converter that applies `on_tensors` if any operand is a tensor, else `on_sizes`."""

    def convert(site: Site, *args: Operand) -> Operand:
        is_float = any(map(_is_float, args)) or isinstance(site.expected, torch.SymFloat)
        is_whole = isinstance(site.expected, torch.SymInt)
        if any(isinstance(each, Expr) for each in args):
            result = site.emit(on_tensors(*(site.operand(each, "float64") for each in args)))
            return site.number(site.operand(result, "int64") if is_whole else result)
        is_logic = all(getattr(each, "dtype", type(each).__name__) == "bool" for each in args)
        dtype = "bool" if is_logic and isinstance(site.expected, torch.SymBool) else "int64"
        dtype = "float64" if is_float else dtype
        value = on_sizes(*(_expression(each, dtype) for each in args))
        return site.rules.analyzer.simplify(value.astype("int64") if is_whole else value)

    return convert


def _is_float(number: Operand) -> bool:
    return isinstance(number, float) or getattr(number, "dtype", "") == "float64"


def _expression(number: Any, dtype: str) -> PrimExpr:
    return number.astype(dtype) if isinstance(number, PrimExpr) else tir.const(number, dtype)


def _choice(site: Site, test: Operand, then: Operand, otherwise: Operand) -> Operand:
    if (dtype := site.dtype) == "float64":
        options = map(site.operand, (then, otherwise))
        return site.emit(op.where(site.operand(test, "bool"), *options))
    return tir.Select.of(site.truth(test), _expression(then, dtype), _expression(otherwise, dtype))


def _round(site: Site, x: Operand, digits: int | None = None) -> Any:
    if digits:
        raise UnsupportedError("a symbolic number rounded to some digits")
    return _arithmetic(tir.round, op.round)(site, x)


def _check(site: Site, condition: Operand, message: str) -> None:
    site.rules.require(site.truth(condition), as_template(message))


def _in_range(site: Site, size: Size, *, min: int | None, max: int | None) -> None:
    for limit, holds, word in (min, operator.ge, "least"), (max, operator.le, "most"):
        if limit is not None and abs(limit) < 2**62:
            (value,) = as_dims([size])
            site.rules.require(holds(value, limit), f"{{}} must be at {word} {limit}", value)


def _getitem(site: Site, values: Sequence[Any], index: int) -> Any:
    """One of the several results of a call. A converter may omit results that nothing reads."""
    if index >= len(values) or values[index] is None:
        if not site.source.users:
            return None
        raise UnsupportedError(f"result {index} of {site.source.args[0].target}")
    return values[index]


def _layout_query(site: Site, x: Expr, dim: int | None = None) -> PrimExpr:
    """A stride or the offset of a tensor, as PyTorch traced it.

    Tensel's own tensors are always contiguous, so their layout is not the one the program means.
    """
    if (value := site.symbols.translate(site.expected)) is None:
        raise UnsupportedError("a stride or an offset that the inputs' shapes do not tell")
    return value


_ARITHMETIC: dict[str, tuple[Callable[..., Any], Callable[..., Expr]]] = {
    "abs": (tir.abs, op.abs),
    "add": (operator.add, op.add),
    "and_": (operator.and_, op.logical_and),
    "ceil": (tir.ceil, op.ceil),
    "eq": (operator.eq, op.equal),
    "floor": (tir.floor, op.floor),
    "floordiv": (operator.floordiv, op.floor_divide),
    "ge": (operator.ge, op.greater_equal),
    "gt": (operator.gt, op.greater),
    "le": (operator.le, op.less_equal),
    "lshift": (operator.lshift, op.left_shift),
    "lt": (operator.lt, op.less),
    "mod": (operator.mod, op.floor_mod),
    # For a stride, PyTorch may write one call with three or more factors.
    "mul": (lambda *factors: reduce(operator.mul, factors), op.multiply),
    "ne": (operator.ne, op.not_equal),
    "neg": (operator.neg, op.negative),
    "or_": (operator.or_, op.logical_or),
    "pos": (lambda x: x, lambda x: x),
    "pow": (tir.pow, op.power),
    "rshift": (operator.rshift, op.right_shift),
    "sub": (operator.sub, op.subtract),
    "sym_float": (lambda x: x, lambda x: x),
    "sym_int": (tir.trunc, op.trunc),
    "sym_max": (tir.max, op.maximum),
    "sym_min": (tir.min, op.minimum),
    "sym_not": (operator.invert, op.logical_not),
    "_sym_sqrt": (tir.sqrt, op.sqrt),
    "truediv": (operator.truediv, op.divide),
    "trunc": (tir.trunc, op.trunc),
}

CONVERTERS: dict[str, Converter] = {
    **{f"operator.{name}": _arithmetic(*forms) for name, forms in _ARITHMETIC.items()},
    "operator.getitem": _getitem,
    "operator.round": _round,
    "operator.sym_ite": _choice,
    "operator.sym_sum": lambda site, *sizes: site.rules.running_sums(
        as_dims(sizes[0] if isinstance(sizes[0], list | tuple) else sizes)
    )[-1],
    "_assert_async": lambda site, x, message="an assertion failed": _check(site, x, message),
    "_assert_scalar": _check,
    "_assert_tensor_metadata": lambda site, *facts: None,
    "_local_scalar_dense": lambda site, x: site.number(x),
    "sym_constrain_range": _in_range,
    "sym_constrain_range_for_size": lambda site, size, *, min, max: _in_range(
        site, size, min=min or 0, max=max
    ),
    "sym_numel": lambda site, x: site.rules.simplify([product(shape_of(x))])[0],
    "sym_size.int": lambda site, x, dim: shape_of(x)[dim],
    "sym_storage_offset": _layout_query,
    "sym_stride.int": _layout_query,
}
