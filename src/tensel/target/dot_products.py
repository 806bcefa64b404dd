"""The instructions that add a short inner product to each lane of a vector."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tensel.target.target import Target


class Dot(NamedTuple):
    """A kind of dot-product instruction: the dtypes of its two operands and of its accumulator."""

    left: str
    right: str
    total: str


MIXED_BYTES = Dot("uint8", "int8", "int32")
# The same instruction, with the roles of its operands swapped.
SIGNED_BY_UNSIGNED = Dot("int8", "uint8", "int32")
# x86's `pmaddubsw`, for codes so small that a sum of two products fits in 16 bits.
BYTE_PAIRS = Dot("int8", "uint8", "int16")
SIGNED_BYTES = Dot("int8", "int8", "int32")
# For x86 without VNNI: its `pmaddubsw` on bytes saturates, but `pmaddwd` on widened bytes does not.
SHORTS = Dot("int16", "int16", "int32")
BFLOATS = Dot("bfloat16", "bfloat16", "float32")

# Vector width in bits, required CPU feature, dtypes, and LLVM intrinsic.
_INSTRUCTIONS = [
    (512, "avx512vnni", MIXED_BYTES, "x86.avx512.vpdpbusd.512"),
    (512, "avx512vnni", SIGNED_BY_UNSIGNED, "x86.avx512.vpdpbusd.512"),
    (512, "avx512bw", BYTE_PAIRS, "x86.avx512.pmaddubs.w.512"),
    (512, "avx512bf16", BFLOATS, "x86.avx512bf16.dpbf16ps.512"),
    (512, "avx512bw", SHORTS, "x86.avx512.pmaddw.d.512"),
    (256, "avxvnni", MIXED_BYTES, "x86.avx512.vpdpbusd.256"),
    (256, "avxvnni", SIGNED_BY_UNSIGNED, "x86.avx512.vpdpbusd.256"),
    (256, "avx2", BYTE_PAIRS, "x86.avx2.pmadd.ub.sw"),
    (256, "avx2", SHORTS, "x86.avx2.pmadd.wd"),
    (128, "ssse3", BYTE_PAIRS, "x86.ssse3.pmadd.ub.sw.128"),
    (128, "sse2", SHORTS, "x86.sse2.pmadd.wd"),
    (128, "dotprod", SIGNED_BYTES, "aarch64.neon.sdot.v4i32.v16i8"),
    (128, "bf16", BFLOATS, "aarch64.neon.bfdot.v4f32.v8bf16"),
]


@cache
def dot_instructions(target: Target) -> dict[Dot, str]:
    """The LLVM intrinsic for each kind of dot product that the target's widest vectors have."""
    return {
        dot: intrinsic
        for bits, feature, dot, intrinsic in _INSTRUCTIONS
        if bits == target.vector_bits and feature in target.features
    }
