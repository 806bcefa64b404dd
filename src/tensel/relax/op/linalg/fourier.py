"""The discrete Fourier transform, in O(n log n) for every length, and always in float64.

A length whose prime factors are 2, 3 and 5 uses Stockham's FFT, whose passes copy between two
buffers and so need no bit reversal. Any other length uses Bluestein's algorithm, which twiddles the
transform into a convolution, and computes that by FFTs whose length is a power of two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import Shape
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, normalize_axis, replaced
from tensel.tir.buffer import Buffer
from tensel.tir.expr import ExprLike, IntImm, PrimExpr, as_expr
from tensel.tir.op import product, unravel

# Lengths that divide this number use Stockham's FFT directly.
_SMOOTH = 2**32 * 3**8 * 5**7
# A root of unity is the product of entries from a coarse table and from a fine table of this size,
# so that few sines and cosines are computed.
_FINE_ROOTS = 32
# The limit on the length. Bluestein's algorithm squares a position, which must fit in int64.
_LONGEST = 1 << 31

# From the number of points in a signal and the number of signals: how many one task transforms.
SignalsPerTask = Callable[[PrimExpr, PrimExpr], PrimExpr]


def _one_signal(points: PrimExpr, signals: PrimExpr) -> PrimExpr:
    return IntImm("int64", 1)


class _Complex(NamedTuple):
    """A complex expression. A buffer of complex numbers has the two parts along its first axis."""

    real: PrimExpr
    imaginary: PrimExpr

    @staticmethod
    def at(table: Buffer, *index: ExprLike) -> _Complex:
        return _Complex(table[0, *index], table[1, *index])

    def store(self, nest: PortableNest, table: Buffer, *index: ExprLike) -> None:
        for part, value in enumerate(self.bound(nest)):
            nest.store(table, [part, *index], value)

    def bound(self, nest: PortableNest) -> _Complex:
        """The same number with both parts in variables, so that they are computed only once."""
        return _Complex(*map(nest.let, self._fields, self))

    def plus(self, other: _Complex, factor: float = 1) -> _Complex:
        """`self + factor * other`."""
        if not factor:
            return self
        return _Complex(*(a + b * factor for a, b in zip(self, other, strict=True)))

    def times(self, other: _Complex) -> _Complex:
        (a, b), (c, d) = self, other
        return _Complex(a * c - b * d, a * d + b * c)

    def conjugate(self) -> _Complex:
        return _Complex(self.real, -self.imaginary)


_ZERO = _Complex(*[tir.const(0, "float64")] * 2)


def _roots_of_unity(nest: PortableNest, order: PrimExpr) -> Callable[[PrimExpr], _Complex]:
    """Writes the tables for the function that it returns, from `t` to `exp(-2 pi i t / order)`."""

    def root(t: PrimExpr) -> _Complex:
        angle = nest.let("angle", t.astype("float64") * -math.tau / order)
        return _Complex(tir.cos(angle), tir.sin(angle))

    coarse = _tabulated(nest, tir.ceildiv(order, _FINE_ROOTS), lambda t: root(t * _FINE_ROOTS))
    fine = _tabulated(nest, tir.min(order, _FINE_ROOTS), root)
    return lambda t: _Complex.at(coarse, t // _FINE_ROOTS).times(_Complex.at(fine, t % _FINE_ROOTS))


def _tabulated(
    nest: PortableNest, count: PrimExpr, value: Callable[[PrimExpr], _Complex]
) -> Buffer:
    table = nest.allocate([2, count], "float64", "table")
    with nest.loop(count, "t") as t:
        value(t).store(nest, table, t)
    return table


def _butterfly(points: Sequence[_Complex]) -> Iterator[_Complex]:
    """The DFT of one radix's points, written out. Points `k` and `-k` share a cosine and a sine."""
    radix = len(points)
    for j in range(radix):
        total = points[0] if radix % 2 else points[0].plus(points[radix // 2], (-1) ** j)
        for k in range(1, (radix + 1) // 2):
            angle = math.tau * (j * k % radix) / radix
            odd = points[k].plus(points[-k], -1)
            cosine, sine = (f if abs(f) > 1e-9 else 0 for f in (math.cos(angle), math.sin(angle)))
            total = total.plus(points[k].plus(points[-k]), cosine)
            total = total.plus(_Complex(odd.imaginary, -odd.real), sine)
        yield total


class _Signals:
    """Working memory for `count` interleaved signals of `size` points, with room for `batch`.

    The buffer has two sides. Each pass of Stockham's FFT reads one side and writes the other.
    """

    def __init__(
        self, nest: PortableNest, size: PrimExpr, count: PrimExpr, batch: ExprLike
    ) -> None:
        self._nest, self._size, self._count = nest, size, count
        self._points = nest.allocate([2, 2, size * batch], "float64", "points")
        self._side = nest.variable("side", 0)

    def read(self, k: ExprLike, signal: ExprLike) -> _Complex:
        return _Complex.at(self._points, self._side, k * self._count + signal)

    def write(self, k: ExprLike, signal: ExprLike, value: _Complex) -> None:
        value.store(self._nest, self._points, self._side, k * self._count + signal)

    def transform(self, roots: Buffer, radices: Sequence[int]) -> None:
        """Writes the FFT: for each radix in turn, as many passes as that divides the size."""
        stride = self._nest.variable("stride", 1)
        for radix in radices:
            with self._nest.repeat_while(self._size % (stride * radix) == 0):
                self._pass(roots, radix, stride)
                self._nest.assign(stride, stride * radix)

    def _pass(self, roots: Buffer, radix: int, stride: PrimExpr) -> None:
        nest, points = self._nest, self._points
        stride, side = nest.let("stride", stride), nest.let("side", self._side)
        groups = nest.let("groups", self._size // (stride * radix))
        span = nest.let("span", stride * self._count)
        with nest.loop(groups, "group") as group:
            twiddles = [_Complex.at(roots, group * j * stride).bound(nest) for j in range(1, radix)]
            with nest.rows([span]) as (lane,):
                places = ((group + k * groups) * span + lane for k in range(radix))
                given = [_Complex.at(points, side, place).bound(nest) for place in places]
                for j, value in enumerate(_butterfly(given)):
                    twiddled = value.bound(nest).times(twiddles[j - 1]) if j else value
                    twiddled.store(nest, points, 1 - side, (group * radix + j) * span + lane)
        nest.assign(self._side, 1 - side)


@dataclass(eq=False, repr=False)
class _TransformWriter:
    """Writes the loop nest that transforms all signals of `x` into `y`."""

    nest: PortableNest
    x: te.Tensor
    y: te.Tensor
    axis: int
    length: PrimExpr
    inverse: bool
    signals_per_task: SignalsPerTask

    def write(self) -> None:
        nest, length = self.nest, self.length
        with nest.when(product(self.y.shape) > 0):
            if not isinstance(length, IntImm):
                with nest.when(IntImm("int64", _SMOOTH) % length == 0):
                    self._stockham((5, 3, 4, 2))
                with nest.otherwise():
                    self._bluestein()
            elif _SMOOTH % length.value == 0:
                self._stockham([radix for radix in (5, 3, 4, 2) if length.value % radix == 0])
            else:
                self._bluestein()

    def _stockham(self, radices: Sequence[int]) -> None:
        roots = _tabulated(self.nest, self.length, _roots_of_unity(self.nest, self.length))
        with self._tasks(self.length, lambda k, value: value) as (signals, _):
            signals.transform(roots, radices)

    def _bluestein(self) -> None:
        """Since `2 j k = j^2 + k^2 - (k - j)^2`, the DFT is a convolution between two chirps.

        The chirp is `exp(-pi i k^2 / length)`. The signal is multiplied by it, convolved with its
        conjugate, and multiplied by it again.
        """
        nest, length = self.nest, self.length
        power = nest.variable("power", 1)
        with nest.repeat_while(power < length * 2 - 1):
            nest.assign(power, power * 2)
        size = nest.let("size", power)
        chirp_roots = _roots_of_unity(nest, length * 2)
        chirp = _tabulated(nest, length, lambda k: chirp_roots(nest.let("t", k * k % (length * 2))))
        roots = _tabulated(nest, size, _roots_of_unity(nest, size))

        response = _Signals(nest, size, as_expr(1, "int64"), 1)
        with nest.loop(size, "k") as k:
            response.write(k, 0, _ZERO)
            distance = tir.min(k, size - k)
            with nest.when(distance < length):
                tap = _Complex.at(chirp, distance).conjugate()
                response.write(k, 0, _Complex(*(part / size for part in tap)))
        response.transform(roots, (4, 2))

        def chirped(k: PrimExpr, value: _Complex) -> _Complex:
            return value.times(_Complex.at(chirp, k))

        # The second transform is an inverse, as the points are conjugated before and after.
        with self._tasks(size, chirped) as (signals, count), nest.loop(2, "turn") as turn:
            signals.transform(roots, (4, 2))
            with nest.grid([size, count]) as (k, signal):
                value = signals.read(k, signal).bound(nest)
                pairs = zip(value.times(response.read(k, 0)), value, strict=True)
                chosen = _Complex(*(tir.Select.of(turn == 0, *pair) for pair in pairs))
                signals.write(k, signal, chosen.conjugate())

    @contextmanager
    def _tasks(
        self, size: PrimExpr, weighted: Callable[[PrimExpr, _Complex], _Complex]
    ) -> Iterator[tuple[_Signals, PrimExpr]]:
        """Opens the loop over tasks, and yields each task's signals and how many there are.

        The signals are loaded and zero-padded to `size` points before the `with` body, and stored
        after it. Both times `weighted(k, value)` is applied to point `k`.
        """
        nest, x, y = self.nest, self.x, self.y
        batch_shape = replaced(x.shape[:-1], self.axis, 1)
        total = product(batch_shape)
        batch = self.signals_per_task(size, total)
        with nest.tasks(tir.ceildiv(total, batch), "task") as task:
            count = nest.let("count", tir.min(batch, total - task * batch))
            signals = _Signals(nest, size, count, batch)
            given = nest.let("given", tir.min(x.shape[self.axis], self.length))

            def place(signal: PrimExpr) -> list[PrimExpr]:
                return [nest.let("i", i) for i in unravel(task * batch + signal, batch_shape)]

            with nest.loop(count, "signal") as signal:
                row = place(signal)
                with nest.loop(given, "k") as k:
                    at = replaced(row, self.axis, k)
                    real, last = (x[*at, part].astype("float64") for part in (0, x.shape[-1] - 1))
                    value = _Complex(real, tir.Select.of(x.shape[-1] == 2, last, _ZERO.imaginary))
                    signals.write(k, signal, weighted(k, self._swapped_if_inverse(value)))
                with nest.loop(size - given, "k") as k:
                    signals.write(given + k, signal, _ZERO)
            yield signals, count
            with nest.loop(count, "signal") as signal:
                row = place(signal)
                with nest.loop(y.shape[self.axis], "k") as k:
                    value = self._swapped_if_inverse(weighted(k, signals.read(k, signal)))
                    for part, each in enumerate(value):
                        scaled = each / self.length if self.inverse else each
                        nest.store(y, [*replaced(row, self.axis, k), part], scaled.astype(y.dtype))

    def _swapped_if_inverse(self, value: _Complex) -> _Complex:
        """The inverse DFT is the forward one with the two parts swapped before and after."""
        return _Complex(value.imaginary, value.real) if self.inverse else value


class Fourier(NestOperator, name="dft"):
    """The DFT along an axis, which is first cut or padded with zeros to a given length.

    The operand's last axis holds a real part, and optionally an imaginary one. The result has both.
    With `onesided` it has only the first `length // 2 + 1` frequencies.
    """

    axis: int
    inverse: bool
    onesided: bool

    operands = ("tensor", "prim")
    domain = "floats"

    def _axis(self, rank: int) -> int:
        if (axis := normalize_axis(self.axis, rank)) == rank - 1:
            raise ModelError("the last axis holds the parts of a number, and is no signal")
        return axis

    def result_shape(self, rules: ShapeRules, x: te.Tensor, length: PrimExpr) -> Shape:
        axis, parts = self._axis(x.ndim), x.shape[-1]
        rules.require((parts == 1) | (parts == 2), "the last size must be 1 or 2, not {}", parts)
        fits = (length > 0) & (length < _LONGEST)
        rules.require(fits, "a transform's length must be positive and below 2^31, not {}", length)
        return *replaced(x.shape[:-1], axis, length // 2 + 1 if self.onesided else length), 2

    def write(
        self,
        nest: PortableNest,
        y: te.Tensor,
        x: te.Tensor,
        length: PrimExpr,
        signals_per_task: SignalsPerTask = _one_signal,
    ) -> None:
        axis = self._axis(x.ndim)
        _TransformWriter(nest, x, y, axis, length, self.inverse, signals_per_task).write()

    def evaluate(self, x: np.ndarray, length: int) -> Any:
        axis, x = self._axis(x.ndim), x.astype(np.float64)
        signal = x[..., 0] + 1j * x[..., 1:].sum(-1)
        full = (np.fft.ifft if self.inverse else np.fft.fft)(signal, length, axis)
        kept = full.take(range(length // 2 + 1), axis) if self.onesided else full
        return np.stack([kept.real, kept.imag], -1)
