"""Computes matmuls and convolutions of quantised operands on their 8-bit codes."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass
from tensel.optimize.precision.integer_matmul import (
    BYTE_DTYPES,
    MAX_EXACT_DEPTH,
    Codes,
    IntegerRewriter,
    is_zero,
)
from tensel.optimize.precision.precision_support import warn_if_unsupported
from tensel.relax import op
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import rule
from tensel.relax.expr import static_shape
from tensel.relax.op.definition import known_dims, operator_of
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.math.quantization import Dequantize, Quantize
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.movement.manipulate import PermuteDims
from tensel.relax.op.movement.views import View
from tensel.relax.op.nn.convolution import Convolution, Transposed
from tensel.relax.op.shape_rules import ShapeRules, normalize_axis
from tensel.relax.rewriting.rewriter import dtype_of, rank_of
from tensel.relax.struct_info import dims_of
from tensel.tir.expr import is_constant
from tensel.tir.op import product

_ONE = relax.const(1, "float32")


class _Operand(NamedTuple):
    """`(data - zero_point) * scale`. The zero point and scale are scalars or of the data's rank."""

    data: relax.Expr
    zero_point: relax.Expr
    scale: relax.Expr = _ONE

    def is_uniform(self, axes: range | list[int]) -> bool:
        """Whether the zero point and the scale are constant along these axes."""
        shapes = (known_dims(each) for each in self[1:] if rank_of(each))
        return all(is_constant(dims[axis], 1) for dims in shapes for axis in axes)


def _has_shape(tensor: relax.Expr) -> bool:
    return dims_of(tensor.struct_info) is not None


_contraction = is_operator(Matmul, Convolution)(wildcard(), wildcard()).satisfies(_has_shape)

# quantize(relu(sum * factor + bias), scale, zero_point), where bias and relu are optional.
_sum, _factor, _bias = wildcard(), wildcard(), wildcard()
_scaled = (_sum * _factor).used_at_most(1)
_biased = (_scaled + _bias).used_at_most(1)
_rectified = is_op("relax.nn.relu")(_biased | _scaled).used_at_most(1)
_scale = is_const().has_dtype("float32").satisfies(lambda s: not s.array.ndim and s.array > 0)
_requantize = is_operator(Quantize)(_rectified | _biased | _scaled, _scale, wildcard())


