"""Complex tensors, for which Tensel has no dtype.

The value of a complex node is its *pairs*: the real tensor that `torch.view_as_real` gives, whose
last axis holds the real and the imaginary part. So parameters, results, weights and control flow
see only real tensors. A converter gets the two parts separately, as a `Complex`.

A value is always the one that the program means. PyTorch's lazy conjugation is resolved at the
model's boundary, and `conj` is arithmetic like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensel.frontend.building.node import dtype_of, shape_of
from tensel.frontend.torch.site import Site
from tensel.relax import Expr, const, op
from tensel.relax.op.terms import Term, zeros_like


def is_complex(traced: Any) -> bool:
    return isinstance(traced, torch.Tensor) and traced.is_complex()


def order_of_pairs(order: Sequence[int], traced: Any) -> list[int]:
    """An order of a tensor's axes, with the axis of the parts last if the tensor is complex."""
    return [*order, len(order)] if is_complex(traced) else list(order)


@dataclass(frozen=True, eq=False)
class Complex:
    """The parts of a complex tensor. The other operand of its arithmetic may be real."""

    real: Term
    imag: Term

    def map(self, function: Callable[[Term], Term]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Complex | Term | float) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.real + other.real, self.imag + other.imag)
        return Complex(self.real + other, self.imag)

    def __sub__(self, other: Complex | Term | float) -> Complex:
        return self + -other

    def __mul__(self, other: Complex | Term | float) -> Complex:
        return self.product(other, Term.__mul__)

    def product(self, other: Any, multiply: Callable[[Term, Any], Term]) -> Complex:
        """The complex form of `multiply`, a bilinear operator on real tensors such as a matmul."""
        if not isinstance(other, Complex):
            return self.map(lambda part: multiply(part, other))
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def as_complex(site: Site, value: Any, dtype: str | None = None) -> Complex:
    """Any tensor or number as a complex one, by default with parts of the working dtype."""
    dtype = dtype or site.working
    if isinstance(value, Complex | complex):
        return Complex(site.term(value.real, dtype), site.term(value.imag, dtype))
    return Complex(real := site.term(value, dtype), zeros_like(real))


def parts_of(site: Site, pairs: Expr) -> Complex:
    """The inverse of `pairs_of`. Neither emits anything for a value that the other has made."""
    seen, pairs = site.program.seen, site.emit(pairs)
    if ("parts", pairs) not in seen:
        real, imag = (site.emit(op.take(pairs, const(each), -1, "clip")) for each in range(2))
        seen["parts", pairs], seen["pairs", real, imag] = (real, imag), pairs
    return Complex(*map(Term, seen["parts", pairs]))


def pairs_of(site: Site, z: Complex, dtype: str | None = None) -> Expr:
    """The parts, broadcast together and stacked. By default they keep their dtype."""
    parts = [site.operand(each, dtype or z.real.dtype) for each in (z.real, z.imag)]
    shape, seen = site.rules.broadcast(*map(shape_of, parts)), site.program.seen
    real, imag = (site.operand(Term(x).broadcast(shape), dtype_of(x)) for x in parts)
    if ("pairs", real, imag) not in seen:
        seen["pairs", real, imag] = pairs = site.emit(op.stack([real, imag], -1))
        seen["parts", pairs] = real, imag
    found: Expr = seen["pairs", real, imag]
    return found
