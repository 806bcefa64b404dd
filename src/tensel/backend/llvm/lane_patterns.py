"""Finds vector indices whose lanes lie at constant distances from one another.

    ramp(i * 16, 1, 16) // 2    ->      i * 8 + [0, 0, 1, 1, 2, 2, ...]

Such a load is a few dense loads and a shuffle, which is several times as fast as a gather.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr


class LanePattern(NamedTuple):
    """A vector of indices, as a scalar plus a constant for each lane."""

    base: PrimExpr
    offsets: np.ndarray


def lane_pattern(index: PrimExpr) -> LanePattern | None:
    """The pattern of a vector of int64 indices, with 0 as its least offset."""
    if dtypes.element(index.dtype) != "int64" or (found := _pattern(index)) is None:
        return None
    least = int(found.offsets.min())
    return LanePattern(found.base + least, found.offsets - least)


def _pattern(index: PrimExpr) -> LanePattern | None:
    match index:
        case tir.Ramp(base=base, stride=tir.IntImm(value=stride)) if abs(stride) < 2**16:
            return LanePattern(base, np.arange(index.lanes) * stride)
        case tir.Broadcast(value=value):
            return LanePattern(value, np.zeros(dtypes.lanes(index.dtype), np.int64))
        case tir.Add() | tir.Sub():
            if (a := _pattern(index.a)) is None or (b := _pattern(index.b)) is None:
                return None
            sign = 1 if isinstance(index, tir.Add) else -1
            return LanePattern(a.base + b.base * sign, a.offsets + b.offsets * sign)
        case tir.Mul() | tir.FloorDiv() | tir.FloorMod():
            return _with_constant(index)
    return None


def _with_constant(index: tir.Mul | tir.FloorDiv | tir.FloorMod) -> LanePattern | None:
    number = index.b.value if isinstance(index.b, tir.Broadcast) else index.b
    if not isinstance(number, tir.IntImm) or not 0 < number.value < 2**16:
        return None
    if (found := _pattern(index.a)) is None:
        return None
    (base, offsets), n = found, number.value
    if isinstance(index, tir.Mul):
        return LanePattern(base * n, offsets * n)
    known = Analyzer().modular_set(base)
    if known.coeff % n:
        return None
    quotients, remainders = np.divmod(offsets + known.base % n, n)
    if isinstance(index, tir.FloorDiv):
        return LanePattern(base // n, quotients)
    return LanePattern(tir.const(0, "int64"), remainders)
