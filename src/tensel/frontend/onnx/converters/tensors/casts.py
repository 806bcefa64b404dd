"""Converters of the casts between dtypes, by value and by bits."""

from __future__ import annotations

from tensel.frontend.building.formulas import clamped
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, scalar
from tensel.frontend.onnx.files import dtype_of_code
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, const, op
from tensel.relax.op.math.arithmetic import Reinterpret
from tensel.relax.op.shape_rules import among

# For each rounding mode, what to add to the bits of a float64 before its mantissa is cleared.
_ROUNDINGS = {"up": (1 << 52) - 1, "nearest": 1 << 51, "down": 0}


def _power_of_two(x: Expr, saturate: int, round_mode: str) -> Expr:
    """Rounds the magnitude of `x` to a float64 that float8_e8m0fnu holds exactly, or to NaN."""
    among("round_mode", round_mode, _ROUNDINGS)
    size = op.abs(cast(x, "float64"))
    bounded = clamped(size, const(2.0**-127, "float64"), const(2.0**127, "float64"))
    bits = op.add(Reinterpret("int64").call(bounded), const(_ROUNDINGS[round_mode], "int64"))
    power = Reinterpret("float64").call(op.bitwise_and(bits, const(-1 << 52, "int64")))
    is_number = op.equal(bounded, bounded if saturate else size)
    return op.where(is_number, power, const(float("nan"), "float64"))


def _saturated(x: Expr, dtype: str, node: Node) -> Expr:
    """Clamps `x` to the finite range of the 8-bit float `dtype`."""
    x = node.emit(x if dtype_of(x) == "float64" else cast(x, "float32"))
    limit = float(dtypes.float_info(dtype).max)
    bounded = clamped(x, scalar(-limit, x), scalar(limit, x))
    # Before opset 24, an infinity is not clamped for these dtypes, and so becomes NaN.
    if node.opset < 24 and dtype.endswith("fnuz"):
        return op.where(op.isinf(x), x, bounded)
    return bounded


def _cast(
    x: Expr, *like: Expr, to: int = 0, saturate: int = 1, round_mode: str = "up", node: Node
) -> Expr:
    """Cast names the dtype by `to`. CastLike has a second input `like` of that dtype instead."""
    dtype = dtype_of(like[0]) if like else dtype_of_code(to)
    if dtype == "float8_e8m0fnu":
        return op.astype(_power_of_two(x, saturate, round_mode), dtype)
    if saturate and dtype.startswith("float8"):
        return op.astype(_saturated(x, dtype, node), dtype)
    return cast(x, dtype)


CONVERTERS: dict[str, Converter] = {
    "BitCast": lambda x, *, to: Reinterpret(dtype_of_code(to)).call(x),
    "Cast": _cast,
    "CastLike": _cast,
}
