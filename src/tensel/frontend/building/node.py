"""`Node`, through which a converter emits operators and reads sizes; and small tensor queries."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensel import relax, tir
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.program import MOST_GUARDED, Program
from tensel.frontend.building.shape_arithmetic import MOST_ELEMENTS, elements, fold, tensor_of
from tensel.ir import dtype as dtypes
from tensel.ir.span import Span
from tensel.ir.structural import exact_key
from tensel.relax import Call, Constant, Expr, TensorStructInfo, Tuple, TupleGetItem, op
from tensel.relax.expr import static_shape
from tensel.relax.long_dims import emit_with_short_dims
from tensel.relax.op.definition import known_dims, operator_of
from tensel.relax.op.movement.manipulate import Concat
from tensel.relax.op.movement.views import View
from tensel.relax.op.program.calls import require
from tensel.relax.op.program.host import ScalarsOf
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims, as_dims, dims_of
from tensel.tir.analysis import variables
from tensel.tir.expr import ExprLike, PrimExpr, is_constant

# An ONNX converter takes a node's inputs by position, with None for an omitted one, and its
# attributes by name. One parameter thus serves where an opset turned an attribute into an input. A
# parameter named `node` receives the `Node`. The result is the output, or a list of outputs.
Converter = Callable[..., Any]

# A list of integers that is an attribute in some opsets and an input tensor in others.
Integers = Expr | Sequence[int]

# How many concatenations and views `Node.known` looks through to find the constants in a shape.
_DEEPEST_CONCAT = 8


class _Rules(ShapeRules):
    def label(self, dim: PrimExpr) -> str:
        """Leaves symbols that were read from tensors out of messages: users do not know them."""
        return "" if is_from_data(dim) else super().label(dim)


class Node:
    """One node of the source model, while it is being converted.

    `rules` collects the conditions that the node needs of its sizes, which `emit_requirements`
    turns into run-time checks. `outputs` is the number of outputs that the node has. `place`
    identifies the node across imports of the same model, and differs between two calls of one
    function.
    """

    def __init__(
        self, program: Program, name: str, place: Hashable, opset: int, outputs: int
    ) -> None:
        self.program, self.builder, self.span = program, program.builder, Span(name)
        self.place, self.opset, self.outputs = place, opset, outputs
        self.rules: ShapeRules = _Rules()
        self._decision_count = 0

    def emit(self, expr: Expr) -> Expr:
        """Binds `expr` and its nested calls, and returns a value whose shape and dtype are known.

        Arithmetic on small known tensors is evaluated instead of bound.
        """
        if isinstance(expr, Tuple):
            return Tuple(map(self.emit, expr.fields))
        if isinstance(expr, TupleGetItem):
            source = self.emit(expr.tuple_value)
            if isinstance(source, Tuple):
                return source.fields[expr.index]
            return self.with_shape(self.builder.emit(TupleGetItem(source, expr.index)))
        if isinstance(expr, Call) and expr.struct_info_ is None:
            if (done := self.program.seen.get(expr)) is None:
                call = expr.replace(args=list(map(self.emit, expr.args)), span=self.span)
                done = fold(call, self.rules)
                self.emit_requirements()
                if done is None:
                    bound = emit_with_short_dims(self.builder, call, self.program.seen)
                    done = self.with_shape(bound)
                self.program.seen[expr] = done
            return done
        return expr

    def with_shape(self, value: Expr) -> Expr:
        """Gives a tensor of unknown shape a new symbolic dimension for each axis."""
        info = value.struct_info
        if not isinstance(info, TensorStructInfo) or dims_of(info) is not None:
            return value
        if info.ndim < 0:
            raise UnsupportedError("a result whose rank depends on sizes")
        sizes = [self.symbol("size") for _ in range(info.ndim)]
        return self.builder.match_cast(value, info.replace(shape=sizes))

    def with_plain_shape(self, tensor: Expr) -> Expr:
        """Replaces each dimension that is a formula of integers read from tensors by a symbol."""
        if not any(map(is_from_data, shape := shape_of(tensor))):
            return tensor
        plain = [self.size(dim) if is_from_data(dim) else dim for dim in shape]
        return self.builder.match_cast(tensor, TensorStructInfo(plain, dtype_of(tensor)))

    def symbol(self, hint: str) -> tir.SizeVar:
        """A new symbolic dimension, whose name starts with `hint`."""
        return tir.SizeVar(self.builder.get_unique_name(hint), "int64")

    def size(self, dim: PrimExpr) -> PrimExpr:
        """A symbolic dimension that equals `dim`, which must not be negative.

        Structurally equal expressions get the same symbol.
        """
        if (key := ("size", exact_key(dim))) not in self.program.seen:
            self.emit_requirements()
            self.program.seen[key] = symbol = self.symbol("size")
            shape = relax.ShapeExpr([dim], self.span)
            self.builder.match_cast(shape, relax.ShapeStructInfo([symbol]))
        shared: PrimExpr = self.program.seen[key]
        return shared

    def sizes(self, dims: Iterable[PrimExpr]) -> Dims:
        """Checks that integers are valid dimensions. Those read from tensors become symbols."""
        simple = self.rules.simplify(dims)
        for dim in simple:
            self.rules.require_size(dim)
        return tuple(self.size(dim) if is_from_data(dim) else dim for dim in simple)

    def emit_requirements(self) -> None:
        """Emits a run-time check for each condition that `rules` could not prove."""
        for requirement in self.rules.pending:
            self.builder.emit(require(requirement).replace(span=self.span))
        self.rules.pending.clear()

    @contextmanager
    def scope(
        self, params: Iterable[relax.Var] = (), start: Iterable[relax.Binding] = ()
    ) -> Iterator[list[relax.Binding]]:
        """Like `Program.scope`, but keeps each pending check in the scope where it was stated."""
        self.emit_requirements()
        with self.program.scope(params, start) as bindings:
            try:
                yield bindings
            finally:
                self.emit_requirements()

    @contextmanager
    def at(self, *step: Hashable) -> Iterator[None]:
        """Extends `place` while a part of the node, such as one path of a branch, is imported.

        `specialize` keys its decisions by the place and by how often it has been called there, so
        every import of that part must make the same calls in the same order.
        """
        outer = self.place, self._decision_count
        self.place, self._decision_count = (self.place, *step), 0
        try:
            yield
        finally:
            self.place, self._decision_count = outer

    def known_tensor(self, values: Iterable[PrimExpr], shape: Iterable[int]) -> Expr:
        """An int64 tensor whose elements are the given symbolic integers."""
        return tensor_of(values, shape, "int64", self.span)

    def known(self, tensor: Expr, what: str) -> list[PrimExpr]:
        """The elements of a small tensor, as scalar expressions. `what` names it in errors.

        Integers that are not known at import become symbols, which are read at run time. Floats
        cannot become symbols, so callers first ask `shape_arithmetic.elements` whether they are
        known.
        """
        tensor = self.emit(tensor)
        if (values := elements(tensor)) is not None:
            return list(values.flat)
        if dtypes.is_float(dtype_of(tensor)):
            raise ModelError(f"expected integers for {what}, not {dtype_of(tensor)}")
        shape = self.specialize(shape_of(tensor), f"the length of {what}")
        if math.prod(shape) > MOST_ELEMENTS:
            raise UnsupportedError(f"{what} of more than {MOST_ELEMENTS} values")
        if static_shape(shape_of(tensor)) is None:
            tensor = self.emit(op.reshape(tensor, relax.ShapeExpr(shape)))
        return self._read(tensor, _DEEPEST_CONCAT)

    def _read(self, tensor: Expr, depth: int) -> list[PrimExpr]:
        """Reads a tensor into symbols, but keeps the constants that were concatenated into it."""
        source = self.builder.lookup_binding(tensor) or tensor
        if (values := elements(source)) is not None:
            return list(values.flat)
        operator = operator_of(source)
        if depth and isinstance(source, Call):
            operand = source.args[0]
            if isinstance(operator, View) and _element_count(operand) == _element_count(tensor):
                return self._read(operand, depth - 1)
            is_concat = isinstance(operator, Concat) and len(shape_of(tensor)) == 1
            if (
                is_concat
                and isinstance(operand, Tuple)
                and None not in map(_element_count, operand.fields)
            ):
                return [value for part in operand.fields for value in self._read(part, depth - 1)]
        if (key := ("read", tensor)) not in self.program.seen:
            names = (
                self.builder.get_unique_name("value") for _ in range(_element_count(tensor) or 0)
            )
            self.program.seen[key] = symbols = [tir.Var(name, "int64") for name in names]
            info = relax.TupleStructInfo(relax.PrimStructInfo(value=each) for each in symbols)
            wide = self.emit(cast(tensor, "int64"))
            self.builder.match_cast(ScalarsOf().call(wide).replace(span=self.span), info)
        return list(self.program.seen[key])

    def single(self, tensor: Expr, what: str) -> PrimExpr:
        """Like `known`, for a tensor of one element."""
        if _element_count(tensor := self.emit(tensor)) is None:
            tensor = op.reshape(tensor, [])
        if len(values := self.known(tensor, what)) != 1:
            raise ModelError(f"expected a single value for {what}, not {len(values)}")
        return values[0]

    def dims(self, values: Integers, what: str, count: int | None = None) -> Dims:
        """A list or a small tensor of integers, as int64 expressions that may be symbolic.

        If `count` is given, there must be that many.
        """
        if isinstance(values, Expr):
            if not dtypes.is_integer(dtype := dtype_of(tensor := self.emit(values))):
                raise ModelError(f"expected integers for {what}, not {dtype}")
            dims = ShapeRules().simplify(each.astype("int64") for each in self.known(tensor, what))
        else:
            dims = as_dims(values)
        if count is not None and len(dims) != count:
            raise ModelError(f"the number of values in {what} must be {count}, not {len(dims)}")
        return dims

    def integers(self, values: Integers, what: str) -> tuple[int, ...]:
        """Like `dims`, but gives Python integers, by `specialize` if they are not constants."""
        return self.specialize(self.dims(values, what), what)

    def specialize(
        self, values: Iterable[PrimExpr], what: str, guess: Sequence[int] | None = None
    ) -> tuple[int, ...]:
        """The values that integers or conditions have in the call being compiled for.

        Unless they are constants, a guard checks them at run time. The model is then compiled again
        for each set of values that it meets. Without a `guess`, this raises
        `NeedsSpecialization` until a first call has shown the values.
        """
        decision = self.place, self._decision_count
        self._decision_count += 1
        wide = self.rules.simplify(value.astype("int64") for value in values)
        if (fixed := static_shape(wide)) is not None:
            return fixed
        self.emit_requirements()
        numbers: tuple[int, ...] = ()
        for start in range(0, len(wide), MOST_GUARDED):
            part = slice(start, start + MOST_GUARDED)
            place = decision, start, len(wide)
            guessed = guess and guess[part]
            numbers += self.program.specialize(place, wide[part], guessed, what, self.span)
        return numbers


def _element_count(tensor: Expr) -> int | None:
    """The number of elements, if the shape is static."""
    dims = dims_of(tensor.struct_info)
    shape = None if dims is None else static_shape(dims)
    return None if shape is None else math.prod(shape)


def is_from_data(value: PrimExpr) -> bool:
    """Whether an integer depends on one read from a tensor. Unlike a size, it may be negative."""
    return not all(isinstance(var, tir.SizeVar) for var in variables(value))


# The dimensions of an emitted tensor. `Node.emit` sees to it that all are known.
shape_of = known_dims


def dtype_of(tensor: Expr) -> str:
    assert isinstance(tensor.struct_info, TensorStructInfo)
    return tensor.struct_info.dtype


def has_no_elements(tensor: Expr) -> bool:
    """Whether a tensor is known at import to be empty."""
    return any(is_constant(dim, 0) for dim in shape_of(tensor))


def cast(x: Expr, dtype: str) -> Expr:
    return x if dtype_of(x) == dtype else op.astype(x, dtype)


def widened(node: Node, x: Expr) -> Expr:
    """Emits `x`, converted to float32 if it is a 16-bit float."""
    x = node.emit(x)
    return node.emit(cast(x, "float32")) if dtypes.is_half(dtype_of(x)) else x


def scalar(value: Any, like: Expr) -> Constant:
    """A constant of rank 0 with the dtype of the tensor `like`."""
    dtype = dtype_of(like)
    if not dtypes.is_float(dtype) and value % 1:
        raise UnsupportedError(f"the factor {value} on {dtype}")
    with np.errstate(over="ignore"):
        return Constant(np.array(value).astype(dtypes.to_numpy(dtype)))


def dimension(size: ExprLike) -> Expr:
    """A symbolic integer as an int64 tensor of rank 0."""
    return op.from_scalars([size], [], "int64")