class _Replacer(IntegerRewriter):
    def __init__(self, mod: IRModule, machine: Machine) -> None:
        super().__init__(mod, machine)
        self.has_replaced = False
        # The integer sums that this pass has emitted, converted to float32 but not yet scaled.
        self._sums: set[relax.Expr] = set()

    @rule(is_op("relax.integer_matmul")(varg_default_wildcard=True))
    def _integer_matmul(self, call: relax.Call, match: Match) -> relax.Expr | None:
        operands = []
        for data, zero_point in call.args[:2], call.args[2:]:
            aligned = self._broadcastable(zero_point, data)
            if aligned is None or dtype_of(data) not in BYTE_DTYPES:
                return None
            operands.append(Codes(data, aligned))
        self.has_replaced = True
        return self.integer_contraction(Matmul(""), *operands)

    @rule(_contraction)
    def _on_decoded_operands(self, value: relax.Call, match: Match) -> relax.Expr:
        """A float or int32 matmul or convolution, where both operands are decoded from bytes."""
        if isinstance(operator := match.operator(_contraction), Transposed):
            return value
        dtype = dtype_of(value)
        if accumulator_of(dtype) not in ("int32", "float32") or min(map(rank_of, value.args)) < 2:
            return value
        left = self._quantized_operand(value.args[0], dtype)
        right = left and self._quantized_operand(value.args[1], dtype)
        if left is None or right is None or not self._can_use_codes(operator, left, right, dtype):
            return value
        self.has_replaced = True
        total = self.integer_contraction(operator, Codes(*left[:2]), Codes(*right[:2]))
        if dtype == "int32":
            return total
        scales = (op.astype(each.scale, "float32") for each in (left, right))
        total = self.emit_folded(op.astype(total, "float32"))
        self._sums.add(total)
        real = op.multiply(total, self.emit_folded(op.multiply(*scales)))
        return real if dtype == "float32" else op.astype(real, dtype)

    def _can_use_codes(
        self, operator: Matmul | Convolution, left: _Operand, right: _Operand, dtype: str
    ) -> bool:
        """Whether the scales and zero points can be factored out of the sums, with no overflow."""
        shape = known_dims(right.data)
        depth_axes = [-2] if isinstance(operator, Matmul) else range(len(shape) - 1)
        if dtype != "int32":  # Floats do not wrap.
            depth = static_shape([product(shape[axis] for axis in depth_axes)])
            may_wrap = depth is None or depth[0] > MAX_EXACT_DEPTH
            if may_wrap or _scales_overflow(left.scale, right.scale):
                return False
        if isinstance(operator, Matmul):
            return left.is_uniform([-1]) and right.is_uniform(depth_axes)
        if not operator.is_channels_last or any(map(rank_of, left[1:])):
            return False
        if operator.groups > 1:
            is_symmetric = is_zero(self.convert_codes(Codes(*right[:2]), "int8").zero_point)
            if is_constant(shape[-2], 1) or not is_symmetric:  # Depthwise has no dot product.
                return False
        return right.is_uniform(depth_axes)

    @rule(_requantize)
    def _requantize_with_one_factor(self, call: relax.Call, match: Match) -> relax.Expr | None:
        """Where an integer sum is scaled and quantised again, the two scales become one factor.

        That saves a division for each element. The float operators would have rounded far more.
        """
        if match[_sum] not in self._sums:
            return None
        terms = [match[_factor], *([match[_bias]] if _biased in match else [])]
        factor, *bias = constants = [self.emit_folded(op.divide(x, match[_scale])) for x in terms]
        if not all(isinstance(x, relax.Constant) and np.isfinite(x.array).all() for x in constants):
            return None
        x = reduce(op.add, bias, op.multiply(match[_sum], factor))
        return call.replace(args=[op.nn.relu(x) if _rectified in match else x, _ONE, call.args[2]])

    @rule(
        is_operator(Dequantize)(
            is_operator(Quantize)(varg_default_wildcard=True), varg_default_wildcard=True
        ).satisfies(_has_shape)
    )
    def _use_machine_code_dtype(self, call: relax.Call, match: Match) -> relax.Expr | None:
        """Switches int8 codes to uint8 or back, if the machine multiplies the other dtype.

        If every reader then takes the converted codes, the original ones are never stored.
        """
        data, scale, zero_point = call.args
        wanted = self.machine.int8_activation_dtype
        is_other_dtype = {wanted, dtype_of(data)} == set(BYTE_DTYPES)
        if not is_other_dtype or dtype_of(zero_point) != dtype_of(data):
            return None
        data, zero_point = self.convert_codes(Codes(data, zero_point), wanted)
        return call.replace(args=[data, scale, zero_point])

    def _quantized_operand(self, expr: relax.Expr, dtype: str) -> _Operand | None:
        """The codes behind an operand of a matmul whose result has `dtype`."""
        if not _has_shape(expr):
            return None
        if dtype_of(expr) in BYTE_DTYPES:
            return _Operand(expr, relax.const(0, dtype_of(expr))) if dtype == "int32" else None
        source = self.source_of(expr)
        if isinstance(source, relax.Constant) and dtype == "int32":  # Small weights are folded.
            codes = self._as_code(source, "int8") or self._as_code(source, "uint8")
            return None if codes is None else self._quantized_operand(codes, dtype)
        if not isinstance(source, relax.Call) or (operator := operator_of(source)) is None:
            return None
        match operator, source.args:
            case AsType("int32"), (x,) if dtype_of(x) in BYTE_DTYPES:
                return self._quantized_operand(x, dtype)
            case Dequantize(), (x, scale, zero_point) if dtypes.is_float(dtype):
                return self._dequantized(operator, x, scale, zero_point)
            case PermuteDims(), (x,) if inner := self._quantized_operand(x, dtype):
                return _Operand(
                    *(self.emit_folded(operator.call(e)) if rank_of(e) else e for e in inner)
                )
            case View(), (x, *rest) if inner := self._quantized_operand(x, dtype):
                if not any(map(rank_of, inner[1:])):
                    return inner._replace(data=self.emit_folded(operator.call(inner.data, *rest)))
            case _, (x, amount) if source.op.name == "relax.subtract" and dtype_of(x) == "int32":  # type: ignore[attr-defined]
                inner = self._quantized_operand(x, dtype)
                if inner and is_zero(inner.zero_point) and x.struct_info == expr.struct_info:
                    code = self._as_code(amount, dtype_of(inner.data))
                    if code is not None and (aligned := self._broadcastable(code, x)) is not None:
                        return inner._replace(zero_point=aligned)
        return None

    def _dequantized(
        self, operator: Dequantize, x: relax.Expr, scale: relax.Expr, zero_point: relax.Expr
    ) -> _Operand | None:
        """The operand that a `dequantize` gives, unless it is by blocks or not of 8-bit codes."""
        code = self._as_code(zero_point, dtype_of(x))
        if not _has_shape(x) or code is None or operator.block_size:
            return None
        parameters = []
        for each in code, scale:
            if rank_of(each) == 1 and not _has_one_element(each):
                after = rank_of(x) - 1 - normalize_axis(operator.axis, rank_of(x))
                each = self.emit_folded(op.expand_dims(each, range(1, 1 + after)))
            if (aligned := self._broadcastable(each, x)) is None:
                return None
            parameters.append(aligned)
        return _Operand(x, *parameters)

    def _as_code(self, zero_point: relax.Expr, dtype: str) -> relax.Expr | None:
        """The same integers in the 8-bit `dtype`, or None unless they are known to fit."""
        if dtype not in BYTE_DTYPES:
            return None
        match operator_of(source := self.source_of(zero_point)), source:
            case AsType("int32"), relax.Call(args=(narrow,)):
                zero_point = narrow
        if dtype_of(zero_point) == dtype:
            return zero_point
        if isinstance(zero_point, relax.Constant) and dtypes.is_integer(dtype_of(zero_point)):
            code = zero_point.array.astype(dtype)
            return relax.Constant(code) if np.array_equal(code, zero_point.array) else None
        return None

    def _broadcastable(self, parameter: relax.Expr, data: relax.Expr) -> relax.Expr | None:
        """`parameter` as a scalar or in the rank of `data`, if it provably broadcasts to that."""
        own, dims = dims_of(parameter.struct_info), dims_of(data.struct_info)
        if own is None or dims is None:
            return None
        if _has_one_element(parameter):
            return self.emit_folded(op.reshape(parameter, [])) if own else parameter
        pairs = zip(reversed(own), reversed(dims), strict=False)
        if not all(is_constant(dim, 1) or ShapeRules().same(dim, full) for dim, full in pairs):
            return None
        return self.emit_folded(op.expand_dims(parameter, range(len(dims) - len(own))))


def _scales_overflow(*scales: relax.Expr) -> bool:
    """Whether the product of the constant scales could exceed float32."""
    known = (each.array for each in scales if isinstance(each, relax.Constant))
    greatest = math.prod(float(np.abs(each).max(initial=0)) for each in known)
    return greatest > float(np.finfo(np.float32).max)


def _has_one_element(parameter: relax.Expr) -> bool:
    dims = dims_of(parameter.struct_info)
    return dims is not None and all(is_constant(dim, 1) for dim in dims)


class UseIntegerMatmuls(MachinePass):
    """Applies to matmuls and convolutions whose operands are both bytes, or decoded from them.

    a, b = R.dequantize(x, s, p), R.dequantize(w, t, 0)
    y = R.matmul(a, b)          ->      y = (R.matmul(x, w, "int32") - p * sum(w)) * (s * t)
    """

    def transform(self, module: IRModule) -> IRModule:
        replacer = _Replacer(module, self.machine)
        module = replacer.apply()
        if replacer.has_replaced and not self.machine.has_fast_int8:
            warn_if_unsupported(self.machine, "int8")
        return module
