"""Constant folding: evaluates at compile time the calls whose operands are all constant."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensel import relax, tir
from tensel.error import ArgumentError, FailedAssertion
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.span import Span
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.relax.analysis.writes import functions_without_writes
from tensel.relax.expr import static_shape
from tensel.relax.op.definition import Operator, evaluate, operator_of
from tensel.relax.op.internal.packed_weights import DecodePanels
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.math.quantization import Dequantize
from tensel.relax.op.program.calls import CallTIR, TensorToShape, output_infos
from tensel.relax.rewriting.rewriter import Rewriter
from tensel.tir.draws import is_random

# A folded result may have this many elements more than its operands. A larger result is cheaper to
# compute than to load.
_MAX_GROWTH = 1 << 14

# Runs a loop function on its arguments: inputs, outputs, then scalars.
KernelFunction = Callable[[list[Any]], object]
CompileKernel = Callable[[tir.PrimFunc], KernelFunction]


class _NotConstant(Exception):
    pass


class FoldingRewriter(Rewriter):
    """A rewriter that folds the calls which it emits, so that its rules can inspect the values."""

    def __init__(self, mod: IRModule, compile_kernel: CompileKernel | None = None) -> None:
        """Without `compile_kernel`, calls of loop functions are not folded."""
        super().__init__(mod)
        self._compile_kernel = compile_kernel
        self._kernels: dict[relax.GlobalVar, KernelFunction] = {}
        self._span: Span | None = None

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        self._span = binding.value.span
        super().visit_var_binding_(binding)

    def emit_folded(self, expr: relax.Expr) -> relax.Expr:
        """Folds or emits each call in a tree of new calls. Returns a constant or a variable."""
        if not isinstance(expr, relax.Call):
            return expr
        call = expr.replace(args=list(map(self.emit_folded, expr.args)), span=self._span)
        value = self.fold(self.builder_.normalize(call))
        return value if isinstance(value, relax.Constant) else self.builder_.emit(value)

    def fold(self, value: relax.Expr) -> relax.Expr:
        """The constant result of a normalised value, or `value` itself if it cannot be folded."""
        if isinstance(value, relax.TupleGetItem):
            source = self.source_of(value.tuple_value)
            return source.fields[value.index] if isinstance(source, relax.Tuple) else value
        operator = operator_of(value)
        if not isinstance(operator, Operator | CallTIR | TensorToShape):
            return value
        assert isinstance(value, relax.Call)
        try:
            operands = value.args[1:] if isinstance(operator, CallTIR) else value.args
            args = list(map(self._constant_value, operands))
            if isinstance(operator, TensorToShape):
                return relax.ShapeExpr(args[0].tolist()) if (args[0] >= 0).all() else value
            operand_size = sum(each.array.size for each in find_all(value.args, relax.Constant))
            max_size = (
                _MAX_GROWTH if isinstance(operator, DecodePanels) else operand_size + _MAX_GROWTH
            )
            if _element_count(value.struct_info) > max_size:
                return value
            if isinstance(operator, CallTIR):
                arrays = self._run(value, *args)
            else:
                arrays = evaluate(operator, args, value.struct_info)
        except (_NotConstant, ArgumentError, FailedAssertion):  # Leave errors to run time.
            return value
        results = [relax.Constant(each) for each in arrays]
        is_tuple = isinstance(value.struct_info, relax.TupleStructInfo)
        return relax.Tuple(results) if is_tuple else results[0]

    def _run(self, call: relax.Call, inputs: list[Any], scalars: tuple[int, ...] = ()) -> list[Any]:
        """The results of a loop function, which is compiled for this machine to get them."""
        (name, *_), module = call.args, self.builder_.get()
        assert isinstance(name, relax.GlobalVar)
        function = module[name]
        if self._compile_kernel is None:
            raise _NotConstant
        # The function must terminate, call no other function, and be deterministic.
        if not isinstance(function, tir.PrimFunc) or find_all(function, tir.While):
            raise _NotConstant
        if is_random(function) or any(not each.intrinsic for each in find_all(function, tir.Call)):
            raise _NotConstant
        if name not in self._kernels:
            self._kernels[name] = self._compile_kernel(function)
        outputs = [
            np.zeros(static_shape(info.get_shape() or ()) or (), dtypes.to_numpy(info.dtype))
            for info in output_infos(call)
        ]
        self._kernels[name]([*inputs, *outputs, *scalars])
        return outputs

    def _constant_value(self, arg: relax.Expr) -> Any:
        """The Python or NumPy value of an operand. Raises `_NotConstant` if it is unknown."""
        match arg if isinstance(arg, relax.Constant) else self.source_of(arg):
            case relax.Constant(array=array):
                return array
            case relax.Tuple(fields=fields):
                return [self._constant_value(field) for field in fields]
        match arg.struct_info:
            case relax.ShapeStructInfo(values=tuple() as dims) if static_shape(dims) is not None:
                return static_shape(dims)
            case relax.PrimStructInfo(value=tir.IntImm() | tir.FloatImm() as number):
                return np.array(number.value, dtypes.to_numpy(number.dtype)).item()
        raise _NotConstant


class ConstantFolder(FoldingRewriter):
    """Folds every binding that it can, and inlines constant shapes."""

    def apply(self, names: Iterable[str] | None = None) -> IRModule:
        """By default, it leaves the functions in which a folded tensor might be written to."""
        module = self.builder_.get()
        return super().apply(functions_without_writes(module) if names is None else names)

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        return self.fold(value)

    def rebind(self, binding: relax.Binding, value: relax.Expr) -> None:
        if isinstance(value, relax.ShapeExpr) and static_shape(value) is not None:
            self.set_var_remap(binding.var, value)
        else:
            super().rebind(binding, value)


class _WeightPreservingFolder(ConstantFolder):
    def rewrite(self, value: relax.Expr) -> relax.Expr:
        match operator_of(value), value:
            case AsType() | Dequantize(), relax.Call(args=(relax.Constant(array=array), *_)):
                is_small = array.itemsize == 1 or dtypes.is_half(array.dtype.name)
                if is_small and array.dtype != bool and sum(n > 1 for n in array.shape) > 1:
                    return value
        return self.fold(value)


def _element_count(info: relax.StructInfo) -> int:
    if isinstance(info, relax.TupleStructInfo):
        return sum(map(_element_count, info.fields))
    dims = info.get_shape() if isinstance(info, relax.TensorStructInfo) else None
    if dims is None or (shape := static_shape(dims)) is None:
        raise _NotConstant
    return math.prod(shape)


class FoldConstant(Pass):
    """Replaces operators and loop functions on constants by their result, unless it is much larger.

    a = R.add(R.const(1), R.const(2))
    y = R.multiply(x, a)                    ->      y = R.multiply(x, R.const(3))
    """

    _folder = ConstantFolder

    def __init__(self, compile_kernel: CompileKernel | None = None) -> None:
        super().__init__()
        self._compile_kernel = compile_kernel

    def transform(self, module: IRModule) -> IRModule:
        return self._folder(module, self._compile_kernel).apply()


class FoldConstantExceptWeights(FoldConstant):
    """`FoldConstant`, but it leaves quantised and 16-bit matrices for `KeepWeightsSmall`."""

    _folder = _WeightPreservingFolder
