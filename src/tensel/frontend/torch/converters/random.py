"""Converters of random operators. They match PyTorch's distributions, but not its numbers."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.frontend.building.indices import require_true
from tensel.frontend.building.node import scalar, shape_of
from tensel.frontend.building.random import categorical, draw, integers, normal, uniform
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.relax import Expr, const, op
from tensel.relax.op.selection.sorting import Extremes
from tensel.relax.struct_info import as_dims


def _unit(site: Site, shape: Sequence[Size]) -> Expr:
    return draw(site, shape, "float64", None)


def _uniform(site: Site, shape: Sequence[Size], low: float = 0, high: float = 1) -> Expr:
    return uniform(site, shape, site.dtype, None, low, high)


def _normal(site: Site, mean: Operand, deviation: Operand, size: Sequence[Size] = ()) -> Expr:
    """A tensor of the given `size`, or else of the shape that the operands broadcast to."""
    if isinstance(deviation, Expr):
        require_true(
            site, (site.term(deviation) >= 0).expr, "all standard deviations must be at least 0"
        )
    shapes = (shape_of(each) for each in (mean, deviation) if isinstance(each, Expr))
    unit = normal(site, site.rules.broadcast(as_dims(size), *shapes), site.working, None, 0, 1)
    return op.add(op.multiply(unit, site.wide(deviation)), site.wide(mean))


def _integers(site: Site, low: Size, high: Size, shape: Sequence[Size]) -> Expr:
    first, end = as_dims([low, high])
    site.rules.require(first < end, "there is no integer from {} to below {}", first, end)
    return integers(site, shape, first, end)


def _bernoulli(site: Site, x: Expr, probability: Operand | None = None) -> Expr:
    given = x if probability is None else probability
    share = site.term(given, "float64")
    if isinstance(given, Expr):
        require_true(
            site, ((share >= 0) & (share <= 1)).expr, "all probabilities must be from 0 to 1"
        )
    return op.less(_unit(site, shape_of(x)), share.expr)


def _exponential(site: Site, shape: Sequence[Size]) -> Expr:
    """Exponentially distributed, with a mean of 1."""
    return op.negative(op.log(op.subtract(const(1, "float64"), _unit(site, shape))))


def _multinomial(site: Site, weights: Expr, count: Size, replacement: bool) -> Expr:
    """Samples classes in proportion to their weights.

    Without replacement, each class gets an exponential draw over its weight, and the smallest win.
    """
    (samples,) = as_dims([count])
    weights = site.operand(weights, "float64")
    zero = scalar(0, weights)
    is_valid = op.logical_and(op.greater_equal(weights, zero), op.isfinite(weights))
    is_valid = op.logical_and(is_valid, op.greater(op.max(weights, [-1], True), zero))
    require_true(site, is_valid, "the weights must be finite, not negative and not all zero")
    if replacement:
        return categorical(site, weights, samples, None)
    scores = op.divide(_exponential(site, shape_of(weights)), weights)
    return Extremes(-1, False).call(scores, samples)[1]


def _random_leaky_relu(
    site: Site, x: Expr, noise: Expr, low: Operand, high: Operand, is_training: bool
) -> list[Expr]:
    """The result, and the factor of each element. Outside training, the slope is the mean."""
    x, low, high = map(site.wide, (x, low, high))
    share = site.wide(_unit(site, shape_of(x)) if is_training else 0.5)
    slopes = op.add(low, op.multiply(op.subtract(high, low), share))
    factors = op.where(op.greater(x, scalar(0, x)), scalar(1, x), slopes)
    return [op.multiply(x, factors), factors if is_training else noise]


CONVERTERS: dict[str, Converter] = {
    "bernoulli": _bernoulli,
    "exponential": lambda site, x, rate: op.divide(
        _exponential(site, shape_of(x)), site.operand(rate, "float64")
    ),
    "multinomial": _multinomial,
    "normal": _normal,
    "normal_functional": lambda site, x, mean, deviation: _normal(
        site, mean, deviation, shape_of(x)
    ),
    "rand": lambda site, shape: _uniform(site, shape),
    "rand_like": lambda site, x: _uniform(site, shape_of(x)),
    "randint.default": lambda site, high, shape: _integers(site, 0, high, shape),
    "randint.low": _integers,
    "randint_like.default": lambda site, x, high: _integers(site, 0, high, shape_of(x)),
    "randint_like.low_dtype": lambda site, x, low, high: _integers(site, low, high, shape_of(x)),
    "randn": lambda site, shape: _normal(site, 0, 1, shape),
    "randn_like": lambda site, x: _normal(site, 0, 1, shape_of(x)),
    "randperm": lambda site, count: op.argsort(_unit(site, [count]), 0, False, "int64"),
    "rrelu_with_noise_functional": _random_leaky_relu,
    "uniform": lambda site, x, low, high: _uniform(site, shape_of(x), low, high),
}
