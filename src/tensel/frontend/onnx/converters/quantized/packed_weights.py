"""ONNX Runtime's operators on weights that are quantised in blocks, several codes to a byte."""

from __future__ import annotations

import numpy as np

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    scalar,
    shape_of,
    widened,
)
from tensel.ir import dtype as dtypes
from tensel.relax import Constant, Expr, const, op
from tensel.relax.op.linalg.quantized_matmuls import BlockQuantizedLinear
from tensel.relax.op.shape_rules import among, need_at_least, normalize_axis
from tensel.tir.expr import ExprLike, is_constant

_INT8_ACCURACY = 4
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# The values of the 16 codes of bitsandbytes: small floats, or quantiles of a normal distribution.
_BNB4 = {
    0: [*_FP4, *-_FP4],
    1: [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
}


def _unpacked(node: Node, packed: Expr, bits: int, count: ExprLike | None = None) -> Expr:
    """Unpacks the bytes of each row into codes, low bits first, and keeps the first `count`."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"codes of {bits} bits")
    if dtype_of(packed := node.emit(packed)) != "uint8":
        raise ModelError(f"packed codes must be uint8, not {dtype_of(packed)}")
    (*rows, size), shifts = shape_of(packed), np.arange(0, 8, bits, dtype=np.uint8)
    if isinstance(packed, Constant):  # Constant folding skips a result that is much larger.
        fields: Expr = Constant(
            (packed.array[..., None] >> shifts).astype(dtypes.to_numpy(f"uint{bits}"))
        )
    else:
        shifted = op.right_shift(op.expand_dims(packed, -1), Constant(shifts))
        fields = op.astype(shifted, f"uint{bits}")
    codes = reshaped(fields, *rows, size * len(shifts))
    return node.emit(codes if count is None else op.strided_slice(codes, [-1], [0], [count]))


def _reshaped(x: Expr, *shape: int) -> Expr:
    """A reshape that is done at once on a constant, which then stays a constant."""
    if isinstance(x, Constant) and x.array.size == np.prod(shape):
        return Constant(x.array.reshape(shape))
    return op.reshape(x, shape)


def _matmul_n_bits(
    a: Expr,
    b: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
    node: Node,
) -> Expr:
    """`accuracy_level` permits a lower precision for `a`. Only its lowest, int8, is used."""
    if weight_prepacked:
        raise UnsupportedError("weights that were packed for one of ONNX Runtime's providers")
    if min(K, N, block_size) < 1 or block_size % 8:
        raise ModelError("K and N must be positive, and block_size a positive multiple of 8")
    dtype, a, blocks = dtype_of(a), widened(node, a), -(-K // block_size)
    if any(is_constant(dim, 0) for dim in shape_of(b)):  # The projection is left out.
        result = op.zeros([*shape_of(a)[:-1], N], dtype_of(a))
    else:
        codes = _unpacked(node, _reshaped(b, N, blocks * block_size * bits // 8), bits, K)
        scales = _reshaped(scales, N, blocks)
        if zero_points is None:
            zeros: Expr = const(1 << (bits - 1), dtype_of(codes))
        elif dtype_of(zero_points) == "uint8":
            zeros = _unpacked(node, _reshaped(zero_points, N, -(-blocks * bits // 8)), bits, blocks)
        else:
            zeros = _reshaped(zero_points, N, blocks)
        if groups is not None:  # The index of each input feature's block.
            groups = require_non_negative(
                node, op.strided_slice(groups, [0], [0], [K]), "a block index"
            )
            scales, block_size = op.take(scales, groups, 1), 1
            zeros = zeros if zero_points is None else op.take(zeros, groups, 1)
        linear = BlockQuantizedLinear(block_size, accuracy_level == _INT8_ACCURACY)
        result = linear.call(a, codes, scales, zeros)
    if bias is not None:
        node.rules.same_shape(shape_of(bias), [N], "the bias and a row")
        result = op.add(result, widened(node, bias))
    return cast(node.emit(result), dtype)


def _matmul_bnb4(
    a: Expr,
    b: Expr,
    peaks: Expr,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
    node: Node,
) -> Expr:
    """The weights are (N, K) in one run of blocks. A byte has its first code in the high bits."""
    if min(K, N, block_size) < 1:
        raise ModelError("K, N and block_size must be positive")
    levels = Constant(np.array(_BNB4[among("quant_type", quant_type, _BNB4)], np.float32))
    blocks = -(-K * N // block_size)
    pairs = op.flip(op.reshape(_unpacked(node, _reshaped(b, (K * N + 1) // 2), 4), [-1, 2]), 1)
    values = op.take(levels, op.astype(op.flatten(pairs), "int32"), 0, "clip")
    factors = op.repeat(op.astype(_reshaped(peaks, blocks), "float32"), block_size, 0)
    values, factors = (op.strided_slice(each, [0], [0], [K * N]) for each in (values, factors))
    weights = op.astype(op.reshape(op.multiply(values, factors), [N, K]), dtype_of(a))
    return op.matmul(a, op.permute_dims(weights) if transB else weights)


def _gather_block_quantized(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    node: Node,
) -> Expr:
    """Gathers first, and then dequantises only those rows. An index out of range gives zeros."""
    shape, dtype, is_packed = shape_of(data), dtype_of(scales), dtype_of(data) == "uint8"
    axis, block_axis = (normalize_axis(each, len(shape)) for each in (gather_axis, quantize_axis))
    is_packed = is_packed and bits != 8
    if is_packed and (axis == block_axis or axis == len(shape) - 1):
        raise ModelError("packed codes cannot be gathered along their blocks or their bytes")
    need_at_least("the block size", block_size, 0)
    # A size of 0 means one block for the whole axis, which a block longer than any axis also gives.
    block_size = block_size or 1 << 62
    size, given = dimension(shape[axis]), node.emit(op.astype(indices, "int64"))
    zero = scalar(0, given)
    wrapped_indices = node.emit(op.where(op.less(given, zero), op.add(given, size), given))

    def gathered(x: Expr, positions: Expr) -> Expr:
        return node.emit(op.take(x, positions, axis, "clip"))

    rows: Expr = wrapped_indices
    if axis == block_axis:
        node.rules.equal(shape_of(scales)[axis], -(-shape[axis] // block_size), "the blocks")
        rows, block_size = op.floor_divide(wrapped_indices, scalar(block_size, given)), 1
    else:
        node.rules.broadcast_to(shape_of(scales)[axis : axis + 1], shape[axis : axis + 1])
    codes, scales = gathered(data, wrapped_indices), gathered(scales, rows)
    if zero_points is None:
        zeros: Expr = const(1 << (bits - 1) if dtype_of(data) == "uint8" else 0, "int32")
    else:
        zeros = gathered(zero_points, rows)
    if is_packed:
        codes = _unpacked(node, codes, bits)
        if zero_points is not None:
            zeros = _unpacked(node, zeros, bits, shape_of(scales)[-1])
    # The indices' axes have replaced `axis`, so a later axis is counted from the end.
    if block_axis == axis:
        along = 0
    else:
        along = block_axis if block_axis < axis else block_axis - len(shape)
    values = op.dequantize(codes, scales, zeros, along, dtype, block_size)
    inside = op.logical_and(op.greater_equal(wrapped_indices, zero), op.less(wrapped_indices, size))
    return op.where(
        op.expand_dims(inside, range(axis + 1 - len(shape), 0)), values, const(0, dtype)
    )


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.GatherBlockQuantized": _gather_block_quantized,
    "com.microsoft.MatMulBnb4": _matmul_bnb4,
    "com.microsoft.MatMulNBits": _matmul_n_bits,
}
