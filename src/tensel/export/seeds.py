"""Generates SHA-256 in LLVM IR, to turn a seed into the same RNG key as `runtime.rng_keys`."""

from __future__ import annotations

from functools import reduce

from tensel.backend.llvm.text import FunctionText, ModuleText

_PRIMES = [n for n in range(2, 312) if all(n % factor for factor in range(2, n))]


def _root_bits(prime: int, degree: int) -> int:
    """The first 32 bits of the fraction of a root, from which FIPS 180-4 takes its constants."""
    return int(prime ** (1 / degree) % 1 * 2**32)


def write_first_key(module: ModuleText) -> None:
    """Defines `i64 model.first_key(i64 seed)`: the first 8 bytes of the hash of its digits."""
    module.declare("snprintf", "i32", ["ptr", "i64", "ptr", "..."])
    text = FunctionText(module)
    # At most 20 digits, so the padded message is one block: digits, 0x80, zeros, the count of bits.
    block = text.stack_slot("[16 x i32]", "block")
    text.line(f"store [16 x i32] zeroinitializer, ptr {block}")
    passed = f"ptr {block}, i64 64, ptr {module.string('%llu')}, i64 %seed"
    digits = text.assign(f"call i32 (ptr, i64, ptr, ...) @snprintf({passed})")
    text.line(f"store i8 128, ptr {text.offset(block, text.pure(f'zext i32 {digits} to i64'))}")
    loaded = [text.load("i32", block, 4 * at) for at in range(15)]
    words = [text.pure(f"call i32 @llvm.bswap.i32(i32 {each})") for each in loaded]
    hashed = _compress(text, [*words, text.pure(f"shl i32 {digits}, 3")])
    high, low = (text.pure(f"zext i32 {each} to i64") for each in hashed[:2])
    key = text.pure(f"or i64 {text.pure(f'shl i64 {high}, 32')}, {low}")
    text.finish("model.first_key", "i64", ["i64 %seed"], f"ret i64 {key}", linkage="")


def _compress(text: FunctionText, block: list[str]) -> list[str]:
    """The digest of a message of one block, as eight words. The names are the standard's."""

    def fold(operation: str, *operands: object) -> str:
        return str(reduce(lambda x, y: text.pure(f"{operation} i32 {x}, {y}"), operands))

    def rotated(x: str, *counts: int) -> list[str]:
        return [text.pure(f"call i32 @llvm.fshr.i32(i32 {x}, i32 {x}, i32 {n})") for n in counts]

    w = list(block)
    for t in range(16, 64):
        sigma0 = fold("xor", *rotated(w[t - 15], 7, 18), fold("lshr", w[t - 15], 3))
        sigma1 = fold("xor", *rotated(w[t - 2], 17, 19), fold("lshr", w[t - 2], 10))
        w.append(fold("add", sigma1, w[t - 7], sigma0, w[t - 16]))
    a, b, c, d, e, f, g, h = initial = [str(_root_bits(prime, 2)) for prime in _PRIMES[:8]]
    for word, prime in zip(w, _PRIMES, strict=True):
        choice = fold("xor", g, fold("and", e, fold("xor", f, g)))
        majority = fold("xor", fold("and", a, b), fold("and", a, c), fold("and", b, c))
        t1 = fold("add", h, fold("xor", *rotated(e, 6, 11, 25)), choice, _root_bits(prime, 3), word)
        t2 = fold("add", fold("xor", *rotated(a, 2, 13, 22)), majority)
        a, b, c, d, e, f, g, h = fold("add", t1, t2), a, b, c, fold("add", d, t1), e, f, g
    return [fold("add", *pair) for pair in zip(initial, (a, b, c, d, e, f, g, h), strict=True)]
