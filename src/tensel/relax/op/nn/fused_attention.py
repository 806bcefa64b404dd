"""Attention as one operator, from the importer to the kernel template.

    softmax(f(query @ key)) @ value

Models differ in `f`: a scale, a bias, a causal mask, a soft cap. So `f` is an attribute, a short
program of elementwise operators on the scores. The template runs it on each tile of scores, and
never stores them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir.dtype import to_numpy
from tensel.ir.traversal import post_order
from tensel.relax.expr import Call, Constant, Expr, PrimValue, Tuple, Var
from tensel.relax.op.adjoints import adjoints_of
from tensel.relax.op.definition import OPERATORS, Operator, Shape, operator_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.nn.kv_cache import MaskOutside
from tensel.relax.op.nn.softmax_matmul import SoftmaxMatmul
from tensel.relax.op.shape_rules import ShapeRules, need_at_least
from tensel.relax.op.terms import Term, apply, as_operand, or_zeros, value_of
from tensel.relax.struct_info import Dims

# The operators that a score program may use. Each element of their result needs only one score.
SCORE_OPERATORS = Elementwise, MaskOutside

# An operator's name, its attributes as pairs, and its operands. An operand is a number with its
# dtype, or a position among the values: the raw scores, the extra tensors, then each step's result.
Step = tuple[str, tuple[tuple[str, Any], ...], tuple[int | tuple[float, str], ...]]


class FusedAttention(Operator, name="fused_attention"):
    """Takes query (..., queries, D), key (..., D, keys), value (..., keys, E) and extra tensors.

    The extra tensors are the other operands of `score_steps`, and broadcast to the scores. With
    `drops_nan`, weights that are NaN count as 0, so a query that sees no key gives zeros.
    """

    score_steps: tuple[Step, ...]
    drops_nan: bool

    operands = ("tensor", "tensor", "tensor", "tensors")

    def _run_score_steps(self, raw: Any, extras: Sequence[Any], step: Callable[..., Any]) -> Any:
        """Runs the score program. `step(operator, *operands)` gives the result of one step."""
        values, result = [raw, *extras], raw
        for name, attrs, operands in self.score_steps:
            if not issubclass(OPERATORS.get(name, object), SCORE_OPERATORS):
                raise ModelError(f"{name} is no elementwise operator, so it cannot modify scores")
            if any(isinstance(each, int) and each >= len(values) for each in operands):
                raise ModelError(f"an operand of {name} on the scores is missing")
            args = (
                values[each] if isinstance(each, int) else tir.const(*each) for each in operands
            )
            values.append(result := step(OPERATORS[name](**dict(attrs)), *args))
        return result

    def result_dtype(self, *operands: str) -> Any:
        query, key, value, *extras = operands

        def step(operator: Operator, *args: Any) -> Any:
            return operator.result_dtype(*(arg for arg in args if isinstance(arg, str)))

        scores = self._run_score_steps(Matmul("").result_dtype(query, key), extras, step)
        return SoftmaxMatmul(self.drops_nan).result_dtype(scores, value)

    def result_shape(
        self, rules: ShapeRules, query: te.Tensor, key: te.Tensor, value: te.Tensor, extras: Any
    ) -> Shape:
        need_at_least("the rank of the query and the key", min(query.ndim, key.ndim), 2)
        scores = te.Tensor(rules.simplify(Matmul("").result_shape(rules, query, key)), value.dtype)
        for extra in extras:
            rules.broadcast_to(extra.shape, scores.shape)

        def step(operator: Operator, *args: Any) -> te.Tensor:
            if isinstance(operator, MaskOutside):
                operator.check_shapes(rules, *args)
            return scores

        self._run_score_steps(scores, extras, step)
        return SoftmaxMatmul(self.drops_nan).result_shape(rules, scores, value)

    def compute(
        self, shape: Dims, query: te.Tensor, key: te.Tensor, value: te.Tensor, extras: Any
    ) -> te.Tensor:
        score_shape = (*shape[:-1], key.shape[-1])
        raw = Matmul("").compute(score_shape, query, key)
        scores = self._run_score_steps(
            raw, extras, lambda operator, *args: operator.compute(score_shape, *args)
        )
        return SoftmaxMatmul(self.drops_nan).compute(shape, scores, value)

    def evaluate(self, query: np.ndarray, key: np.ndarray, value: np.ndarray, extras: Any) -> Any:
        def step(operator: Operator, *args: Any) -> np.ndarray:
            arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
            dtype = operator.result_dtype(*(array.dtype.name for array in arrays))
            plain = (arg if isinstance(arg, np.ndarray) else arg.value for arg in args)
            return np.asarray(operator.evaluate(*plain)).astype(to_numpy(dtype))

        scores = self._run_score_steps(step(Matmul(""), query, key), extras, step)
        return SoftmaxMatmul(self.drops_nan).evaluate(scores, value)

    def gradient(self, g: Term, y: Term, query: Term, key: Term, value: Term, extras: Any) -> Any:
        """Only the gradient of an extra tensor, such as a trained bias, stores all the scores."""
        operands = g, query, key, value, extras
        of_factors = apply(AttentionGradient(self.score_steps, self.drops_nan), *operands)
        return *of_factors, self.gradient_by_all_scores(*operands)[3:]

    def gradient_by_all_scores(
        self, g: Term, query: Term, key: Term, value: Term, extras: Sequence[Term]
    ) -> list[Any]:
        """The adjoints of the query, the key, the value and each extra. It computes the scores."""
        raw = query @ key
        scores = self._run_score_steps(raw, extras, apply)
        of_scores, of_value = SoftmaxMatmul(self.drops_nan).gradient(g, g, scores, value)
        of_raw, *of_extras = adjoints_of(scores, of_scores.astype(scores.dtype), [raw, *extras])
        return [*Matmul("").gradient(or_zeros(of_raw, raw), raw, query, key), of_value, *of_extras]


class AttentionGradient(Operator, name="attention_gradient"):
    """Takes the adjoint of a `FusedAttention`, then its operands.

    It gives the adjoints of the query, the key and the value. `decompose` computes all scores at
    once. The compiler has `BlockAttentionGradient` take a few queries at a time instead.
    """

    score_steps: tuple[Step, ...]
    drops_nan: bool

    operands, like = ("tensor", "tensor", "tensor", "tensor", "tensors"), (1, 2, 3)
    fixed_outputs = 3

    @property
    def forward(self) -> FusedAttention:
        return FusedAttention(self.score_steps, self.drops_nan)

    def result_dtype(self, *operands: str) -> Any:
        self.forward.result_dtype(*operands[1:])
        return operands[1:4]

    def check_shapes(self, rules: ShapeRules, g: te.Tensor, *operands: Any) -> None:
        result = self.forward.result_shape(rules, *operands)
        rules.same_shape(g.shape, result, "the adjoint and the attention")

    def decompose(self, builder: Any, *operands: Expr) -> Expr:
        adjoints = self.forward.gradient_by_all_scores(*map(as_operand, operands))
        return Tuple(each.expr for each in adjoints[:3])

    def evaluate(self, *arrays: Any) -> Any:
        *tensors, extras = arrays
        return value_of(self.decompose(None, *map(Constant, tensors), Tuple(map(Constant, extras))))


def is_score_step(call: Expr) -> bool:
    """Whether a score program can hold this call. Any scalar operand must be a constant."""
    if not isinstance(call, Call) or not isinstance(operator := operator_of(call), SCORE_OPERATORS):
        return False
    return all(
        kind == "tensor" or isinstance(getattr(arg, "value", None), tir.IntImm | tir.FloatImm)
        for kind, arg in zip(operator.operands, call.args, strict=False)
    )


def attention_of_steps(
    operands: Sequence[Expr], raw: Expr, steps: Sequence[tuple[Expr, Call]], drops_nan: bool = False
) -> Call:
    """Attention on a query, a key and a value, whose scores go through `steps`.

    Each step is the expression by which later steps refer to it, and its call. `raw` is the one
    by which they refer to `query @ key`. All their other operands become extra tensors.
    """
    inner = {id(raw), *(id(name) for name, _ in steps)}
    tensors = (arg for _, call in steps for arg in call.args if not isinstance(arg, PrimValue))
    extras = list({id(arg): arg for arg in tensors if id(arg) not in inner}.values())
    values = [raw, *extras, *(name for name, _ in steps)]
    positions = {id(value): position for position, value in enumerate(values)}

    def operand(arg: Any) -> int | tuple[float, str]:
        if isinstance(arg, PrimValue):
            return arg.value.value, arg.value.dtype  # type: ignore[attr-defined]
        return positions[id(arg)]

    program = tuple(
        (call.op.name, tuple(dict(call.attrs or {}).items()), tuple(map(operand, call.args)))  # type: ignore[attr-defined]
        for _, call in steps
    )
    return FusedAttention(program, drops_nan).call(*operands, Tuple(extras))


def fused_attention(query: Expr, key: Expr, value: Expr, modify: Callable[[Expr], Expr]) -> Call:
    """`softmax(modify(query @ key)) @ value`. The key has its features before its positions.

    `modify` builds nested calls of elementwise operators on its argument, and emits none of them.
    """
    raw = Var("scores")
    steps: list[tuple[Expr, Call]] = []
    from_scores = {id(raw)}
    for expr in post_order(modify(raw), lambda each: each.args if isinstance(each, Call) else ()):
        if isinstance(expr, Call) and any(id(arg) in from_scores for arg in expr.args):
            from_scores.add(id(expr))
            steps.append((expr, expr))
    return attention_of_steps([query, key, value], raw, steps)
