"""Converters of matmuls and norms."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np

from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.node import dtype_of, scalar, shape_of
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, op
from tensel.relax.struct_info import Dims
from tensel.tir.op import product


def affine(site: Site, x: Expr, weight: Expr | None, bias: Expr | None, spatial: int = 0) -> Expr:
    """`x * weight + bias`, with both along the axis that has `spatial` others after it."""
    for apply, each in (op.multiply, weight), (op.add, bias):
        if each is not None:
            x = apply(x, op.expand_dims(site.operand(each, site.working), range(-spatial, 0)))
    return x


def factors(site: Site, a: Expr, b: Expr) -> tuple[Expr, Expr, str | None]:
    """The operands of a matmul or a convolution, and its `out_dtype`.

    Floats of 16 bits stay as they are and are summed in float32, which is what tensor cores do.
    """
    a, b = site.emit(a), site.emit(b)
    if dtypes.is_half(site.dtype) and dtype_of(a) == dtype_of(b) == site.dtype:
        return a, b, site.working
    return site.wide(a), site.wide(b), None


def _matmul(site: Site, a: Expr, b: Expr) -> Expr:
    return op.matmul(*factors(site, a, b))


def linear(site: Site, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    return affine(site, _matmul(site, x, op.permute_dims(weight)), None, bias)


def _addmm(site: Site, c: Expr, a: Expr, b: Expr, *, beta: Any, alpha: Any) -> Expr:
    def scaled(x: Expr, factor: Any) -> Expr:
        is_one = isinstance(factor, int | float) and factor == 1
        return x if is_one else op.multiply(x, site.wide(factor))

    result = scaled(_matmul(site, a, b), alpha)
    is_ignored = isinstance(beta, int | float) and beta == 0
    return result if is_ignored else op.add(result, scaled(site.wide(c), beta))


def _addbmm(site: Site, c: Expr, a: Expr, b: Expr, *, beta: Any, alpha: Any) -> Expr:
    """The sum over the batch joins that of the matmul."""
    (batch, rows, depth), columns = shape_of(a), shape_of(b)[2]
    a = reshaped(op.permute_dims(a, [1, 0, 2]), rows, batch * depth)
    return _addmm(site, c, a, reshaped(b, batch * depth, columns), beta=beta, alpha=alpha)


def _trilinear(site: Site, a: Expr, b: Expr, c: Expr, *axes: Any) -> Expr:
    """`axes` has those that each operand lacks, and then those to sum over."""
    letters = ascii_lowercase[: len(shape_of(a)) + len(axes[0])]
    *operands, result = (
        "".join(x for x in letters if x not in [letters[axis] for axis in each])
        for each in axes[:4]
    )
    return op.einsum(list(map(site.wide, (a, b, c))), f"{','.join(operands)}->{result}")


def _statistics(x: Expr, axes: Sequence[int], epsilon: Expr) -> list[Expr]:
    """The mean, and the reciprocal of the standard deviation."""
    variance = op.variance(x, axes, True)
    return [op.mean(x, axes, True), op.rsqrt(op.add(variance, epsilon))]


def _or_ones(site: Site, weight: Expr | None, shape: Dims) -> Expr:
    """A weight of a norm in the working dtype. The graph's norms need one even if it is omitted."""
    return op.ones(shape, site.working) if weight is None else site.operand(weight, site.working)


def _layer_norm(
    site: Site, x: Expr, shape: Sequence[Size], weight: Expr | None, bias: Expr | None, eps: float
) -> list[Expr]:
    x, axes = site.wide(x), range(-len(shape), 0)
    gamma, beta = (_or_ones(site, each, shape_of(x)[-len(shape) :]) for each in (weight, bias))
    result = op.nn.layer_norm(x, gamma, beta, axes, eps, bias is not None, weight is not None)
    return [result, *_statistics(x, axes, site.wide(eps))]


def _rms_norm(
    site: Site, x: Expr, shape: Sequence[Size], weight: Expr | None, eps: float | None
) -> Expr:
    x, eps = site.wide(x), float(np.finfo(site.working).eps) if eps is None else eps
    gamma = _or_ones(site, weight, shape_of(x)[-len(shape) :])
    return op.nn.rms_norm(x, gamma, range(-len(shape), 0), eps)


def _batch_norm(
    site: Site,
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    momentum: float,
    eps: float,
) -> list[Expr]:
    """Inference only. The running statistics give a scale and shifts that fold to constants."""
    x, mean, variance = (site.operand(each, site.working) for each in (x, mean, variance))
    scale = site.emit(affine(site, op.rsqrt(op.add(variance, scalar(eps, x))), weight, None))
    spatial = len(shape_of(x)) - 2
    centred = affine(site, x, None, op.negative(mean), spatial)
    empty = op.zeros([0], site.working)
    return [affine(site, centred, scale, bias, spatial), empty, empty]


def _group_norm(
    site: Site, x: Expr, weight: Expr | None, bias: Expr | None, *sizes: Any
) -> list[Expr]:
    *_, count, eps = sizes
    x, (groups,) = site.wide(x), site.fixed([count], "groups")
    batch, channels, *space = shape_of(x)
    gamma, beta = (_or_ones(site, each, (channels,)) for each in (weight, bias))
    axes, flags = range(2, 2 + len(space)), (bias is not None, weight is not None)
    result = op.nn.group_norm(x, gamma, beta, groups, 1, axes, eps, *flags)
    rows = reshaped(x, batch, groups, channels // groups * product(space))
    return [result, *(op.squeeze(each, [2]) for each in _statistics(rows, [2], site.wide(eps)))]


CONVERTERS: dict[str, Converter] = {
    "_fused_rms_norm": lambda site, *args: [_rms_norm(site, *args)],
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_trilinear": _trilinear,
    "addbmm.default": _addbmm,
    "addmm.default": _addmm,
    "baddbmm.default": _addmm,
    "bmm.default": _matmul,
    "linear.default": linear,
    "matmul.default": _matmul,
    "mm.default": _matmul,
    "native_group_norm": _group_norm,
    "native_layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}
