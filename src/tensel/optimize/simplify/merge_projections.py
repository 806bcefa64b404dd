"""Merges the projections that give an attention its queries, keys and values into one matmul."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.span import merge_spans
from tensel.relax import op
from tensel.relax.analysis.variables import count_uses, used_vars
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.op.definition import definition_of, operator_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.movement.manipulate import BroadcastTo, PermuteDims
from tensel.relax.op.movement.views import View
from tensel.relax.op.nn.fused_attention import FusedAttention
from tensel.relax.op.nn.multi_head_attention import Attention
from tensel.relax.rewriting.rewriter import RewritePass, Rewriter, dtype_of, with_span

# The most operators that may lie between a projection and its attention.
_MAX_BETWEEN = 12

_weights, _bias = is_const().satisfies(lambda w: w.array.ndim == 2), is_const()
_matmul = is_op("relax.matmul")(wildcard(), _weights)
_add_bias = wildcard() + _bias


class _Projection(NamedTuple):
    """`var = x @ weights + bias`, perhaps cast to another dtype."""

    var: relax.Var
    matmul: relax.Call
    weights: np.ndarray
    bias: np.ndarray


class _Merger(Rewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        # For each projection to merge, all the projections of the same input.
        self._siblings: dict[relax.Var, list[_Projection]] = {}
        # For each projection that is merged already, its columns of the merged matmul.
        self._slices: dict[relax.Var, relax.Call] = {}

    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> Any:
        uses, by_input = count_uses(block), defaultdict(list)
        reader = {var: binding for binding in block.bindings for var in used_vars(binding)}

        def only_reader(var: relax.Var) -> relax.Binding | None:
            return reader[var] if uses[var] == 1 and isinstance(var, relax.DataflowVar) else None

        for binding in block.bindings:
            found = _projection(binding, only_reader(binding.var))
            if found is not None and _reaches_attention(found.var, only_reader):
                if isinstance(operator_of((cast := reader[found.var]).value), AsType):
                    found = found._replace(var=cast.var)
                kinds = found.weights.dtype, found.bias.dtype, dtype_of(found.var)
                by_input[found.matmul.args[0], kinds].append(found)
        for siblings in (each for each in by_input.values() if len(each) > 1):
            self._siblings.update((each.var, siblings) for each in siblings)
        return super().visit_dataflow_block_(block)

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        if binding.var not in self._siblings:
            super().visit_var_binding_(binding)
            return
        if binding.var not in self._slices:
            self._merge(self._siblings[binding.var])
        self.rebind(binding, self.builder_.normalize(self._slices[binding.var]))

    def _merge(self, siblings: list[_Projection]) -> None:
        weights = relax.Constant(np.concatenate([each.weights for each in siblings], -1))
        bias = relax.Constant(np.concatenate([each.bias for each in siblings]))
        first = siblings[0].matmul
        matmul = definition_of(first).call(self.visit_expr(first.args[0]), weights)
        span = merge_spans(each.matmul.span for each in siblings)
        merged, end = self.builder_.emit(with_span(op.add(matmul, bias), span)), 0
        if (dtype := dtype_of(siblings[0].var)) != dtype_of(merged):
            merged = self.builder_.emit(with_span(op.astype(merged, dtype), span))
        for each in siblings:
            start, end = end, end + len(each.bias)
            self._slices[each.var] = op.strided_slice(merged, [-1], [start], [end])


def _projection(binding: relax.Binding, reader: relax.Binding | None) -> _Projection | None:
    """The projection that a binding starts. `reader` is the only binding that uses it, if any."""
    match = None if reader is None else _matmul.extract_matched_expr(binding.value)
    if reader is None or match is None or not dtypes.is_float(dtype := dtype_of(binding.value)):
        return None
    matmul, weights = match[_matmul], match[_weights].array
    columns = weights.shape[1]
    added = _add_bias.extract_matched_expr(reader.value)
    if added is not None and added[_bias].array.shape == (columns,):
        return _Projection(reader.var, matmul, weights, added[_bias].array)
    # Without a bias, add -0.0, which leaves every float unchanged.
    return _Projection(binding.var, matmul, weights, np.full(columns, -0.0, dtypes.to_numpy(dtype)))


def _reaches_attention(var: relax.Var, only_reader: Any) -> bool:
    """Whether `var` feeds only an attention, which can read its slice without a copy."""
    for _ in range(_MAX_BETWEEN):
        if (binding := only_reader(var)) is None:
            return False
        operator, var = operator_of(binding.value), binding.var
        if isinstance(operator, FusedAttention | Attention):
            return True
        if not isinstance(operator, View | PermuteDims | BroadcastTo | Elementwise):
            return False
    return False


class MergeProjections(RewritePass):
    """One wide matmul reads the input once, and needs one thread barrier instead of three.

    q = R.matmul(x, wq)                     qk = R.matmul(x, concat(wq, wk))
    k = R.matmul(x, wk)             ->      q, k = qk[..., :n], qk[..., n:]
    """

    rewriter = _Merger
