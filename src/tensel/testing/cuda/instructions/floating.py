"""Floating-point arithmetic, and the comparisons and conversions of all types.

The `.approx` instructions give results that are more exact than the hardware's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tensel.testing.cuda import rounding
from tensel.testing.cuda.fault import Array, require
from tensel.testing.cuda.instructions.operands import Operands, dtype_of
from tensel.testing.cuda.instructions.table import Step, elementwise, instruction
from tensel.testing.cuda.threads import Threads

_FLOAT, _INTEGER = "(f32|f64|b?f16(?:x2)?)", "([su](?:8|16|32|64))"
_ROUNDING, _FTZ = "(?:.(r[nzmp]))?", "(.ftz)?"


def _flush(a: Array) -> Array:
    """Subnormal numbers become zeros of the same sign."""
    tiny = np.abs(a) < ml_dtypes.finfo(a.dtype).smallest_normal
    return np.where(tiny, np.copysign(np.zeros_like(a), a), a)


def _clamp(a: Array, modifier: str | None) -> Array:
    if modifier == ".sat":
        return np.where(a > 0, np.minimum(a, np.ones_like(a)), np.zeros_like(a))
    return np.where(a <= 0, np.zeros_like(a), a) if modifier == ".relu" else a


def _unpack(a: Array, type_: str) -> Array:
    """Pairs become rows of two."""
    return a[:, None].view(dtype_of(type_[:-2])) if type_.endswith("x2") else a


def _float_step(
    o: Operands,
    function: Callable[..., Array],
    arity: int,
    type_: str,
    ftz: str | None,
    clamp: str | None = None,
) -> Step:
    def compute(*values: Array) -> Array:
        sources = [_unpack(each, type_) for each in values]
        result = _flush(function(*map(_flush, sources))) if ftz else function(*sources)
        result = rounding.canonical(_clamp(result, clamp))
        return result.view(np.uint32)[:, 0] if result.ndim == 2 else result

    return elementwise(o, compute, type_, *[type_] * arity)


_NATIVE: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
}
_APPROXIMATE: dict[str, Any] = _NATIVE | {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}


@instruction(f"(add|sub|mul|div|sqrt|rcp|fma|mad){_ROUNDING}{_FTZ}(.sat|.relu)?.{_FLOAT}")
def _arithmetic(
    o: Operands, name: str, mode: str | None, ftz: str | None, clamp: str | None, type_: str
) -> Step:
    arity, rounded = {"sqrt": 1, "rcp": 1, "fma": 3, "mad": 3}.get(name, 2), mode or "rn"
    dtype = dtype_of(type_.removesuffix("x2"))
    require(type_ != "f64" or rounded == "rn", "directed rounding of float64 is not simulated")
    if o.instruction.opcode == "fma.rn.f32":
        return elementwise(o, rounding.fma_float32, type_, type_, type_, type_)

    def through_float64(*values: Array) -> Array:
        wide = [each.astype(np.float64) for each in values]
        if arity == 3:
            return rounding.add(dtype, wide[0] * wide[1], wide[2], rounded)
        if name in ("add", "sub"):
            return rounding.add(dtype, wide[0], wide[1] if name == "add" else -wide[1], rounded)
        return rounding.round_to(dtype, _NATIVE[name](*wide), rounded)

    function: Callable[..., Array] = through_float64
    if rounded == "rn" and arity < 3 and type_ in ("f32", "f64"):
        function = _NATIVE[name]
    elif type_ == "f64":
        function = rounding.fma_float64
    return _float_step(o, function, arity, type_, ftz, clamp)


@instruction(f"(div|sqrt|rcp|rsqrt|ex2|lg2|sin|cos|tanh).(?:approx|full){_FTZ}.{_FLOAT}")
def _approximate(o: Operands, name: str, ftz: str | None, type_: str) -> Step:
    def compute(*values: Array) -> Array:
        wide = _APPROXIMATE[name](*[each.astype(np.float64) for each in values])
        return rounding.round_to(values[0].dtype, wide, "rn")

    return _float_step(o, compute, 2 if name == "div" else 1, type_, ftz)


@instruction(f"(neg|abs){_FTZ}.{_FLOAT}")
def _sign(o: Operands, name: str, ftz: str | None, type_: str) -> Step:
    return _float_step(o, np.negative if name == "neg" else np.abs, 1, type_, ftz)


@instruction("copysign.(f32|f64)")
def _copy_sign(o: Operands, type_: str) -> Step:
    return elementwise(o, lambda sign, value: np.copysign(value, sign), type_, type_, type_)


@instruction(f"(min|max){_FTZ}(.NaN)?.{_FLOAT}")
def _extremum(o: Operands, name: str, ftz: str | None, keeps_nan: str | None, type_: str) -> Step:
    def compute(a: Array, b: Array) -> Array:
        # -0 counts as less than +0.
        low, high = (a, b) if name == "min" else (b, a)
        first = (low < high) | ((low == high) & np.signbit(low))
        return np.where(first | np.isnan(a if keeps_nan else b), a, b)

    return _float_step(o, compute, 2, type_, ftz)


def _is_subnormal(a: Array) -> Any:
    return (a != 0) & (np.abs(a) < np.finfo(a.dtype).smallest_normal)


_CLASSES: dict[str, Any] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),  # The manual counts zeros as normal.
    "subnormal": _is_subnormal,
}


@instruction(f"testp.({'|'.join(_CLASSES)}).(f32|f64)")
def _classify(o: Operands, name: str, type_: str) -> Step:
    return elementwise(o, _CLASSES[name], "pred", type_)


# A final `u` makes a comparison true where either side is NaN.
_COMPARISONS: dict[str, Any] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


@instruction(
    f"setp.({'|'.join(_COMPARISONS)})(?:.(and|or|xor))?{_FTZ}.([bsuf](?:16|32|64)|b?f16(?:x2)?)"
)
def _compare(o: Operands, name: str, logic: str | None, ftz: str | None, type_: str) -> Step:
    """In `p|q`, q gets the opposite of p, or for pairs the result of their upper halves."""
    compare, readers = _COMPARISONS[name], [o.reader(o[i], type_) for i in (1, 2)]
    writers = [o.writer(each.strip(), "pred") for each in o[0].split("|")]
    other = o.reader(o[3], "pred") if logic else None

    def run(t: Threads) -> None:
        values = [_unpack(each(t), type_) for each in readers]
        result = compare(*(map(_flush, values) if ftz else values))
        for i, write in enumerate(writers):
            value = result[:, i] if result.ndim == 2 else ~result if i else result
            write(t, getattr(np, f"logical_{logic}")(value, other(t)) if other else value)

    return Step(run)


@instruction(f"cvt(.sat)?.{_INTEGER}.{_INTEGER}")
def _convert_integer(o: Operands, saturates: str | None, target: str, source: str) -> Step:
    to, of = np.iinfo(dtype_of(target)), np.iinfo(dtype_of(source))
    low, high, dtype = max(to.min, of.min), min(to.max, of.max), dtype_of(target)
    return elementwise(
        o, lambda a: (a.clip(low, high) if saturates else a).astype(dtype), target, source
    )


@instruction(f"cvt.(r[nzmp])i{_FTZ}(?:.sat)?.{_INTEGER}.(f32|f64|b?f16)")
def _float_to_integer(o: Operands, mode: str, ftz: str | None, target: str, source: str) -> Step:
    """Always saturates. NaN gives 0, or only the top bit if either type has 64 bits."""
    dtype = dtype_of(target)
    limits = np.iinfo(dtype)
    top_bit = limits.min or limits.max // 2 + 1
    for_nan = top_bit if "64" in target + source else 0

    def compute(a: Array) -> Array:
        whole = rounding.TO_INTEGER[mode]((_flush(a) if ftz else a).astype(np.float64))
        result = whole.astype(dtype)
        result[whole >= float(limits.max)] = limits.max
        result[whole <= float(limits.min)] = limits.min
        result[np.isnan(whole)] = for_nan
        return result

    return elementwise(o, compute, target, source)


@instruction(f"cvt.(r[nzmp])(?:.ftz)?(.sat)?.(f32|f64|b?f16).{_INTEGER}")
def _integer_to_float(o: Operands, mode: str, clamp: str | None, target: str, source: str) -> Step:
    dtype = dtype_of(target)
    return elementwise(
        o, lambda a: _clamp(rounding.from_integer(dtype, a, mode), clamp), target, source
    )


@instruction(f"cvt(?:.(r[nzmp])(i)?)?{_FTZ}(.sat|.relu)?(.satfinite)?.{_FLOAT}.(f32|f64|b?f16)")
def _convert_float(
    o: Operands,
    mode: str | None,
    to_whole: str | None,
    ftz: str | None,
    clamp: str | None,
    finite: str | None,
    target: str,
    source: str,
) -> Step:
    dtype = dtype_of(target.removesuffix("x2"))

    def convert(a: Array) -> Array:
        a = _flush(a) if ftz and source == "f32" else a
        a = a.astype(np.float32) if a.itemsize == 2 else a
        if finite:
            largest = float(ml_dtypes.finfo(dtype).max)
            a = a.clip(-largest, largest)
        if to_whole:
            a = rounding.TO_INTEGER[mode or "rn"](a)
        a = rounding.round_to(dtype, a, mode or "rn")
        return rounding.canonical(_clamp(_flush(a) if ftz and target == "f32" else a, clamp))

    def pack(upper: Array, lower: Array) -> Any:
        high, low = (convert(each).view(np.uint16).astype(np.uint32) for each in (upper, lower))
        return high << 16 | low

    if target.endswith("x2"):
        return elementwise(o, pack, target, source, source)
    return elementwise(o, convert, target, source)
