"""Applies graph operators to tensor expressions, through the operator table's own definitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensel import relax, te, tir
from tensel.arith import Analyzer
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.relax.normalizer import Normalizer
from tensel.relax.op.definition import Operator, fields_of, operator_of
from tensel.relax.op.shape_rules import Requirement
from tensel.relax.struct_info import dims_of
from tensel.te.rebuilding import rebuilt
from tensel.te.tensor import Uniform
from tensel.tir.analysis import loads
from tensel.tir.expr import BinaryOp, PrimExpr


class Scalar(NamedTuple):
    """A scalar expression that is given where an operator takes a tensor of rank 0."""

    value: PrimExpr


def apply(name: str, build: Callable[..., relax.Expr], *args: Any) -> Any:
    """`build(*args)` as a tensor called `name`, or a list of them if it is a tuple.

    `build` calls graph operators, and gets a graph variable for each tensor among `args`. What
    their shape rules cannot prove goes into the `checks` of the results.
    """
    trace = _Trace()
    operands = trace.to_graph(args)
    result = trace.run(lambda: build(*operands))
    is_tuple = isinstance(result, list)
    tensors = trace.finish(result if is_tuple else [result], name)
    return tensors if is_tuple else tensors[0]


class _Trace:
    """Graph operators need int64 dimensions, so they are traced on stand-ins for the inputs."""

    def __init__(self) -> None:
        self._builder = Normalizer()
        self._values: dict[relax.Expr, Any] = {}
        # The caller's tensor or expression for each stand-in, and the reverse.
        self._originals: dict[Any, Any] = {}
        self._stand_ins: dict[int, Any] = {}
        self._requirements: list[Requirement] = []
        self._is_int32 = True

    def to_graph(self, value: Any) -> Any:
        """An argument as graph operators take it."""
        if isinstance(value, Scalar | PrimExpr):
            # A scalar may read the caller's tensors, which `finish` must not copy.
            self._originals.update((load.buffer, load.buffer) for load in loads(value))
        if isinstance(value, Scalar):
            return self._variable(Uniform.of((), value.value))
        if isinstance(value, te.Tensor):
            if id(value) not in self._stand_ins:
                tensor = te.Tensor(map(self._widened, value.shape), value.dtype, value.name)
                self._originals[tensor] = value
                self._stand_ins[id(value)] = self._variable(tensor)
            return self._stand_ins[id(value)]
        if isinstance(value, tuple | list):
            return [self.to_graph(item) for item in value]
        if isinstance(value, PrimExpr) and value.dtype in ("int32", "int64"):
            wide = self._widened(value)
            return wide.value if isinstance(wide, tir.IntImm) else wide
        return value

    def _variable(self, tensor: te.Tensor) -> relax.Var:
        var = relax.Var(tensor.name, relax.TensorStructInfo(tensor.shape, tensor.dtype))
        self._values[var] = tensor
        return var

    def _widened(self, dim: PrimExpr) -> PrimExpr:
        if dim.dtype == "int64":
            self._is_int32 = False
            return dim
        if isinstance(dim, tir.IntImm):
            return dim.astype("int64")
        if isinstance(dim, BinaryOp):
            return type(dim)(self._widened(dim.a), self._widened(dim.b))
        if id(dim) not in self._stand_ins:
            var = dim.replace(dtype="int64") if isinstance(dim, tir.Var) else tir.Var("n", "int64")
            self._stand_ins[id(dim)], self._originals[var] = var, dim.astype("int64")
        stand_in: PrimExpr = self._stand_ins[id(dim)]
        return stand_in

    def run(self, build: Callable[[], relax.Expr | None]) -> Any:
        """The tensors for the expression that `build` gives, or None if it gives none."""
        self._builder._begin_binding_block()
        expr = build()
        result = None if expr is None else self._builder.normalize_argument(expr)
        for binding in self._builder._end_block().bindings:
            self._values[binding.var] = self._value(binding.value)
        return None if result is None else self._value(result)

    def _value(self, expr: relax.Expr) -> Any:
        """What an operator's `compute` takes for `expr`."""
        match expr, expr.struct_info:
            case _, relax.ShapeStructInfo(values=tuple() as dims):
                return dims
            case _, relax.PrimStructInfo(value=PrimExpr() as value):
                return value
            case relax.Var(), _:
                return self._values[expr]
            case relax.Tuple(fields=fields), _:
                return [self._value(field) for field in fields]
            case relax.TupleGetItem(tuple_value=whole, index=index), _:
                return self._value(whole)[index]
            case relax.Constant(array=array), _:
                return constant(array)
        assert isinstance(expr, relax.Call)
        return self._call(expr)

    def _call(self, call: relax.Call) -> Any:
        operator = operator_of(call)
        shapes = [dims_of(field) for field in fields_of(call.struct_info)]
        if not isinstance(operator, Operator) or any(shape is None for shape in shapes):
            raise ModelError(f"{call.op} has no tensor expression: its shape is not known")
        self._requirements += operator.outcome(call).requirements
        parts = self.run(lambda: operator.decompose(self._builder, *call.args))
        if parts is not None:
            return parts
        operands = [self._value(arg) for arg in call.args]
        if isinstance(call.struct_info, relax.TupleStructInfo):
            return list(operator.compute(shapes, *operands))
        return operator.compute(shapes[0], *operands)

    def finish(self, results: list[te.Tensor], name: str) -> list[te.Tensor]:
        """The results as new tensors that read the caller's own."""
        computed = [each if each.op else te.tensor.copy(each) for each in results]
        tensors = rebuilt(computed, self._originals, narrows=self._is_int32)
        # A variable that is itself a dimension of a tensor cannot be negative.
        analyzer = Analyzer()
        analyzer.assume_shape(d for each in results for d in each.shape if isinstance(d, tir.Var))
        checks = tuple(
            tir.AssertStmt(condition, message, tir.SeqStmt([]), values)
            for condition, message, values in self._requirements
            if not analyzer.can_prove(condition)
        )
        for tensor in tensors:
            tensor._assign(name=name, checks=substitute(checks, self._originals))
        return tensors


def constant(array: np.ndarray) -> te.Tensor:
    """A tensor whose formula selects among the elements of a small array."""
    dtype = dtypes.name_of(array.dtype)
    shape = [tir.IntImm("int64", dim) for dim in array.shape]
    values = [tir.const(value, dtype) for value in array.ravel().tolist()] or [tir.const(0, dtype)]
    if len(values) == 1:
        return Uniform.of(shape, values[0])

    def select(position: PrimExpr, start: int, stop: int) -> PrimExpr:
        if stop - start == 1:
            return values[start]
        middle = (start + stop) // 2
        halves = select(position, start, middle), select(position, middle, stop)
        return tir.Select(position < middle, *halves)

    return te.compute(shape, lambda *i: select(tir.op.ravel(i, shape), 0, len(values)), "constant")
