"""Double-word arithmetic: a number as the sum of two floats, for twice the precision of one."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from tensel import tir
from tensel.backend.llvm.elementary.constants import split
from tensel.backend.llvm.elementary.floats import fma, rounded_product
from tensel.tir.expr import PrimExpr, Select


@dataclass(frozen=True, eq=False)
class DoubleWord:
    """`high + low`, where `low` is much the smaller. Both must be finite.

    The error of a sum is relative to its operands, not to its result.
    """

    high: PrimExpr
    low: PrimExpr

    @staticmethod
    def constant(value: Fraction, dtype: str) -> DoubleWord:
        return DoubleWord(*(tir.const(part, dtype) for part in split(value, dtype, 2)))

    @staticmethod
    def select(condition: PrimExpr, a: DoubleWord, b: DoubleWord) -> DoubleWord:
        return DoubleWord(Select(condition, a.high, b.high), Select(condition, a.low, b.low))

    def rounded(self) -> PrimExpr:
        return self.high + self.low

    def normalized(self) -> DoubleWord:
        """The same number, with `low` at most half an ulp of `high`."""
        return fast_two_sum(self.high, self.low)

    def scaled(self, factor: PrimExpr | float) -> DoubleWord:
        """The product with a power of two or its negative, which is exact."""
        return DoubleWord(self.high * factor, self.low * factor)

    def __add__(self, other: DoubleWord | PrimExpr | float) -> DoubleWord:
        if isinstance(other, DoubleWord):
            total = two_sum(self.high, other.high)
            return DoubleWord(total.high, total.low + (self.low + other.low))
        total = two_sum(self.high, other)
        return DoubleWord(total.high, total.low + self.low)

    def __sub__(self, other: DoubleWord) -> DoubleWord:
        return self + other.scaled(-1)

    def __mul__(self, other: DoubleWord | PrimExpr) -> DoubleWord:
        if isinstance(other, DoubleWord):
            product = self * other.high
            return DoubleWord(product.high, fma(self.high, other.low, product.low))
        product = two_product(self.high, other)
        return DoubleWord(product.high, fma(self.low, other, product.low))

    def __truediv__(self, other: DoubleWord) -> DoubleWord:
        """The quotient. `other` must be normalized."""
        reciprocal = 1 / other.high
        quotient = rounded_product(self.high, reciprocal)
        remainder = (self.high - quotient * other.high) + (self.low - quotient * other.low)
        return DoubleWord(quotient, rounded_product(remainder, reciprocal))

    def sqrt(self) -> DoubleWord:
        """The square root of a normalized number, by one step of Newton's method."""
        root = tir.sqrt(self.high)
        remainder = (self.high - root * root) + self.low
        return DoubleWord(root, Select.of(root == 0, 0.0, remainder / (root + root)))


def two_sum(a: PrimExpr, b: PrimExpr | float) -> DoubleWord:
    """The exact sum, by Knuth's algorithm. An operand that is a product must be exact."""
    total = a + b
    from_b = total - a
    return DoubleWord(total, (a - (total - from_b)) + (b - from_b))


def fast_two_sum(a: PrimExpr | float, b: PrimExpr) -> DoubleWord:
    """Like `two_sum` for |a| >= |b|, by Dekker's algorithm."""
    total = a + b
    return DoubleWord(total, b - (total - a))


def two_product(a: PrimExpr, b: PrimExpr | float) -> DoubleWord:
    """The exact product."""
    product = rounded_product(a, b)
    return DoubleWord(product, a * b - product)
