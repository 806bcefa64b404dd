"""Arithmetic, logic and bit manipulation on integers and predicates."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel.testing.cuda.fault import Array
from tensel.testing.cuda.instructions.operands import Operands, dtype_of
from tensel.testing.cuda.instructions.table import Step, elementwise, instruction
from tensel.testing.cuda.parser import bits_of
from tensel.testing.cuda.threads import Threads

_INTEGER = "([su](?:16|32|64))"


def _divide(a: Array, b: Array) -> Any:
    """Rounds towards zero. PTX leaves division by zero unspecified; it gives poison here."""
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


_BINARY: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "div": _divide,
    "rem": lambda a, b: np.where(b == 0, ~np.zeros_like(a), np.fmod(a, b)),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNARY: dict[str, Any] = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "cnot": lambda a: (a == 0).astype(a.dtype),
}


@instruction(f"(add|sub|min|max|div|rem).{_INTEGER}")
@instruction("(and|or|xor).(pred|b16|b32|b64)")
def _binary(o: Operands, name: str, type_: str) -> Step:
    return elementwise(o, _BINARY[name], type_, type_, type_)


@instruction("(add|min|max).([su]16)x2")
def _binary_on_pairs(o: Operands, name: str, half: str) -> Step:
    def compute(*pairs: Array) -> Any:
        halves = [each[:, None].view(dtype_of(half)) for each in pairs]
        return _BINARY[name](*halves).view(np.uint32)[:, 0]

    return elementwise(o, compute, "b32", "b32", "b32")


@instruction("(neg|abs).(s16|s32|s64)")
@instruction("(not|cnot).(pred|b16|b32|b64)")
def _unary(o: Operands, name: str, type_: str) -> Step:
    return elementwise(o, _UNARY[name], type_, type_)


def _high_product_64(a: Array, b: Array) -> Any:
    x, y, mask = a.view(np.uint64), b.view(np.uint64), 0xFFFFFFFF
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    carry = (x & mask) * (y >> 32) + (middle & mask) >> 32
    high = ((x >> 32) * (y >> 32) + (middle >> 32) + carry).view(a.dtype)
    return high - b * (a < 0) - a * (b < 0)


@instruction(f"(mul|mad).(lo|hi).{_INTEGER}")
@instruction("(mul|mad).(wide).([su](?:16|32))")
def _multiply(o: Operands, name: str, part: str, type_: str) -> Step:
    bits = bits_of(type_)
    wide = f"{type_[0]}{2 * bits}"

    def product(a: Array, b: Array) -> Any:
        if part == "lo":
            return a * b
        if bits == 64:
            return _high_product_64(a, b)
        whole = np.multiply(a, b, dtype=dtype_of(wide))
        return whole if part == "wide" else (whole >> bits).astype(a.dtype)

    result = wide if part == "wide" else type_
    if name == "mul":
        return elementwise(o, product, result, type_, type_)
    return elementwise(o, lambda a, b, c: product(a, b) + c, result, type_, type_, result)


@instruction("dp4a.s32.u32")
def _dot_of_bytes(o: Operands) -> Step:
    def compute(a: Array, b: Array, total: Array) -> Any:
        products = a[:, None].view(np.int8).astype(np.int32) * b[:, None].view(np.uint8)
        return total + products.sum(-1, dtype=np.int32)

    return elementwise(o, compute, "s32", "s32", "u32", "s32")


@instruction("(add|sub)(c?)(.cc)?.([su](?:32|64))")
def _with_carry(o: Operands, name: str, carry_in: str, carry_out: str | None, type_: str) -> Step:
    """The halves of 128-bit sums. The carry flag is a predicate register of its own."""
    bits = f"u{type_[1:]}"
    write, first, second = o.writer(o[0], bits), o.reader(o[1], bits), o.reader(o[2], bits)

    def run(t: Threads) -> None:
        a, b = first(t), second(t)
        carry = t.get("carry", np.dtype(bool)) if carry_in else np.zeros(1, bool)
        write(t, result := a + b + carry if name == "add" else a - b - carry)
        if carry_out:
            low, high = (result, a) if name == "add" else (a, b)
            t.put("carry", (low < high) | (carry & (low == high)))

    return Step(run)


@instruction("(shl|shr).([bsu](?:16|32|64))")
def _shift(o: Operands, name: str, type_: str) -> Step:
    """A count past the width is clamped to it. NumPy too shifts everything out at the width."""
    shift, bits = np.left_shift if name == "shl" else np.right_shift, bits_of(type_)
    return elementwise(
        o, lambda a, count: shift(a, np.minimum(count, bits).astype(a.dtype)), type_, type_, "u32"
    )


def _join(low: Array, high: Array) -> Any:
    return high.astype(np.uint64) << 32 | low


@instruction("shf.(l|r).(clamp|wrap).b32")
def _funnel_shift(o: Operands, direction: str, mode: str) -> Step:
    def compute(low: Array, high: Array, count: Array) -> Any:
        count = np.minimum(count, 32) if mode == "clamp" else count & 31
        return (_join(low, high) >> (count if direction == "r" else 32 - count)).astype(np.uint32)

    return elementwise(o, compute, "b32", "b32", "b32", "u32")


def _low_mask(count: Array, dtype: np.dtype[Any]) -> Any:
    return ~(~np.zeros(1, dtype) << count.astype(dtype))


@instruction("bfe.([su](?:32|64))")
def _extract_field(o: Operands, type_: str) -> Step:
    def compute(a: Array, start: Array, length: Array) -> Any:
        start, length = (start & 255).astype(a.dtype), (length & 255).astype(a.dtype)
        mask = _low_mask(length, a.dtype)
        if type_[0] == "u":
            return a >> start & mask
        negative = (a >> start + length - 1 & 1) * (length != 0)
        return a >> start & mask | -negative & ~mask

    return elementwise(o, compute, type_, type_, "u32", "u32")


@instruction("bfi.(b32|b64)")
def _insert_field(o: Operands, type_: str) -> Step:
    def compute(field: Array, base: Array, start: Array, length: Array) -> Any:
        mask = _low_mask(length & 255, base.dtype) << (start & 255)
        return base & ~mask | field << (start & 255) & mask

    return elementwise(o, compute, type_, type_, type_, "u32", "u32")


@instruction("prmt.b32")
def _permute_bytes(o: Operands) -> Step:
    def compute(low: Array, high: Array, selectors: Array) -> Any:
        source, result = _join(low, high), np.zeros(1, np.uint32)
        for i in range(4):
            selector = selectors >> 4 * i
            byte = (source >> (selector & 7) * 8).astype(np.uint32) & 255
            result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * i
        return result

    return elementwise(o, compute, "b32", "b32", "b32", "b32")


@instruction("lop3.b32")
def _truth_table(o: Operands) -> Step:
    def compute(a: Array, b: Array, c: Array, table: Array) -> Any:
        result = a & b & c & 0
        for row in range(8):
            if table[0] >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return elementwise(o, compute, "b32", "b32", "b32", "b32", "b32")


@instruction("(popc|clz).(b32|b64)")
def _count_bits(o: Operands, name: str, type_: str) -> Step:
    def compute(a: Array) -> Any:
        if name == "clz":
            for shift in (1, 2, 4, 8, 16, 32):
                a = a | a >> shift
            a = ~a
        return np.bitwise_count(a).astype(np.uint32)

    return elementwise(o, compute, "u32", type_)


@instruction("brev.(b32|b64)")
def _reverse_bits(o: Operands, type_: str) -> Step:
    def compute(a: Array) -> Any:
        bits = np.unpackbits(a.byteswap().view(np.uint8))
        return np.packbits(bits, bitorder="little").view(a.dtype)

    return elementwise(o, compute, type_, type_)
