"""Instance, group and batch normalisation. They are public in `nn`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr
from tensel.relax.op.adjoints import added, adjoints_of
from tensel.relax.op.math.reductions import (
    moment_arrays,
    moments,
    widened,
    widened_array,
    widening_reader,
)
from tensel.relax.op.nn.normalization import AffineNorm, spread
from tensel.relax.op.nn.standardization import Standardize
from tensel.relax.op.shape_rules import (
    ShapeRules,
    as_axes,
    normalize_axes,
    normalize_axis,
)
from tensel.relax.op.terms import Term, apply, ops, or_zeros
from tensel.relax.struct_info import UNKNOWN_RANK, Dims
from tensel.tir.expr import PrimExpr


class InstanceNorm(AffineNorm, name="nn.instance_norm"):
    channel_axis: int
    axes: tuple[int, ...]

    operands = ("tensor", "tensor", "tensor")

    def _groups(self, channels: Any) -> tuple[Any, Any]:
        """The number of groups, and the channels in each."""
        return channels, 1

    def _grouped(self, shape: Sequence[Any]) -> tuple[int, tuple[Any, ...], list[int]]:
        """The channel axis, the shape with that axis split into groups, and its axes to reduce."""
        channel, *axes = normalize_axes([self.channel_axis, *self.axes], len(shape))
        grouped = *shape[:channel], *self._groups(shape[channel]), *shape[channel + 1 :]
        return channel, grouped, [channel + 1, *(axis + (axis > channel) for axis in axes)]

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *vectors: te.Tensor) -> None:
        normalize_axes([self.channel_axis, *self.axes], x.ndim)
        self._check_weights(rules, x, [self.channel_axis], vectors)

    def compute(self, shape: Dims, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        c, grouped, axes = self._grouped(shape)
        size = tir.max(grouped[c + 1], tir.const(1, "int64"))

        def value(*i: PrimExpr) -> PrimExpr:
            return widened(x[*i[:c], i[c] * size + i[c + 1], *i[c + 2 :]])

        standard = self._standardized(grouped, axes, value, *moments(grouped, axes, value))

        def ungrouped(*i: PrimExpr) -> Any:
            return standard(*i[:c], i[c] // size, i[c] % size, *i[c + 1 :])

        return self._affine(shape, [c], ungrouped, gamma, beta)

    def evaluate(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> Any:
        channel, shape, axes = self._grouped(x.shape)
        grouped = widened_array(x).reshape(shape)
        standard = self._standardized_array(grouped, *moment_arrays(grouped, axes))
        return self._affine_array(standard.reshape(x.shape), [channel], gamma, beta)

    def gradient(self, g: Term, y: Term, x: Term, gamma: Term, beta: Term) -> Any:
        (channel, shape, axes), x = self._grouped(x.shape), x.widened()
        grouped = apply(Standardize(tuple(axes), self.epsilon, True), x.reshape(shape))
        standard = grouped.reshape(x.shape)
        of_standard, *of_weights = self._affine_gradient(g.widened(), [channel], standard, gamma)
        return adjoints_of(standard, of_standard, [x]) + of_weights


def instance_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    channel_axis: int,
    axes: int | Iterable[int],
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Normalises to mean 0 and variance 1 over `axes`, separately for each sample and channel.

    The result is multiplied by `gamma` if `scale`, and `beta` is added if `center`. Both are
    vectors along `channel_axis`. `epsilon` is added to the variance.
    """
    norm = InstanceNorm(float(epsilon), bool(center), bool(scale), channel_axis, as_axes(axes))
    return norm.call(data, gamma, beta)


class GroupNorm(InstanceNorm, name="nn.group_norm"):
    num_groups: int

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *vectors: te.Tensor) -> None:
        rules.require_groups(x.shape[normalize_axis(self.channel_axis, x.ndim)], self.num_groups)
        super().check_shapes(rules, x, *vectors)

    def _groups(self, channels: Any) -> tuple[Any, Any]:
        return self.num_groups, channels // self.num_groups


