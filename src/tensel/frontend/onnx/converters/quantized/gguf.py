"""GGUF's block formats. Each is a formula on a block's bytes, applied to all blocks at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, shape_of
from tensel.frontend.onnx.files import dtype_of_code
from tensel.relax import Expr, const, op
from tensel.relax.op.math.arithmetic import Reinterpret
from tensel.relax.op.shape_rules import need_rank

_IQ4_VALUES = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
# Twice the value of each code of float4_e2m1fn.
_DOUBLED_FP4_VALUES = [sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)]


class _Blocks:
    """Reads the fields of all blocks. A field has a row for each block, of int32 or float32."""

    def __init__(self, data: Expr, count: int, node: Node) -> None:
        self._data, self._count, self._node = data, count, node

    def width(self, field: Expr) -> int:
        return self._node.specialize(shape_of(self._node.emit(field))[-1:], "a field's width")[0]

    def _shaped(self, x: Expr, *row: int) -> Expr:
        return op.reshape(x, [self._count, *row])

    def bytes(self, start: int, stop: int, dtype: str = "uint8") -> Expr:
        part = op.strided_slice(self._data, [1], [start], [stop])
        return op.astype(op.astype(part, dtype), "int32")

    def _planes(self, start: int, stop: int, run: int, apply: Converter, by: Sequence[int]) -> Expr:
        """`apply` on each `run` bytes, once for each of `by`, with the results end to end."""
        runs = self._shaped(self.bytes(start, stop), (stop - start) // run, 1, run)
        column = const([[each] for each in by], "int32")
        return self._shaped(apply(runs, column), (stop - start) * len(by))

    def codes(self, start: int, stop: int, bits: int, run: int) -> Expr:
        """Unpacks codes. In each `run` bytes, all the lowest `bits` come first, then the next."""
        shifted = self._planes(start, stop, run, op.right_shift, range(0, 8, bits))
        return _low_bits(shifted, bits)

    def trits(self, start: int, stop: int, digits: int) -> Expr:
        """Ternary codes: the base-3 digits of each byte, read as a fraction of 256."""
        raised = self._planes(start, stop, stop - start, op.multiply, [3**i for i in range(digits)])
        return op.right_shift(op.multiply(_low_bits(raised, 8), const(3)), const(8))

    def float(self, start: int, bits: int = 16) -> Expr:
        """The little-endian float at byte `start`, as float32."""
        word = self.bytes(start, start + 1)
        for at in range(1, bits // 8):
            word = _with_high_bits(word, self.bytes(start + at, start + at + 1), 8 * at)
        return op.astype(Reinterpret(f"float{bits}").call(op.astype(word, f"int{bits}")), "float32")

    def per_group(self, apply: Converter, values: Expr, scales: Expr) -> Expr:
        """Splits each row of values into equal groups, and combines each with its own scale."""
        width, parts = self.width(values), self.width(scales)
        grouped = self._shaped(op.astype(values, "float32"), parts, width // parts)
        return self._shaped(apply(grouped, self._shaped(scales, parts, 1)), width)

    def scaled(self, values: Expr, scales: Expr) -> Expr:
        return self.per_group(op.multiply, values, scales)


def _low_bits(x: Expr, bits: int) -> Expr:
    return op.bitwise_and(x, const((1 << bits) - 1))


def _with_high_bits(low: Expr, high: Expr, shift: int) -> Expr:
    return op.bitwise_or(low, op.left_shift(high, const(shift)))


def _minus(codes: Expr, offset: int) -> Expr:
    return op.subtract(codes, const(offset))


def _looked_up(table: Sequence[Any], codes: Expr) -> Expr:
    return op.take(const(table, "float32"), codes, 0, "clip")


def _five_bits(b: _Blocks, start: int) -> Expr:
    return _with_high_bits(
        b.codes(start + 4, start + 20, 4, 16), b.codes(start, start + 4, 1, 1), 4
    )


def _with_minima(b: _Blocks, codes: Expr, scales: Expr, minima: Expr, start: int) -> Expr:
    """Scales and minima are codes too, and the two floats at `start` are their scales."""
    values = b.scaled(codes, b.scaled(scales, b.float(start)))
    return b.per_group(op.subtract, values, b.scaled(minima, b.float(start + 2)))


def _q2_k(b: _Blocks) -> Expr:
    both = b.bytes(0, 16)
    minima = op.right_shift(both, const(4))
    return _with_minima(b, b.codes(16, 80, 2, 32), _low_bits(both, 4), minima, 80)


def _q3_k(b: _Blocks) -> Expr:
    codes = _minus(_with_high_bits(b.codes(32, 96, 2, 32), b.codes(0, 32, 1, 32), 2), 4)
    scales = _minus(_with_high_bits(b.codes(96, 104, 4, 8), b.codes(104, 108, 2, 4), 4), 32)
    return b.scaled(codes, b.scaled(scales, b.float(108)))


def _q4_k(b: _Blocks, codes: Expr) -> Expr:
    """Scales and minima have six bits. The last four of each are split over two bytes."""

    def six_bits(start: int, shift: int) -> Expr:
        first, low = b.bytes(start, start + 4), op.right_shift(b.bytes(12, 16), const(shift))
        last = _with_high_bits(_low_bits(low, 4), op.right_shift(first, const(6)), 4)
        return op.concat([_low_bits(first, 6), last], 1)

    return _with_minima(b, codes, six_bits(4, 0), six_bits(8, 4), 0)


def _q5_k(b: _Blocks) -> Expr:
    return _q4_k(b, _with_high_bits(b.codes(48, 176, 4, 32), b.codes(16, 48, 1, 32), 4))


def _q6_k(b: _Blocks) -> Expr:
    codes = _minus(_with_high_bits(b.codes(0, 128, 4, 64), b.codes(128, 192, 2, 32), 4), 32)
    return b.scaled(codes, b.scaled(b.bytes(192, 208, "int8"), b.float(208)))


def _iq4_nl(b: _Blocks) -> Expr:
    return b.scaled(_looked_up(_IQ4_VALUES, b.codes(2, 18, 4, 16)), b.float(0))


def _iq4_xs(b: _Blocks) -> Expr:
    scales = _minus(_with_high_bits(b.codes(4, 8, 4, 1), b.codes(2, 4, 2, 1), 4), 32)
    return b.scaled(_looked_up(_IQ4_VALUES, b.codes(8, 136, 4, 16)), b.scaled(scales, b.float(0)))


def _tq1_0(b: _Blocks) -> Expr:
    codes = op.concat([b.trits(0, 32, 5), b.trits(32, 48, 5), b.trits(48, 52, 4)], 1)
    return b.scaled(_minus(codes, 1), b.float(52))


def _mxfp4(b: _Blocks) -> Expr:
    halves = _looked_up([2.0 ** (code - 128) for code in range(256)], b.bytes(0, 1))
    return b.scaled(_looked_up(_DOUBLED_FP4_VALUES, b.codes(1, 17, 4, 16)), halves)


def _nvfp4(b: _Blocks) -> Expr:
    """A scale is a float8_e4m3fn whose sign is ignored. The byte 127 stands for 0."""
    sizes = [(code % 8 + 8 * (code > 7)) * 2.0 ** (max(code // 8, 1) - 11) for code in range(128)]
    halves = _looked_up([*sizes[:-1], 0, *sizes], b.bytes(0, 4))
    return b.scaled(_looked_up(_DOUBLED_FP4_VALUES, b.codes(4, 36, 4, 8)), halves)


# For each format: the elements in a block, its size in bytes, and the function that decodes it.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Expr]]] = {
    "q1_0": (128, 18, lambda b: b.scaled(_looked_up([-1, 1], b.codes(2, 18, 1, 1)), b.float(0))),
    "q2_0": (64, 18, lambda b: b.scaled(_minus(b.codes(2, 18, 2, 1), 1), b.float(0))),
    "q4_0": (32, 18, lambda b: b.scaled(_minus(b.codes(2, 18, 4, 16), 8), b.float(0))),
    "q4_1": (32, 20, lambda b: op.add(b.scaled(b.codes(4, 20, 4, 16), b.float(0)), b.float(2))),
    "q5_0": (32, 22, lambda b: b.scaled(_minus(_five_bits(b, 2), 16), b.float(0))),
    "q5_1": (32, 24, lambda b: op.add(b.scaled(_five_bits(b, 4), b.float(0)), b.float(2))),
    "q8_0": (32, 34, lambda b: b.scaled(b.bytes(2, 34, "int8"), b.float(0))),
    "q8_1": (32, 36, lambda b: b.scaled(b.bytes(4, 36, "int8"), b.float(0))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _q4_k(b, b.codes(16, 144, 4, 32))),
    "q5_k": (256, 176, _q5_k),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: b.scaled(b.bytes(4, 260, "int8"), b.float(0, 32))),
    "iq4_nl": (32, 18, _iq4_nl),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: b.scaled(_minus(b.codes(0, 64, 2, 32), 1), b.float(64))),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}


def _dequantize_packed(
    x: Expr, *, format: str, shape: Sequence[int], output_dtype: int, node: Node
) -> Expr:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in _FORMATS:
        raise UnsupportedError(f"the format {format!r}")
    elements, size, decode = _FORMATS[name]
    need_rank("the packed bytes", shape_of(x), 1)
    if dtype_of(x) != "uint8":
        raise ModelError(f"the packed bytes must be uint8, not {dtype_of(x)}")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ModelError(f"the shape {list(shape)} does not end in whole blocks of {elements}")
    count, dtype = math.prod(shape) // elements, dtype_of_code(output_dtype)
    given, needed = shape_of(x)[0], count * size
    node.rules.require(given == needed, "needs {} bytes, not {}", needed, given)
    if not count:
        return op.zeros(shape, dtype)
    values = decode(_Blocks(node.emit(op.reshape(x, [count, size])), count, node))
    return cast(node.emit(op.reshape(values, shape)), dtype)


CONVERTERS: dict[str, Converter] = {"DequantizePacked": _dequantize_packed}
