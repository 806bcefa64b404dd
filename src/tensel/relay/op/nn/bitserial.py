"""Products of integers that have only a few bits, and the packing of their bit planes.

Only the low bits of each operand count. A `unipolar` weight counts each of those bits as 1 if it is
set and as -1 if not. The products are the graph's ordinary ones on the integers that result.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import relax
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax import op as R
from tensel.relax.op.definition import in_domain
from tensel.relax.op.shape_rules import among, need_at_least, need_rank, normalize_axis
from tensel.relay.op.record import Ints
from tensel.relay.op.table import CallSite, dtype_of, operator
from tensel.relay.op.windows import WindowAttrs


def _low_bits(x: relax.Expr, bits: int, dtype: str, unipolar: bool = False) -> relax.Expr:
    in_domain("integers", dtype_of(x), dtype)
    if not 0 < bits < dtypes.bits(dtype):
        raise ModelError(f"{dtype} cannot hold numbers of {bits} bits")
    mask = relax.const(2**bits - 1, dtype)
    low = R.bitwise_and(R.astype(x, dtype), mask)
    return R.subtract(R.add(low, low), mask) if unipolar else low


@operator("nn.bitserial_dense", "BinaryDenseAttrs")
def bitserial_dense(
    site: CallSite,
    data: relax.Expr,
    weight: relax.Expr,
    units: int | None = None,
    data_bits: int = 1,
    weight_bits: int = 1,
    pack_dtype: str = "uint32",
    out_dtype: str = "int16",
    unipolar: bool = True,
) -> Any:
    """`dense` on the low bits of integers."""
    need_rank("the weight", site.dims(weight), 2)
    if units is not None:
        outputs, inputs = site.dims(weight)
        outputs = site.equal(units, outputs, "the units and the weight's outputs")
        weight = site.emit(R.reshape(weight, site.shape([outputs, inputs])))
    weight = _low_bits(weight, weight_bits, out_dtype, unipolar)
    return R.linear(_low_bits(data, data_bits, out_dtype), weight)


class BinaryConv2DAttrs(WindowAttrs):
    rank = 2

    strides: Ints = (1,)
    padding: Ints = (0,)
    channels: int | None = None
    kernel_size: Ints = (3,)
    activation_bits: int = 1
    weight_bits: int = 1
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    pack_dtype: str = "uint32"
    out_dtype: str = "int16"
    unipolar: bool = True


@operator("nn.bitserial_conv2d", BinaryConv2DAttrs)
def bitserial_conv2d(
    site: CallSite, data: relax.Expr, weight: relax.Expr, attrs: BinaryConv2DAttrs
) -> Any:
    """`conv2d` on the low bits of integers."""
    data = _low_bits(data, attrs.activation_bits, attrs.out_dtype)
    weight = _low_bits(weight, attrs.weight_bits, attrs.out_dtype, attrs.unipolar)
    layouts: dict[str, Any] = {name: attrs[name] for name in ("data_layout", "kernel_layout")}
    return R.nn.conv2d(data, weight, attrs.strides, attrs.padding, **layouts)


@operator("nn.bitpack", "BitPackAttrs")
def bitpack(
    site: CallSite,
    data: relax.Expr,
    bits: int = 1,
    pack_axis: int = 1,
    bit_axis: int = 2,
    pack_type: str = "uint32",
    name: str = "BitPack",
) -> Any:
    """Packs each of the low `bits` planes into words along `pack_axis`, first element highest.

    The planes lie along a new axis, which is `bit_axis` of the result.
    """
    dims = site.dims(data)
    in_domain("integers", dtype_of(data))
    need_at_least("the number of bits", bits, 1)
    width = dtypes.bits(among("pack_type", pack_type, ("uint8", "uint16", "uint32", "uint64")))
    axis, rank = normalize_axis(pack_axis, len(dims)), len(dims)
    site.require(dims[axis] % width == 0, f"{{}} bits do not fill words of {width}", dims[axis])
    groups = site.shape([*dims[:axis], dims[axis] // width, width, *dims[axis + 1 :], 1])
    shifted = R.right_shift(R.reshape(data, groups), R.arange(bits, dtype=dtype_of(data)))
    planes = R.astype(R.bitwise_and(shifted, relax.const(1, dtype_of(data))), pack_type)
    places = np.arange(width, dtype=pack_type)[::-1].reshape(width, *[1] * (rank - axis))
    words = R.sum(R.left_shift(planes, relax.const(places, pack_type)), axis + 1)
    order = list(range(rank))
    order.insert(normalize_axis(bit_axis, rank + 1), rank)
    return R.permute_dims(words, order)
