"""Computes at compile time what needs no input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensel import relax, tir
from tensel.codegen import NativeModule
from tensel.error import ArgumentError, FailedAssertion
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.span import Span
from tensel.ir.traversal import find_all
from tensel.optimize.check_bounds import CheckBounds
from tensel.optimize.rewriter import RewritePass, Rewriter
from tensel.optimize.schedule_kernels import ScheduleKernels
from tensel.relax.expr import static_shape
from tensel.relax.op.arithmetic import AsType
from tensel.relax.op.base import CallTIR, TensorToShape, output_infos
from tensel.relax.op.definition import Operator, evaluate, operator_of
from tensel.relax.op.panels import DecodePanels
from tensel.relax.op.quantization import Dequantize
from tensel.runtime.native import NativeCode
from tensel.target import Target
from tensel.tir.draws import is_random

# A result may have so many more elements than its operands. More are cheaper to compute than load.
_GROWTH = 1 << 14


class _NotConstant(Exception):
    pass


class EagerRewriter(Rewriter):
    """A rewriter whose rules can look at the values of the constants that they compute."""

    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._kernels: dict[relax.GlobalVar, NativeCode] = {}
        self._span: Span | None = None

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        self._span = binding.value.span
        super().visit_var_binding_(binding)

    def made(self, expr: relax.Expr) -> relax.Expr:
        """A constant or a variable for a tree of new calls."""
        if not isinstance(expr, relax.Call):
            return expr
        call = expr.replace(args=list(map(self.made, expr.args)), span=self._span)
        value = self.folded(self.builder_.normalize(call))
        return value if isinstance(value, relax.Constant) else self.builder_.emit(value)

    def folded(self, value: relax.Expr) -> relax.Expr:
        if isinstance(value, relax.TupleGetItem):
            source = self.source_of(value.tuple_value)
            return source.fields[value.index] if isinstance(source, relax.Tuple) else value
        operator = operator_of(value)
        if not isinstance(operator, Operator | CallTIR | TensorToShape):
            return value
        assert isinstance(value, relax.Call)
        try:
            args = [self._known(arg) for arg in value.args[isinstance(operator, CallTIR) :]]
            if isinstance(operator, TensorToShape):
                return relax.ShapeExpr(args[0].tolist()) if (args[0] >= 0).all() else value
            given = sum(each.array.size for each in find_all(value.args, relax.Constant))
            room = _GROWTH if isinstance(operator, DecodePanels) else given + _GROWTH
            if _elements(value.struct_info) > room:
                return value
            if isinstance(operator, CallTIR):
                arrays = self._run(value, *args)
            else:
                arrays = evaluate(operator, args, value.struct_info)
        except (_NotConstant, ArgumentError, FailedAssertion):  # Errors are for the run to raise.
            return value
        results = [relax.Constant(each) for each in arrays]
        is_tuple = isinstance(value.struct_info, relax.TupleStructInfo)
        return relax.Tuple(results) if is_tuple else results[0]

    def _run(self, call: relax.Call, inputs: list[Any], scalars: tuple[int, ...] = ()) -> list[Any]:
        """The results of a loop function, which is compiled for this machine to get them."""
        (name, *_), module = call.args, self.builder_.get()
        assert isinstance(name, relax.GlobalVar)
        function = module[name]
        # It must be sure to end, to need no other function, and to give the same each time.
        if not isinstance(function, tir.PrimFunc) or find_all(function, tir.While):
            raise _NotConstant
        if is_random(function) or any(not each.intrinsic for each in find_all(function, tir.Call)):
            raise _NotConstant
        if name not in self._kernels:
            alone = CheckBounds().transform(
                IRModule({"main": function.without_attr("global_symbol")})
            )
            native = NativeModule(ScheduleKernels(Target()).transform(alone), Target())
            self._kernels[name] = NativeCode(native.artifact(), 1)
        outputs = [
            np.zeros(static_shape(info.get_shape() or ()) or (), dtypes.to_numpy(info.dtype))
            for info in output_infos(call)
        ]
        self._kernels[name].call("main", [*inputs, *outputs, *scalars])
        return outputs

    def _known(self, arg: relax.Expr) -> Any:
        match arg if isinstance(arg, relax.Constant) else self.source_of(arg):
            case relax.Constant(array=array):
                return array
            case relax.Tuple(fields=fields):
                return [self._known(field) for field in fields]
        match arg.struct_info:
            case relax.ShapeStructInfo(values=tuple() as dims) if static_shape(dims) is not None:
                return static_shape(dims)
            case relax.PrimStructInfo(value=tir.IntImm() | tir.FloatImm() as number):
                return np.array(number.value, dtypes.to_numpy(number.dtype)).item()
        raise _NotConstant


class _Folder(EagerRewriter):
    def rewrite(self, value: relax.Expr) -> relax.Expr:
        return self.folded(value)

    def rebind(self, binding: relax.Binding, value: relax.Expr) -> None:
        if isinstance(value, relax.ShapeExpr) and static_shape(value) is not None:
            self.set_var_remap(binding.var, value)
        else:
            super().rebind(binding, value)


class _SparingFolder(_Folder):
    def rewrite(self, value: relax.Expr) -> relax.Expr:
        match operator_of(value), value:
            case AsType() | Dequantize(), relax.Call(args=(relax.Constant(array=array), *_)):
                is_small = array.itemsize == 1 or dtypes.is_half(array.dtype.name)
                if is_small and array.dtype != bool and sum(n > 1 for n in array.shape) > 1:
                    return value
        return self.folded(value)


def _elements(info: relax.StructInfo) -> int:
    if isinstance(info, relax.TupleStructInfo):
        return sum(map(_elements, info.fields))
    dims = info.get_shape() if isinstance(info, relax.TensorStructInfo) else None
    if dims is None or (shape := static_shape(dims)) is None:
        raise _NotConstant
    return math.prod(shape)


class FoldConstant(RewritePass):
    """Replaces operators and loop functions on constants by their result, unless it is much larger.

    a = R.add(R.const(1), R.const(2))
    y = R.multiply(x, a)                    ->      y = R.multiply(x, R.const(3))
    """

    rewriter = _Folder


class FoldAroundWeights(RewritePass):
    """`FoldConstant`, but matrices of codes or of 16-bit floats are not widened."""

    rewriter = _SparingFolder
