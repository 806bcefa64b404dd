"""Recognises an attention that an exporter wrote as two matmuls and a softmax."""

from __future__ import annotations

from collections import Counter

from tensel import relax
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.pattern import are_equal_dims
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.op.nn.fused_attention import attention_of_steps, is_score_step
from tensel.relax.rewriting.rewriter import RewritePass, rank_of
from tensel.relax.struct_info import Dims, dims_of

# The most operators that may lie between the first matmul and the softmax.
_MAX_STEPS = 24

_matmul = is_op("relax.matmul")
_query, _key, _value, _scores = wildcard(), wildcard(), wildcard(), wildcard()
_first_matmul = _matmul(_query, _key).has_attr({"out_dtype": ""})
_softmax = is_op("relax.nn.softmax")(_scores)
_zero = is_const().satisfies(lambda zero: zero.array.size == 1 and zero.array.item() == 0)
# PyTorch's exporter writes this, so that a query which sees no key gives zeros.
_without_nan = is_op("relax.where")(
    is_op("relax.isnan")(_softmax).used_at_most(1), _zero, _softmax.used_at_most(2)
)
_weights = (_softmax | _without_nan).used_at_most(1)

_Steps = list[tuple[relax.Expr, relax.Call]]


class _Recognizer(PatternRewriter):
    @rule(_matmul(_weights, _value).has_attr({"out_dtype": ""}))
    def _attention(self, call: relax.Call, match: Match) -> relax.Expr | None:
        scores, value = match[_scores], match[_value]
        score_dims, result = dims_of(scores.struct_info), dims_of(call.struct_info)
        if score_dims is None or result is None or not 2 <= rank_of(value) <= len(score_dims):
            return None
        is_over_keys = match.operator(_softmax).axis in (-1, len(score_dims) - 1)
        if not is_over_keys or not are_equal_dims(score_dims[:-1], result[:-1]):
            return None
        if (found := self._steps_to(scores, score_dims)) is None:
            return None
        first, steps = found
        operands = first[_query], first[_key], value
        raw = first.operands[_first_matmul]
        return attention_of_steps(operands, raw, steps, drops_nan=_without_nan in match)

    def _steps_to(self, scores: relax.Expr, score_dims: Dims) -> tuple[Match, _Steps] | None:
        """The matmul that the scores come from, and the elementwise calls between, in order.

        None if there is no such matmul, or if something else uses one of those values.
        """
        first: Match | None = None
        steps: _Steps = []
        follows_matmul: dict[relax.Expr, bool] = {}

        def visit(expr: relax.Expr, depth: int) -> bool:
            """Whether `expr` is the matmul, or is computed from it by score operators."""
            nonlocal first
            if not isinstance(expr, relax.Var):
                return False
            if expr not in follows_matmul:
                follows_matmul[expr] = False
                source = self.source_of(expr)
                if depth > _MAX_STEPS or not are_equal_dims(dims_of(expr.struct_info), score_dims):
                    return False
                if first is None and (found := self.match(_first_matmul, expr)):
                    if min(rank_of(found[_query]), rank_of(found[_key])) >= 2:
                        first, follows_matmul[expr] = found, True
                elif isinstance(source, relax.Call) and is_score_step(source):
                    # A list, because every operand must be visited.
                    operands_follow = [visit(arg, depth + 1) for arg in source.args]
                    if any(operands_follow):
                        follows_matmul[expr] = True
                        steps.append((expr, source))
            return follows_matmul[expr]

        if not visit(scores, 0) or first is None:
            return None
        inner_uses = Counter([scores, *(arg for _, call in steps for arg in call.args)])
        values = (expr for expr, follows in follows_matmul.items() if follows)
        is_private = all(self.use_count(value) <= inner_uses[value] for value in values)
        return (first, steps) if is_private else None


class RecognizeAttention(RewritePass):
    """Joins two matmuls, the softmax between them, and any elementwise operators on the scores.

    s = R.add(R.matmul(q, k), mask)
    y = R.matmul(R.nn.softmax(s), v)    ->    y = R.fused_attention(q, k, v, (mask,), steps=[add])
    """

    rewriter = _Recognizer
