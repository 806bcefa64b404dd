"""Trades accuracy for speed in the products of a float model, when the user asks for that."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.integer_products import DEEPEST, Codes, IntegerRewriter
from tensel.optimize.rewriter import Rewriter, dtype_of, rank_of
from tensel.relax import op
from tensel.relax.analysis.variables import used_vars
from tensel.relax.expr import static_shape
from tensel.relax.op.attend import SoftmaxMatmul
from tensel.relax.op.convolution import Convolution
from tensel.relax.op.definition import operator_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.linear_algebra import Matmul
from tensel.relax.op.panels import DecodePanels
from tensel.relax.op.statistical import accumulator_of
from tensel.relax.struct_info import dims_of
from tensel.target import Target
from tensel.target.dot_products import BFLOATS, dot_instructions

PRECISIONS = ("float32", "bfloat16", "int8")

# Shallower products gain nothing, and are often of positions or coordinates, which must be exact.
_LEAST_DEPTH = 16
_GREATEST_CODE = 127
# The least step between codes whose reciprocal is finite.
_TINY = float(np.finfo(np.float32).tiny)


def _is_float_product(call: relax.Call) -> bool:
    kinds = {accumulator_of(dtype_of(each)) for each in (call, *call.args)}
    return kinds == {"float32"} and min(map(rank_of, call.args)) >= 2


class _Rounder(Rewriter):
    def __init__(self, mod: IRModule, target: Target) -> None:
        super().__init__(mod)
        self._has_instructions = BFLOATS in dot_instructions(target)
        self._scores: set[relax.Var] = set()
        self._weights: dict[relax.Constant, relax.Constant] = {}

    def visit_binding_block(self, block: relax.BindingBlock) -> Any:
        """Finds the first product of each attention, which rounds its operands itself."""
        for binding in reversed(block.bindings):
            operator = operator_of(value := binding.value)
            if isinstance(operator, SoftmaxMatmul) and isinstance(value, relax.Call):
                self._scores.update(used_vars(value.args[0]))
            elif isinstance(operator, Elementwise) and binding.var in self._scores:
                self._scores.update(used_vars(value))
        return super().visit_binding_block(block)

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        self._is_score = binding.var in self._scores
        super().visit_var_binding_(binding)

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        operator = operator_of(value)
        if not isinstance(operator, Matmul | Convolution) or not isinstance(value, relax.Call):
            return value
        if not _is_float_product(value) or not self._is_worthwhile(operator, value.args[1]):
            return value
        (x, w), operator = value.args, dataclasses.replace(operator, out_dtype=dtype_of(value))
        if self._has_instructions:
            return operator.call(self._rounded(x), self._rounded(w))
        is_weight = isinstance(w, relax.Constant) and dtype_of(w) == "float32"
        return (
            operator.call(x, self._rounded(w))
            if is_weight and isinstance(operator, Matmul)
            else value
        )

    def _is_worthwhile(self, operator: Matmul | Convolution, right: relax.Expr) -> bool:
        dims = dims_of(right.struct_info)
        if dims is None or isinstance(operator_of(self.source_of(right)), DecodePanels):
            return False
        if isinstance(operator, Matmul):
            is_suited, depth = isinstance(right, relax.Constant) or not self._is_score, dims[-2:-1]
        else:  # A depthwise one has no inner product.
            is_depthwise = operator.groups > 1 and static_shape(dims[-2:-1]) == (1,)
            is_suited, depth = operator.is_channels_last and not is_depthwise, dims[:-1]
        known = static_shape(depth)
        return is_suited and (known is None or math.prod(known) >= _LEAST_DEPTH)

    def _rounded(self, x: relax.Expr) -> relax.Expr:
        if dtype_of(x) == "bfloat16":
            return x
        if not isinstance(x, relax.Constant):
            return op.astype(x, "bfloat16")
        if x not in self._weights:
            self._weights[x] = relax.Constant(_in_bfloat16(x.array))
        return self._weights[x]


def _in_bfloat16(weights: np.ndarray) -> np.ndarray:
    """What is finite stays so, as the least float32 does in a mask."""
    rounded = weights.astype(dtypes.to_numpy("bfloat16"))
    bits = rounded.view(np.uint16)
    bits -= ((bits & 0x7FFF) == 0x7F80) & np.isfinite(weights)
    return rounded


class _Quantizer(IntegerRewriter):
    def __init__(self, mod: IRModule, target: Target) -> None:
        super().__init__(mod, target)
        self._weights: dict[relax.Constant, tuple[relax.Constant, relax.Constant] | None] = {}

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        match operator_of(value), value:
            case Matmul() as operator, relax.Call(args=(x, relax.Constant() as w)) as call:
                if _is_float_product(call) and _LEAST_DEPTH <= w.array.shape[-2] <= DEEPEST:
                    if w not in self._weights:
                        self._weights[w] = _quantized_columns(w.array)
                    if (weights := self._weights[w]) is not None:
                        real = self._product(operator, x, *weights)
                        return (
                            real if dtype_of(call) == "float32" else op.astype(real, dtype_of(call))
                        )
        return value

    def _product(
        self, operator: Matmul, x: relax.Expr, weights: relax.Expr, steps: relax.Expr
    ) -> relax.Expr:
        """A row with NaN or an infinity has that for its step, which spreads to its results."""
        x = x if dtype_of(x) == "float32" else self.made(op.astype(x, "float32"))
        least, share, one = (relax.const(v, "float32") for v in (_TINY, 1 / _GREATEST_CODE, 1))
        step = self.made(op.maximum(op.multiply(op.max(op.abs(x), -1, True), share), least))
        codes = op.astype(op.round(op.multiply(x, op.divide(one, step))), "int8")
        zero = relax.const(0, "int8")
        total = self.product(operator, Codes(self.made(codes), zero), Codes(weights, zero))
        return op.multiply(op.multiply(op.astype(total, "float32"), steps), step)


def _quantized_columns(weights: np.ndarray) -> tuple[relax.Constant, relax.Constant] | None:
    """The codes, and the step between them in each column. None if a sum could overflow."""
    weights = weights.astype(np.float32, copy=False)
    peaks = np.maximum(weights.max(-2, keepdims=True), -weights.min(-2, keepdims=True))
    if not (peaks < np.finfo(np.float32).max / (_GREATEST_CODE * weights.shape[-2])).all():
        return None
    steps = np.maximum(peaks / _GREATEST_CODE, _TINY)
    codes = weights / steps
    return relax.Constant(np.rint(codes, out=codes).astype(np.int8)), relax.Constant(steps)


class LowerPrecision(Pass):
    """Rounds the factors of products to bfloat16, or quantises rows and constant columns to int8.

    y = R.matmul(x, w)      ->      y = R.matmul(R.astype(x, "bfloat16"), rounded, "float32")

    Without instructions for bfloat16, only weights are rounded: that still halves what is fetched.
    """

    def __init__(self, target: Target, precision: str) -> None:
        super().__init__()
        self._target, self._precision = target, precision

    def transform(self, module: IRModule) -> IRModule:
        rewriter = {"bfloat16": _Rounder, "int8": _Quantizer}.get(self._precision)
        return module if rewriter is None else rewriter(module, self._target).apply()
