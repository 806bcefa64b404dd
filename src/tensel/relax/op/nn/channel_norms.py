"""Instance, group and batch normalisation. They are public in `nn`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, in_domain
from tensel.relax.op.math.reductions import moment_arrays, moments, per_row, widened, widened_array
from tensel.relax.op.shape_rules import ShapeRules, as_axes, normalize_axes, normalize_axis
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


class ChannelNorm(Operator):
    """Operands: the data, then vectors with an element for each channel: gamma, beta, ..."""

    epsilon: float
    center: bool
    scale: bool

    def result_dtype(self, *operands: str) -> str:
        in_domain("floats", *operands)
        return max(operands)  # The known dtypes are equal, and an unknown one is "", the least.

    def _check(self, rules: ShapeRules, channels: PrimExpr, vectors: Sequence[te.Tensor]) -> None:
        for vector in vectors:
            rules.same_shape([channels], vector.shape, "the channels and the weights")

    def _standardized(self, shape: Dims, axes: list[int], value: Any, mean: Any, var: Any) -> Any:
        """A reader of `(value - mean) / sqrt(var + epsilon)`, with one square root for each row."""
        factor = per_row(shape, axes, lambda *i: tir.rsqrt(var(*i) + self.epsilon), "factor")
        return lambda *i: (value(*i) - mean(*i)) * factor(*i)

    def _affine(self, shape: Dims, axis: int, value: Any, gamma: Any, beta: Any) -> te.Tensor:
        """`value * gamma + beta` along the channel `axis`, as far as `scale` and `center` ask."""

        def at(*i: PrimExpr) -> Any:
            scaled = value(*i) * widened(gamma[i[axis]]) if self.scale else value(*i)
            return (scaled + widened(beta[i[axis]]) if self.center else scaled).astype(beta.dtype)

        return te.compute(shape, at, self.op.name.rpartition(".")[2])

    def _affine_array(self, x: np.ndarray, axis: int, gamma: np.ndarray, beta: np.ndarray) -> Any:
        x = x.swapaxes(axis, -1) * (widened_array(gamma) if self.scale else 1)
        return (x + widened_array(beta) if self.center else x).swapaxes(axis, -1)


class InstanceNorm(ChannelNorm, name="nn.instance_norm"):
    channel_axis: int
    axes: tuple[int, ...]

    operands, like = ("tensor", "tensor", "tensor"), 0

    def _groups(self, channels: Any) -> tuple[Any, Any]:
        """The number of groups, and the channels in each."""
        return channels, 1

    def _grouped(self, shape: Sequence[Any]) -> tuple[int, tuple[Any, ...], list[int]]:
        """The channel axis, the shape with that axis split into groups, and its axes to reduce."""
        channel, *axes = normalize_axes([self.channel_axis, *self.axes], len(shape))
        grouped = *shape[:channel], *self._groups(shape[channel]), *shape[channel + 1 :]
        return channel, grouped, [channel + 1, *(axis + (axis > channel) for axis in axes)]

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *vectors: te.Tensor) -> None:
        channels = x.shape[self._grouped(x.shape)[0]]
        groups, size = self._groups(channels)
        message = "{} channels do not divide into {} groups"
        rules.require(groups * size == channels, message, channels, groups)
        self._check(rules, channels, vectors)

    def compute(self, shape: Dims, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        c, grouped, axes = self._grouped(shape)
        size = tir.max(grouped[c + 1], tir.const(1, "int64"))

        def value(*i: PrimExpr) -> PrimExpr:
            return widened(x[*i[:c], i[c] * size + i[c + 1], *i[c + 2 :]])

        standard = self._standardized(grouped, axes, value, *moments(grouped, axes, value))

        def ungrouped(*i: PrimExpr) -> Any:
            return standard(*i[:c], i[c] // size, i[c] % size, *i[c + 1 :])

        return self._affine(shape, c, ungrouped, gamma, beta)

    def evaluate(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> Any:
        channel, shape, axes = self._grouped(x.shape)
        grouped = widened_array(x).reshape(shape)
        mean, variance = moment_arrays(grouped, axes)
        standard = (grouped - mean) / np.sqrt(variance + self.epsilon)
        return self._affine_array(standard.reshape(x.shape), channel, gamma, beta)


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

    def _groups(self, channels: Any) -> tuple[Any, Any]:
        if self.num_groups < 1:
            raise ModelError(f"cannot have {self.num_groups} groups")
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


class BatchNorm(ChannelNorm, name="nn.batch_norm"):
    axis: int
    momentum: float
    training: bool

    operands, like = ("tensor", "tensor", "tensor", "tensor", "tensor"), (0, 3, 4)
    fixed_outputs = 3

    def _axes(self, rank: int) -> tuple[int, list[int]]:
        channel = normalize_axis(self.axis, rank)
        return channel, [axis for axis in range(rank) if axis != channel]

    def _moving_average(self, moving: Any, current: Any) -> Any:
        return moving * (1 - self.momentum) + current * self.momentum if self.training else moving

    def result_rank(self, *ranks: int) -> list[int]:
        return [ranks[0], 1, 1]

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *vectors: te.Tensor) -> list[Dims]:
        self._check(rules, x.shape[self._axes(x.ndim)[0]], vectors)
        return [x.shape, vectors[2].shape, vectors[3].shape]

    def compute(self, shapes: Sequence[Dims], x: te.Tensor, *vectors: te.Tensor) -> Any:
        gamma, beta, *moving = vectors
        channel, axes = self._axes(x.ndim)

        def reader(vector: te.Tensor) -> Any:
            return lambda *i: widened(vector[i[channel]])

        def value(*i: PrimExpr) -> PrimExpr:
            return widened(x[i])

        def updated(shape: Dims, old: te.Tensor, new: Any) -> te.Tensor:
            def at(c: PrimExpr) -> Any:
                return self._moving_average(widened(old[c]), new(*[c] * x.ndim)).astype(x.dtype)

            return te.compute(shape, at, "moving")

        used = moments(x.shape, axes, value) if self.training else tuple(map(reader, moving))
        standard = self._standardized(x.shape, axes, value, *used)
        result = self._affine(shapes[0], channel, standard, gamma, beta)
        return [result, *map(updated, shapes[1:], moving, used)]

    def evaluate(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, *given: Any) -> Any:
        channel, axes = self._axes(x.ndim)
        x = widened_array(x)
        moving = [np.expand_dims(widened_array(each), axes) for each in given]
        mean, variance = moment_arrays(x, axes) if self.training else moving
        standard = (x - mean) / np.sqrt(variance + self.epsilon)
        updated = map(np.ravel, map(self._moving_average, moving, (mean, variance)))
        return [self._affine_array(standard, channel, gamma, beta), *updated]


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
