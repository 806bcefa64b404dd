"""FlowNet's correlation layer, which compares each patch of one image with patches of another."""

from __future__ import annotations

from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.shape_rules import among, need_at_least, need_rank
from tensel.relay.op.positions import as_scalar
from tensel.relay.op.record import Ints
from tensel.relay.op.table import CallSite, operator


@operator("nn.correlation", "CorrelationAttrs")
def correlation(
    site: CallSite,
    data1: relax.Expr,
    data2: relax.Expr,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Ints,
    is_multiply: bool,
    layout: str,
) -> Any:
    """The mean product, or absolute difference, of patches, with a channel for each displacement.

    Patches lie `stride1` apart, and displacements `stride2` apart.
    """
    among("the layout", layout, ("NCHW",))
    dims = site.same_shape(site.dims(data1), site.dims(data2), "the images")
    need_rank("each image", dims, 4)
    need_at_least("kernel_size and each stride", min(kernel_size, stride1, stride2), 1)
    need_at_least("max_displacement", max_displacement, 0)
    if len(padding) not in (1, 2, 4) or kernel_size % 2 == 0:
        raise ModelError("needs an odd kernel_size, and 1, 2 or 4 sizes of padding")
    top, left, bottom, right = padding * (4 // len(padding))
    border, radius = max_displacement + kernel_size // 2, max_displacement // stride2
    padded = dims[2] + (top + bottom), dims[3] + (left + right)
    counts = site.simplify((size - 2 * border + stride1 - 1) // stride1 for size in padded)

    def patches(image: relax.Expr, reach: int) -> relax.Expr:
        """The axes are batch, channel, and for rows and then columns: displacement, patch, tap."""
        image = R.nn.pad(image, [0, 0, 0, 0, top, bottom, left, right])
        shifts = R.multiply(R.arange(-reach, reach + 1), as_scalar(stride2))
        taps = R.add(R.expand_dims(shifts, [1, 2]), R.arange(kernel_size))
        for axis in 3, 2:
            starts = R.multiply(R.arange(counts[axis - 2]), as_scalar(stride1))
            starts = R.expand_dims(R.add(starts, as_scalar(max_displacement)), 1)
            image = R.take(image, R.add(starts, taps), axis, "clip")
        return image

    fixed, moved = patches(data1, 0), patches(data2, radius)
    scores = R.multiply(fixed, moved) if is_multiply else R.abs(R.subtract(fixed, moved))
    means = R.permute_dims(R.mean(scores, [1, 4, 7]), [0, 1, 3, 2, 4])
    return R.reshape(means, site.shape([dims[0], (2 * radius + 1) ** 2, *counts]))
