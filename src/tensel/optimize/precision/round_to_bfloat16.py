"""`precision="bfloat16"`: rounds the operands of matmuls and convolutions, for speed."""

from __future__ import annotations

import dataclasses
import math
from functools import cache
from typing import Any

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass, MachineRewriter
from tensel.optimize.precision.eligible_matmuls import MIN_DEPTH, is_float_contraction
from tensel.optimize.precision.sensitive_matmuls import find_sensitive_matmuls
from tensel.relax import op
from tensel.relax.dpl import wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import rule
from tensel.relax.expr import static_shape
from tensel.relax.op.definition import operator_of
from tensel.relax.op.internal.packed_weights import DecodePanels
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.nn.convolution import Convolution
from tensel.relax.rewriting.rewriter import dtype_of
from tensel.relax.struct_info import dims_of

_contraction = is_operator(Matmul, Convolution)(wildcard(), wildcard())


class _Rounder(MachineRewriter):
    def __init__(self, mod: IRModule, machine: Machine) -> None:
        super().__init__(mod, machine)
        self._sensitive: set[relax.Var] = set()
        # The casts in the current block. Projections are merged only if they share their input.
        self._casts: dict[relax.Expr, relax.Expr] = {}
        self._rounded_weights = cache(_rounded_weights)

    def visit_binding_block(self, block: relax.BindingBlock) -> Any:
        self._sensitive |= find_sensitive_matmuls(block.bindings)
        outer, self._casts = self._casts, {}
        rewritten, self._casts = super().visit_binding_block(block), outer
        return rewritten

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        self._is_sensitive = binding.var in self._sensitive
        super().visit_var_binding_(binding)

    @rule(_contraction)
    def _round_operands(self, value: relax.Call, match: Match) -> relax.Expr:
        operator: Matmul | Convolution = match.operator(_contraction)
        if not is_float_contraction(value) or not self._is_worthwhile(operator, value.args[1]):
            return value
        (x, w), operator = value.args, dataclasses.replace(operator, out_dtype=dtype_of(value))
        is_weight = isinstance(w, relax.Constant) and dtype_of(w) == "float32"
        if not self.machine.has_bfloat16_dot:
            rounds_weights = is_weight and isinstance(operator, Matmul)
            return operator.call(x, self._rounded(w)) if rounds_weights else value
        if is_weight and self._is_sensitive:
            return value
        return operator.call(self._rounded(x), self._rounded(w))

    def _is_worthwhile(self, operator: Matmul | Convolution, right: relax.Expr) -> bool:
        """Whether the reduction is deep enough, and has a kernel that gains from bfloat16."""
        dims = dims_of(right.struct_info)
        if dims is None or isinstance(operator_of(self.source_of(right)), DecodePanels):
            return False
        if isinstance(operator, Matmul):
            is_suited, depth = True, dims[-2:-1]
        else:  # A depthwise convolution has no dot product to speed up.
            is_depthwise = operator.groups > 1 and static_shape(dims[-2:-1]) == (1,)
            is_suited, depth = operator.is_channels_last and not is_depthwise, dims[:-1]
        known = static_shape(depth)
        return is_suited and (known is None or math.prod(known) >= MIN_DEPTH)

    def _rounded(self, x: relax.Expr) -> relax.Expr:
        if dtype_of(x) == "bfloat16":
            return x
        if isinstance(x, relax.Constant):
            return self._rounded_weights(x)
        if x not in self._casts:
            self._casts[x] = self.builder_.emit(op.astype(x, "bfloat16"))
        return self._casts[x]


def _rounded_weights(weights: relax.Constant) -> relax.Constant:
    """Rounds to nearest, but a finite value stays finite: masks hold the least float32."""
    rounded = weights.array.astype(dtypes.to_numpy("bfloat16"))
    bits = rounded.view(np.uint16)
    bits -= ((bits & 0x7FFF) == 0x7F80) & np.isfinite(weights.array)
    return relax.Constant(rounded)


class RoundToBfloat16(MachinePass):
    """Rounds both operands. Attention is left alone, since its template does its own rounding.

    y = R.matmul(x, w)      ->      y = R.matmul(R.astype(x, "bfloat16"), rounded, "float32")

    Matmuls that `sensitive_matmuls` names keep their float32 weights.
    Without instructions for bfloat16, only weights are rounded: that still halves the bytes read.
    """

    rewriter = _Rounder
