"""Applies graph operators to tensor expressions, through the operator table's own definitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensel import relax, te, tir
from tensel.arith import Analyzer
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import substitute
from tensel.relax.normalizer import Normalizer
from tensel.relax.op.definition import Operator, evaluate, fields_of, operator_of
from tensel.relax.op.shape_rules import Requirement
from tensel.relax.struct_info import dims_of
from tensel.te.rebuilding import rebuilt
from tensel.te.tensor import ComputeOp, Uniform, copy
from tensel.tir.analysis import loads
from tensel.tir.expr import BinaryOp, PrimExpr


class Scalar(NamedTuple):
    """A scalar expression that is given where an operator takes a tensor of rank 0."""

    value: PrimExpr


def apply(name: str, build: Callable[..., relax.Expr], *args: Any) -> te.Tensor:
    """`apply_all`, for a single result."""
    (result,) = apply_all(name, build, *args)
    return result


def apply_all(name: str, build: Callable[..., relax.Expr], *args: Any) -> list[te.Tensor]:
    """The results of `build(*args)`, as tensors called `name`.

    `build` calls graph operators, and gets a graph variable for each tensor among `args`. What
    their shape rules cannot prove goes into the `checks` of the results.

    For `topi.testing`, the tensors may be NumPy arrays instead, and then so are the results.
    """
    has_arrays = any(isinstance(arg, np.ndarray) for arg in args)
    interpreter = _Evaluation() if has_arrays else _Trace()
    result = interpreter.run(lambda: build(*interpreter.to_graph(args)))
    results = result if isinstance(result, list) else [result]
    return interpreter.finish(results, name) if isinstance(interpreter, _Trace) else results


class _Interpreter:
    """Runs the bindings that graph operators emit. Subclasses say what a tensor is."""

    def __init__(self) -> None:
        self._builder = Normalizer()
        self._values: dict[relax.Expr, Any] = {}

    def _variable(self, tensor: Any) -> relax.Var:
        dtype = dtypes.name_of(tensor.dtype) if isinstance(tensor, np.ndarray) else tensor.dtype
        var = relax.Var("operand", relax.TensorStructInfo(tensor.shape, dtype))
        self._values[var] = tensor
        return var

    def run(self, build: Callable[[], relax.Expr | None]) -> Any:
        """The tensors for the expression that `build` gives, or None if it gives none."""
        self._builder._begin_binding_block()
        expr = build()
        result = None if expr is None else self._builder.normalize_argument(expr)
        for binding in self._builder._end_block().bindings:
            self._values[binding.var] = self._value(binding.value)
        return None if result is None else self._value(result)

    def _value(self, expr: relax.Expr) -> Any:
        """What an operator's definition takes for `expr`."""
        match expr, expr.struct_info:
            case _, relax.ShapeStructInfo(values=tuple() as dims):
                return tuple(map(self._scalar, dims))
            case _, relax.PrimStructInfo(value=PrimExpr() as value):
                return self._scalar(value)
            case relax.Var(), _:
                return self._values[expr]
            case relax.Tuple(fields=fields), _:
                return [self._value(field) for field in fields]
            case relax.TupleGetItem(tuple_value=whole, index=index), _:
                return self._value(whole)[index]
            case relax.Constant(array=array), _:
                return self._constant(array)
        operator = operator_of(expr)
        assert isinstance(expr, relax.Call) and isinstance(operator, Operator)
        return self._call(operator, expr)

    def _scalar(self, value: PrimExpr) -> Any:
        raise NotImplementedError

    def _constant(self, array: np.ndarray) -> Any:
        raise NotImplementedError

    def _call(self, operator: Operator, call: relax.Call) -> Any:
        raise NotImplementedError


class _Evaluation(_Interpreter):
    """Tensors are NumPy arrays, and operators run their `evaluate`."""

    def to_graph(self, value: Any) -> Any:
        if isinstance(value, Scalar):
            return relax.const(self._scalar(value.value), value.value.dtype)
        if isinstance(value, tuple | list):
            return [self.to_graph(item) for item in value]
        return self._variable(value) if isinstance(value, np.ndarray) else value

    def _scalar(self, value: PrimExpr) -> Any:
        assert isinstance(value, tir.IntImm | tir.FloatImm)
        return value.value

    def _constant(self, array: np.ndarray) -> Any:
        return array

    def _call(self, operator: Operator, call: relax.Call) -> Any:
        arrays = evaluate(operator, [self._value(arg) for arg in call.args], call.struct_info)
        return arrays if isinstance(call.struct_info, relax.TupleStructInfo) else arrays[0]


