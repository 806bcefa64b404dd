"""What a converter works with: its node, and the facts about the values it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensel import tir
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.onnx.shape_arithmetic import elements, fold, tensor_of
from tensel.ir import dtype as dtypes
from tensel.ir.span import Span
from tensel.relax import BlockBuilder, Call, Constant, Expr, TensorStructInfo, Tuple
from tensel.relax.expr import static_shape
from tensel.relax.op.base import require
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims, as_dims, dims_of

# Takes a node's inputs by position, None for one left out, and its attributes by name. So a
# parameter serves both where an opset turned an attribute into an input. The keyword `node`, if it
# has that, gets the `Node`. It returns the output, or a list of several.
Converter = Callable[..., Expr | Sequence[Expr]]

# What is an attribute in some opsets and an input in others.
Integers = Expr | Sequence[int]


class Node:
    """One node while it is converted. `rules` takes the conditions that its meaning rests on."""

    def __init__(self, builder: BlockBuilder, name: str, opset: int, outputs: int) -> None:
        self.opset, self.outputs = opset, outputs
        self.rules = ShapeRules()
        self._builder, self._span = builder, Span(name)
        self._emitted: dict[Expr, Expr] = {}

    def emit(self, expr: Expr) -> Expr:
        """`expr` with struct info: worked out if it is shape arithmetic, and otherwise bound."""
        if isinstance(expr, Tuple):
            return Tuple(map(self.emit, expr.fields))
        if isinstance(expr, Call) and expr.struct_info_ is None:
            if expr not in self._emitted:
                call = expr.replace(args=list(map(self.emit, expr.args)), span=self._span)
                folded = fold(call, self.rules)
                self.emit_requirements()
                self._emitted[expr] = self._builder.emit(call) if folded is None else folded
            return self._emitted[expr]
        return expr

    def emit_requirements(self) -> None:
        for requirement in self.rules.pending:
            self._builder.emit(require(requirement).replace(span=self._span))
        self.rules.pending.clear()

    def known_tensor(self, values: Iterable[tir.PrimExpr], shape: Iterable[int]) -> Expr:
        """An int64 tensor of dimensions."""
        return tensor_of(values, shape, "int64", self._span)


def shape_of(tensor: Expr) -> Dims:
    dims = dims_of(tensor.struct_info)
    assert dims is not None
    return dims


def dtype_of(tensor: Expr) -> str:
    assert isinstance(tensor.struct_info, TensorStructInfo)
    return tensor.struct_info.dtype


def scalar(value: Any, like: Expr) -> Constant:
    """A number in the dtype of a tensor."""
    dtype = dtype_of(like)
    if not dtypes.is_float(dtype) and value % 1:
        raise UnsupportedError(f"the factor {value} on {dtype}")
    with np.errstate(over="ignore"):
        return Constant(np.array(value).astype(dtypes.to_numpy(dtype)))


def known(tensor: Expr, what: str) -> list[tir.PrimExpr]:
    """The elements of a tensor that decides a shape. They may be symbolic."""
    if (values := elements(tensor)) is None:
        raise UnsupportedError(f"{what} computed from a tensor's data")
    return list(values.flat)


def single(tensor: Expr, what: str) -> tir.PrimExpr:
    """Like `known`, for a tensor of one element."""
    if len(values := known(tensor, what)) != 1:
        raise ModelError(f"expected a single value for {what}, not {len(values)}")
    return values[0]


def dims(values: Integers, what: str) -> Dims:
    """Integers that may be symbolic."""
    if not isinstance(values, Expr):
        return as_dims(values)
    if not dtypes.is_integer(dtype_of(values)):
        raise ModelError(f"expected integers for {what}, not {dtype_of(values)}")
    return ShapeRules().simplify(value.astype("int64") for value in known(values, what))


def integers(values: Integers, what: str) -> tuple[int, ...]:
    """Integers that decide the program's structure, and so cannot be symbolic."""
    if (fixed := static_shape(dims(values, what))) is None:
        raise UnsupportedError(f"{what} computed from a symbolic dimension")
    return fixed
