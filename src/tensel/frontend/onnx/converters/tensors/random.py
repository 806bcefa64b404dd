"""Converters of the random operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel.frontend.building import control_flow
from tensel.frontend.building.indices import require_true
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, shape_of, widened
from tensel.frontend.building.random import categorical, draw, normal, uniform
from tensel.frontend.building.sequence import Value
from tensel.frontend.onnx.files import dtype_of_code
from tensel.relax import Expr, const, op
from tensel.relax.op.shape_rules import among, need_rank


def _random(distribution: Callable[..., Expr]) -> Converter:
    """The converter of an operator with the attribute `shape`, or with an input `like` instead."""

    def convert(
        *like: Expr, dtype: int = 0, seed: float | None = None, node: Node, **rest: Any
    ) -> Expr:
        shape = shape_of(like[0]) if like else rest.pop("shape")
        chosen = dtype_of(like[0]) if like and not dtype else dtype_of_code(dtype)
        return distribution(node, shape, chosen, seed, **rest)

    return convert


def _bernoulli(
    probabilities: Expr, *, dtype: int = 0, seed: float | None = None, node: Node
) -> Expr:
    """Draws in float64, so that even a tiny probability is met as often as it should be."""
    is_met = op.less(
        draw(node, shape_of(probabilities), "float64", seed), cast(probabilities, "float64")
    )
    return op.astype(is_met, dtype_of_code(dtype) if dtype else dtype_of(probabilities))


def _multinomial(
    logits: Expr, *, dtype: int, sample_size: int, seed: float | None = None, node: Node
) -> Expr:
    need_rank("the input", shape_of(logits), 2)
    batch, classes = shape_of(logits)
    chosen = among("the dtype of the samples", dtype_of_code(dtype), ("int32", "int64"))
    node.rules.require((classes > 0) | (batch * sample_size == 0), "there is no class to draw")
    logits = widened(node, logits)
    weights = op.exp(op.subtract(logits, op.max(logits, [1], True)))
    return op.astype(categorical(node, weights, sample_size, seed), chosen)


def _dropout(
    x: Expr,
    ratio: Expr | float | None = None,
    training_mode: Expr | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> list[Value]:
    """At inference nothing is dropped, whatever the ratio."""
    outputs = range(node.outputs)

    def infer() -> list[Value]:
        results = x, op.ones_like(x, "bool" if node.opset >= 10 else None)
        return [node.emit(results[each]) for each in outputs]

    def train() -> list[Value]:
        # Only opsets where `ratio` is an input can train. Left out, that input is 0.5.
        given = cast(ratio, "float64") if isinstance(ratio, Expr) else const(0.5, "float64")
        share, one = op.reshape(given, []), const(1, "float64")
        fits = op.logical_and(op.greater_equal(share, const(0, "float64")), op.less(share, one))
        require_true(node, fits, "the ratio must be at least 0 and below 1")
        wide = "float64" if dtype_of(x) == "float64" else "float32"
        mask = op.greater_equal(draw(node, shape_of(x), wide, seed), op.astype(share, wide))
        scale = op.astype(op.divide(one, op.subtract(one, share)), wide)
        kept = op.multiply(op.multiply(cast(x, wide), op.astype(mask, wide)), scale)
        results = op.astype(kept, dtype_of(x)), mask
        return [node.emit(results[each]) for each in outputs]

    if training_mode is None:
        return infer()
    return control_flow.branch(
        node, node.single(training_mode, "a mode").astype("bool"), train, infer
    )


CONVERTERS: dict[str, Converter] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _random(normal),
    "RandomNormalLike": _random(normal),
    "RandomUniform": _random(uniform),
    "RandomUniformLike": _random(uniform),
}