def group_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    num_groups: int,
    channel_axis: int,
    axes: int | Iterable[int],
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Like `instance_norm`, with one mean and variance for each of `num_groups` channel groups."""
    options = float(epsilon), bool(center), bool(scale)
    return GroupNorm(*options, channel_axis, as_axes(axes), int(num_groups)).call(data, gamma, beta)


class BatchNorm(AffineNorm, name="nn.batch_norm"):
    axis: int
    momentum: float
    training: bool

    operands, like = ("tensor", "tensor", "tensor", "tensor", "tensor"), (0, 3, 4)
    fixed_outputs = 3
    fixed_rank = (UNKNOWN_RANK, 1, 1)

    def _axes(self, rank: int) -> tuple[int, list[int]]:
        channel = normalize_axis(self.axis, rank)
        return channel, [axis for axis in range(rank) if axis != channel]

    def _moving_average(self, moving: Any, current: Any) -> Any:
        return moving * (1 - self.momentum) + current * self.momentum if self.training else moving

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *vectors: te.Tensor) -> None:
        self._check_weights(rules, x, [self.axis], vectors)

    def compute(self, shapes: Sequence[Dims], x: te.Tensor, *vectors: te.Tensor) -> Any:
        gamma, beta, *moving = vectors
        channel, axes = self._axes(x.ndim)

        def reader(vector: te.Tensor) -> Any:
            return lambda *i: widened(vector[i[channel]])

        def updated(shape: Dims, old: te.Tensor, new: Any) -> te.Tensor:
            def at(c: PrimExpr) -> Any:
                return self._moving_average(widened(old[c]), new(*[c] * x.ndim)).astype(x.dtype)

            return te.compute(shape, at, "moving")

        value = widening_reader(x)
        used = moments(x.shape, axes, value) if self.training else tuple(map(reader, moving))
        standard = self._standardized(x.shape, axes, value, *used)
        result = self._affine(shapes[0], [channel], standard, gamma, beta)
        return [result, *map(updated, shapes[1:], moving, used)]

    def evaluate(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, *given: Any) -> Any:
        channel, axes = self._axes(x.ndim)
        x = widened_array(x)
        moving = [np.expand_dims(widened_array(each), axes) for each in given]
        mean, variance = moment_arrays(x, axes) if self.training else moving
        standard = self._standardized_array(x, mean, variance)
        updated = map(np.ravel, map(self._moving_average, moving, (mean, variance)))
        return [self._affine_array(standard, [channel], gamma, beta), *updated]

    def gradient(self, g: list[Any], y: list[Term], x: Term, gamma: Term, *vectors: Term) -> Any:
        (channel, axes), x = self._axes(x.ndim), x.widened()
        mean, variance = moving = [each.widened() for each in vectors[1:]]
        if self.training:
            standard = apply(Standardize(tuple(axes), self.epsilon, True), x)
        else:
            deviation = x - spread(mean, [channel], x.ndim)
            standard = deviation * spread(ops.rsqrt(variance + self.epsilon), [channel], x.ndim)
        of_result = or_zeros(g[0], y[0]).widened()
        of_standard, *of_weights = self._affine_gradient(of_result, [channel], standard, gamma)
        adjoints = adjoints_of(standard, of_standard, [x, *moving])
        for old, batch, adjoint in zip(moving, (ops.mean, ops.variance), g[1:], strict=True):
            if adjoint is not None:
                new = self._moving_average(old, batch(x, axes))
                adjoints = added(adjoints, adjoints_of(new, adjoint.widened(), [x, *moving]))
        return adjoints[0], *of_weights, *adjoints[1:]


def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> Call:
    """Batch normalisation of the channels along `axis`.

    Returns a tuple of the result, the moving mean and the moving variance. In `training` it uses
    the batch's own statistics, and each moving one becomes `(1 - momentum) * moving + momentum *
    batch`. Otherwise it uses the moving statistics, and returns them unchanged. `gamma`, `beta`,
    `epsilon`, `center` and `scale` are as for `instance_norm`.
    """
    options = float(epsilon), bool(center), bool(scale), axis, float(momentum), bool(training)
    return BatchNorm(*options).call(data, gamma, beta, moving_mean, moving_var)
