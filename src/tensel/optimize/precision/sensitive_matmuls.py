"""Finds the matmuls where rounding to bfloat16 adds the most error for the time that it saves."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import relax
from tensel.relax.analysis.variables import used_vars
from tensel.relax.op.definition import operator_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.movement.manipulate import BroadcastTo, PermuteDims
from tensel.relax.op.movement.views import View
from tensel.relax.op.nn.convolution import Convolution
from tensel.relax.op.nn.fused_attention import FusedAttention
from tensel.relax.op.nn.multi_head_attention import Attention

# A model's first or last matmuls stay in float32 if they hold at most this share of its weights.
_END_SHARE = 1 / 100


def find_sensitive_matmuls(bindings: Sequence[relax.Binding]) -> set[relax.Var]:
    """The variables of the matmuls and convolutions that should keep float32 weights."""
    return _small_first_and_last(bindings) | _value_projections(bindings)


def _small_first_and_last(bindings: Sequence[relax.Binding]) -> set[relax.Var]:
    """The first and the last matmuls with constant weights, if they are small."""
    sizes = {
        each.var: weights.array.size
        for each in bindings
        if isinstance(call := each.value, relax.Call)
        and isinstance(operator_of(call), Matmul | Convolution)
        and isinstance(weights := call.args[1], relax.Constant)
    }
    after_a_matmul, before_a_matmul = set[relax.Var](), set[relax.Var]()
    for each in bindings:
        if any(var in sizes or var in after_a_matmul for var in used_vars(each.value)):
            after_a_matmul.add(each.var)
    for each in reversed(bindings):
        if each.var in sizes or each.var in before_a_matmul:
            before_a_matmul.update(used_vars(each.value))
    max_size = _END_SHARE * sum(sizes.values())
    ends = sizes.keys() - after_a_matmul, sizes.keys() - before_a_matmul
    return {var for end in ends if sum(map(sizes.__getitem__, end)) <= max_size for var in end}


def _value_projections(bindings: Sequence[relax.Binding]) -> set[relax.Var]:
    """The matmuls that give an attention its values.

    Attention averages rows of values. That cancels each row's own rounding error, but not the
    error of the projection's weights, which all rows share.
    """
    values, found = set[relax.Var](), set[relax.Var]()
    for each in reversed(bindings):
        match operator_of(each.value), each.value:
            case Attention() | FusedAttention(), relax.Call(args=(_, _, x, *_)):
                values.update(used_vars(x))
            case Matmul(), _ if each.var in values:
                found.add(each.var)
            case View() | PermuteDims() | BroadcastTo() | Elementwise(), call if each.var in values:
                if len(sources := used_vars(call)) == 1:
                    values.update(sources)
    return found
