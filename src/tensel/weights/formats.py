"""The formats of weights, each a declaration from which its packing and its kernels follow.

A row of a matrix is a run of *blocks*. A block holds some floats, and 32-bit *words* of codes:

    weight = floats[0] * scale * (code - zero) + floats[1] * offset

Its weights come in *units* of 32, and a unit in eight *quads*. The codes of a quad lie at the same
place in the four bytes of a word, so a shift and a mask give the operand of a dot product of bytes.
Scales and offsets are small integers, or constants, and are shared by a *group* of weights.

The declarations are plain arithmetic, so they take integers, NumPy's arrays and loop variables.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

UNIT, QUAD = 32, 4
# A factor that repeats a byte, such as the mask of a code, in all four bytes of a word.
EACH_BYTE = 0x01010101


class Field(NamedTuple):
    """Some bits of a word. A number is a list of fields, from its lowest bits to its highest."""

    word: Any
    shift: Any
    bits: int


class Factor(NamedTuple):
    """The scale or offset of a group: `sign * (its fields - zero)`, or just `sign`."""

    fields: Callable[[Any], Sequence[Field]] | None = None
    zero: int = 0
    sign: int = 1


class Format(NamedTuple):
    # The weights and the words in a block.
    size: int
    words: int
    # The fields of a quad's codes, from its unit in the block and its number in the unit. A format
    # without codes has one float for each weight.
    codes: Callable[[Any, Any], Sequence[Field]] | None = None
    zero: int = 0
    group: int = UNIT
    scale: Factor = Factor()
    offset: Factor | None = None
    float_dtype: str = "float16"
    # In a file, the floats come before the words unless this is set.
    floats_last: bool = False
    # Changes a file's words, as (..., words), in place into those that the fields describe.
    prepare: Callable[[np.ndarray], None] | None = None

    @property
    def floats(self) -> int:
        return 1 if self.offset is None else 2

    @property
    def float_bytes(self) -> int:
        """The size of one float."""
        return 4 if self.float_dtype == "float32" else 2

    @property
    def block_bytes(self) -> int:
        return self.floats * self.float_bytes + 4 * self.words

    @property
    def bits(self) -> int:
        """The size of a code."""
        return sum(field.bits for field in self.codes(0, 0)) if self.codes else 0


def _make_unsigned(first_word: int) -> Callable[[np.ndarray], None]:
    """Adds 128 to the signed bytes from a word on."""

    def prepare(words: np.ndarray) -> None:
        words[..., first_word:] ^= np.uint32(0x80808080)

    return prepare


def _spread_fifth_bits(words: np.ndarray) -> None:
    """Moves bit `4 * quad + i` of the first word to bit `quad` of its byte `i`."""
    plane = words[..., 0].copy()
    # Each step swaps two bits of every bit's position.
    for distance, mask in (1, 0x22222222), (3, 0x0A0A0A0A), (6, 0x00CC00CC), (12, 0x0000F0F0):
        differing = (plane ^ (plane >> distance)) & np.uint32(mask)
        plane ^= differing ^ (differing << distance)
    words[..., 0] = plane


def _bytes(unit: Any, quad: Any) -> list[Field]:
    return [Field(unit * 8 + quad, 0, 8)]


def _nibbles(unit: Any, quad: Any) -> list[Field]:
    return [Field(unit * 4 + quad % 4, quad // 4 * 4, 4)]


def _two_bits(unit: Any, quad: Any) -> list[Field]:
    return [Field(unit * 2 + quad % 2, quad // 2 * 2, 2)]


def _five_bits(unit: Any, quad: Any) -> list[Field]:
    return [Field(1 + quad % 4, quad // 4 * 4, 4), Field(0, quad, 1)]


def _q4_k_codes(unit: Any, quad: Any) -> list[Field]:
    return [Field(3 + unit // 2 * 8 + quad, unit % 2 * 4, 4)]


def _q5_k_codes(unit: Any, quad: Any) -> list[Field]:
    return [Field(11 + unit // 2 * 8 + quad, unit % 2 * 4, 4), Field(3 + quad, unit, 1)]


def _q6_k_codes(unit: Any, quad: Any) -> list[Field]:
    half, quarter = unit // 4, unit % 4
    low = Field(half * 16 + quarter % 2 * 8 + quad, quarter // 2 * 4, 4)
    return [low, Field(32 + half * 8 + quad, quarter * 2, 2)]


def _k_scales(group: Any) -> list[Field]:
    byte, later = group % 4 * 8, group // 4
    return [Field(later * 2, byte, 4), Field(0, byte + 4 + later * 2, 2)]


def _k_minima(group: Any) -> list[Field]:
    byte, later = group % 4 * 8, group // 4
    return [Field(1 + later, byte + later * 4, 4), Field(1, byte + 4 + later * 2, 2)]


def _q6_k_scales(group: Any) -> list[Field]:
    return [Field(48 + group // 4, group % 4 * 8, 8)]


_K_FACTORS: dict[str, Any] = {"scale": Factor(_k_scales), "offset": Factor(_k_minima, sign=-1)}

# The formats that checkpoints and GGUF files hold.
FILE_FORMATS = {
    **{name: Format(1, 0, float_dtype=name) for name in ("float32", "float16", "bfloat16")},
    # Those of GGUF.
    "Q8_0": Format(32, 8, _bytes, zero=128, prepare=_make_unsigned(0)),
    "Q4_0": Format(32, 4, _nibbles, zero=8),
    "Q4_1": Format(32, 4, _nibbles, offset=Factor()),
    "Q5_0": Format(32, 5, _five_bits, zero=16, prepare=_spread_fifth_bits),
    "Q5_1": Format(32, 5, _five_bits, offset=Factor(), prepare=_spread_fifth_bits),
    "Q4_K": Format(256, 35, _q4_k_codes, **_K_FACTORS),
    "Q5_K": Format(256, 43, _q5_k_codes, **_K_FACTORS),
    "Q6_K": Format(
        256,
        52,
        _q6_k_codes,
        zero=32,
        group=16,
        scale=Factor(_q6_k_scales, zero=128),
        floats_last=True,
        prepare=_make_unsigned(48),
    ),
}


def affine_format_name(bits: int, size: int, float_dtype: str, has_offset: bool) -> str:
    return f"uint{bits}x{size}_{float_dtype}{'_offset' if has_offset else ''}"


# For `scale * (code - zero point)` in each block, as in ONNX's MatMulNBits. A zero point that is
# not the middle code becomes an offset, which needs float32: it is a product of two numbers.
AFFINE_FORMATS = {
    affine_format_name(bits, size, floats, offset is not None): Format(
        size, size * bits // 32, codes, 2 ** (bits - 1), offset=offset, float_dtype=floats
    )
    for bits, codes in [(2, _two_bits), (4, _nibbles), (8, _bytes)]
    for size in (32, 64, 128, 256)
    for floats, offset in [("float16", None), ("float32", None), ("float32", Factor())]
}

FORMATS = FILE_FORMATS | AFFINE_FORMATS


def affine_rows(
    format: Format, codes: np.ndarray, scales: np.ndarray, zero_points: np.ndarray
) -> np.ndarray:
    """The bytes of each row in one of `AFFINE_FORMATS`. Its last block of codes may be short."""
    (rows, blocks), bits = scales.shape, format.bits
    whole = np.zeros((rows, blocks * format.size), np.uint8)
    whole[:, : codes.shape[1]] = codes
    # A unit's codes fill the lowest bits of each of its bytes, then the next lowest, and so on.
    planes = whole.reshape(rows, blocks, -1, 8 // bits, UNIT * bits // 8)
    joined = planes[..., 0, :].copy()
    for plane in range(1, 8 // bits):
        joined |= planes[..., plane, :] << plane * bits
    floats = [scales, scales * (format.zero - zero_points)][: format.floats]
    factors = np.stack(floats, -1).astype(format.float_dtype).view(np.uint8)
    return np.concatenate([factors, joined.reshape(rows, blocks, -1)], -1).reshape(rows, -1)