class _Trace(_Interpreter):
    """Tensors are `te.Tensor`, and operators run their `decompose` or `compute`.

    Those need int64 dimensions, so they get stand-ins for the inputs, which `finish` replaces.
    """

    def __init__(self) -> None:
        super().__init__()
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

    def _scalar(self, value: PrimExpr) -> Any:
        return value

    def _constant(self, array: np.ndarray) -> Any:
        tensor = constant(array)
        assert isinstance(tensor.op, ComputeOp)
        return Uniform.of(tensor.shape, tensor.op.value) if array.size == 1 else tensor

    def _call(self, operator: Operator, call: relax.Call) -> Any:
        shapes = [dims_of(field) for field in fields_of(call.struct_info)]
        if any(shape is None for shape in shapes):
            raise ModelError(f"{operator.op.name}: the shape of the result is not known")
        self._requirements += operator.outcome(call).requirements
        parts = self.run(lambda: operator.decompose(self._builder, *call.args))
        if parts is not None:
            return parts
        operands = [self._value(arg) for arg in call.args]
        if isinstance(call.struct_info, relax.TupleStructInfo):
            return list(operator.compute(shapes, *operands))
        result = operator.compute(shapes[0], *operands)
        return _without_copies(_simplified(result) if operator.is_view else result)

    def finish(self, results: list[te.Tensor], name: str) -> list[te.Tensor]:
        """The results as new tensors that read the caller's own."""
        computed: list[te.Tensor] = []
        for each in results:
            is_new = each.op and each not in computed and each not in self._originals
            computed.append(each if is_new else copy(each))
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


class _Transposed(te.Tensor, key="topi.Transposed"):
    """A tensor that only reorders the axes of another. Its consumers read that one instead."""

    def __getitem__(self, indices: Any) -> PrimExpr:
        assert isinstance(self.op, ComputeOp)
        given = tir.BufferLoad(self, indices if isinstance(indices, tuple | list) else [indices])
        axes = (axis.var for axis in self.op.axis)
        return substitute(self.op.value, dict(zip(axes, given.indices, strict=True)))


def _simplified(view: te.Tensor) -> te.Tensor:
    """A view without the needless divisions in its indices, which would keep it from fusing."""
    op = view.op
    assert isinstance(op, ComputeOp)

    def element(*index: tir.Var) -> PrimExpr:
        analyzer = Analyzer()
        analyzer.assume_shape(view.shape)
        for var, dim in zip(index, view.shape, strict=True):
            analyzer.bind(var, tir.Range(dim))
        axes = (axis.var for axis in op.axis)
        return analyzer.simplify(substitute(op.value, dict(zip(axes, index, strict=True))))

    return te.compute(view.shape, element, view.name)


def _without_copies(tensor: te.Tensor) -> te.Tensor:
    """Leaves out a last stage that only copies or transposes, so a matmul or a sum is one block."""
    op = tensor.op
    if not isinstance(op, ComputeOp) or not isinstance(load := op.value, tir.BufferLoad):
        return tensor
    axes, indices = [id(axis.var) for axis in op.axis], list(map(id, load.indices))
    if sorted(axes) != sorted(indices) or not isinstance(source := load.buffer, te.Tensor):
        return tensor
    if axes == indices:
        return source if structural_equal(source.shape, tensor.shape) else tensor
    transposed = _Transposed(tensor.shape, tensor.dtype, tensor.name)
    transposed._assign(op=op)
    return transposed


def constant(array: np.ndarray, name: str = "constant", index_dtype: str = "int64") -> te.Tensor:
    """A tensor whose formula selects among the elements of a small array."""
    dtype = dtypes.name_of(array.dtype)
    shape = [tir.IntImm(index_dtype, dim) for dim in array.shape]
    values = [tir.const(value, dtype) for value in array.ravel().tolist()] or [tir.const(0, dtype)]

    def select(position: PrimExpr, start: int, stop: int) -> PrimExpr:
        if stop - start == 1:
            return values[start]
        middle = (start + stop) // 2
        halves = select(position, start, middle), select(position, middle, stop)
        return tir.Select(position < middle, *halves)

    return te.compute(shape, lambda *i: select(tir.op.ravel(i, shape), 0, len(values)), name)
