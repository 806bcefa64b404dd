"""`Site`, the call site of one ATen operator, through which its converter emits code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._prims_common import number_type

from tensel import tir
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.node import Node, dtype_of, shape_of
from tensel.frontend.building.program import Program
from tensel.frontend.torch.casts import converted, is_short_float
from tensel.frontend.torch.symbols import Symbols
from tensel.ir import dtype as dtypes
from tensel.relax import Constant, Expr, Var, op
from tensel.relax.expr import static_shape
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relax.op.terms import Term, typed_term
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr

# Takes the `Site`, then the operator's arguments, and returns the result or a list of results. The
# `converters` package describes the convention.
Converter = Callable[..., Any]

# A Python number in the graph. A float that was read from a tensor is a tensor of rank 0 instead.
Number = bool | int | float | PrimExpr
Operand = Expr | Number
Size = int | PrimExpr


def dtype_name(dtype: torch.dtype) -> str:
    """Tensel's name for a dtype of PyTorch."""
    name = str(dtype).removeprefix("torch.")
    try:
        return dtypes.canonical(name)
    except ModelError:
        raise UnsupportedError(f"the dtype {name}") from None


def number_dtype(number: Any) -> str:
    """The dtype that holds a Python number, which may be symbolic."""
    return {bool: "bool", int: "int64"}.get(number_type(number), "float64")


class Site(Node):
    """The `Node` of one FX call, `source`.

    `expected` is the result as PyTorch traced it: fake tensors, which have shapes and dtypes but no
    data.
    """

    def __init__(self, program: Program, source: torch.fx.Node, symbols: Symbols) -> None:
        super().__init__(program, source.name, source, 0, 1)
        self.source, self.symbols, self.expected = source, symbols, source.meta.get("val")

    @property
    def _first(self) -> Any:
        if not isinstance(self.expected, list | tuple):
            return self.expected
        return next(each for each in self.expected if each is not None)

    @property
    def dtype(self) -> str:
        """The dtype of the result, or of the first if there are several. It may be a number.

        For a complex result, it is the dtype of the parts.
        """
        if isinstance(self._first, torch.Tensor):
            return dtype_name(self._first.dtype.to_real())
        return number_dtype(self._first)

    @property
    def working(self) -> str:
        """The dtype to compute in: that of the result, but float32 for floats of 16 or 8 bits."""
        return "float32" if is_short_float(self.dtype) else self.dtype

    @property
    def stated_shape(self) -> Dims | None:
        """The traced shape of the first result, or None if it has an unbound symbol."""
        dims = [self.symbols.translate(size) for size in self._first.shape]
        known = [dim for dim in dims if dim is not None]
        return self.rules.simplify(known) if len(known) == len(dims) else None

    def traced(self, position: int) -> Any:
        """An argument as PyTorch traced it."""
        return torch.fx.node.map_arg(self.source.args[position], lambda each: each.meta["val"])

    def operand(self, value: Operand | Term, dtype: str | None = None) -> Expr:
        """A tensor or a number as a tensor, by default in the dtype of the result."""
        dtype = dtype or self.dtype
        if isinstance(value, Term):
            self.emit_requirements()
            is_bound = isinstance(value.expr, Var | Constant)
            value = value.expr if is_bound else self.builder.emit(value.expr)
        if isinstance(value, Expr):
            return self.emit(converted(self, self.emit(value), dtype))
        if dtypes.is_narrow(dtype):
            return self.operand(self.operand(value, "float32"), dtype)
        if isinstance(value, PrimExpr):
            return self.emit(op.from_scalars([value.astype(dtype)], [], dtype))
        if isinstance(value, complex):
            raise UnsupportedError("a complex number")
        with np.errstate(all="ignore"):
            return Constant(np.array(value).astype(dtypes.to_numpy(dtype)))

    def wide(self, value: Operand) -> Expr:
        """An operand in the `working` dtype.

        A scalar is not first rounded to the result's dtype.
        """
        is_whole = isinstance(value, Expr) and bool(shape_of(self.emit(value)))
        return self.operand(self.operand(value) if is_whole else value, self.working)

    def term(self, value: Operand | Term, dtype: str | None = None) -> Term:
        """An operand that takes Python's arithmetic, by default in the `working` dtype."""
        return typed_term(self.operand(value, dtype or self.working))

    def axis(self, x: Expr, dim: int) -> int:
        """An axis as a non-negative number. As in PyTorch, a scalar accepts the axes 0 and -1."""
        return normalize_axis(dim, max(len(shape_of(x)), 1))

    def axes(self, x: Expr, dims: int | Sequence[int] | None) -> list[int]:
        """The axes to reduce. None or an empty list means all axes, and a scalar has none."""
        rank, given = len(shape_of(x)), [dims] if isinstance(dims, int) else dims
        return [self.axis(x, dim) for dim in given] if given and rank else list(range(rank))

    def fixed(self, values: Sequence[Size], what: str) -> tuple[int, ...]:
        """Integers that graph operators take only as constants. Symbolic ones are refused."""
        if (numbers := static_shape(self.rules.simplify(values))) is None:
            raise UnsupportedError(f"{what} that depend on symbolic sizes")
        return numbers

    def number(self, x: Expr) -> Operand:
        """A tensor's only element, as a scalar expression, or for floats as a float64 tensor."""
        if dtypes.is_float(dtype := dtypes.widened(dtype_of(x))):
            return self.operand(op.reshape(x, []), "float64")
        return self.single(x, "a number").astype("bool" if dtype == "bool" else "int64")

    def truth(self, value: Operand) -> PrimExpr:
        """A number, or the only element of a tensor, as a condition."""
        if isinstance(value, Expr):
            value = self.single(self.operand(value, "bool"), "a condition")
        held = value if isinstance(value, PrimExpr) else tir.const(bool(value), "bool")
        return self.rules.analyzer.simplify(held.astype("bool"))
