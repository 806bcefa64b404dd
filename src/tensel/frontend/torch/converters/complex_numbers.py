"""Converters for complex intermediate values, as in a spectrogram or a rotary embedding.

Tensel has no complex dtype, so a complex node has no value in the graph. Its real and imaginary
parts are stored in `Program.seen` for the nodes that read it, all of which must have a converter in
this module.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple

import torch

from tensel.error import UnsupportedError
from tensel.frontend.building.formulas import atan2
from tensel.frontend.building.inverse_fft import inverse_real_fft
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.converters.elementwise import hypotenuse
from tensel.frontend.torch.converters.padding import constant_pad
from tensel.frontend.torch.site import Converter, Site, Size, dtype_name
from tensel.relax import Expr, const, op
from tensel.relax.op.linalg.fourier import Fourier
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


class _Parts(NamedTuple):
    real: Expr
    imaginary: Expr


class _PartSite(Site):
    """A call with a complex result, whose `dtype` is that of the result's parts."""

    @property
    def dtype(self) -> str:
        return dtype_name(self._first.dtype.to_real())


def _parts(site: Site, x: Any) -> _Parts:
    """Any operand as its real and imaginary parts."""
    if isinstance(x, _Parts):
        return _Parts(*map(site.operand, x))
    if isinstance(x, complex):
        return _Parts(site.operand(x.real), site.operand(x.imag))
    return _Parts(real := site.operand(x), site.emit(op.zeros_like(real)))


def _split(site: Site, pairs: Expr) -> _Parts:
    """Takes apart a tensor whose last axis holds the real and imaginary parts."""
    return _Parts(*(op.take(pairs, const(each), -1, "clip") for each in range(2)))


def _joined(site: Site, real: Expr, imaginary: Expr) -> _Parts:
    shape = site.rules.broadcast(shape_of(site.emit(real)), shape_of(site.emit(imaginary)))
    return _Parts(*(op.broadcast_to(each, shape) for each in (real, imaginary)))


def _multiplication(multiply: Callable[[Expr, Expr], Expr]) -> Converter:
    """The converter of a complex multiplication or matmul, given the real one."""

    def convert(site: Site, a: Any, b: Any) -> _Parts:
        if not isinstance(b, _Parts | complex):
            return _Parts(*(multiply(each, site.operand(b)) for each in _parts(site, a)))
        (p, q), (r, s) = _parts(site, a), _parts(site, b)
        real = op.subtract(multiply(p, r), multiply(q, s))
        return _Parts(real, op.add(multiply(p, s), multiply(q, r)))

    return convert


def _quotient(site: Site, a: Any, b: Any) -> _Parts:
    """Divides by the divisor's magnitude last, so that no square overflows."""
    if not isinstance(b, _Parts | complex):
        return _Parts(*(op.divide(each, site.operand(b)) for each in _parts(site, a)))
    r, s = _parts(site, b)
    length = hypotenuse(r, s)
    turn = _Parts(op.divide(r, length), op.divide(op.negative(s), length))
    return _quotient(site, _multiplication(op.multiply)(site, a, turn), length)


def _polar(site: Site, length: Expr, turn: Expr) -> _Parts:
    return _Parts(op.multiply(length, op.cos(turn)), op.multiply(length, op.sin(turn)))


def _normalized(site: Site, x: Expr, sizes: Sequence[PrimExpr], mode: int, inverse: bool) -> Expr:
    """Scales a Fourier transform. Modes 0, 1 and 2 divide by 1, by sqrt(n) and by n.

    An inverse `Fourier` has already divided by n.
    """
    if not (power := inverse - mode / 2):
        return x
    factor = op.power(site.operand(product(sizes), "float64"), const(power, "float64"))
    return op.multiply(x, site.operand(factor))


def _transformed(site: Site, pairs: Expr, axes: Sequence[int], inverse: bool) -> Expr:
    for axis in axes:
        pairs = site.emit(pairs)
        pairs = Fourier(axis, inverse, False).call(pairs, shape_of(pairs)[axis])
    return site.emit(pairs)


def _fft_real_to_complex(
    site: Site, x: Expr, axes: Sequence[int], mode: int, onesided: bool
) -> _Parts:
    sizes = [shape_of(x)[axis] for axis in axes]
    pairs: Expr = Fourier(axes[-1], False, onesided).call(op.expand_dims(x, [-1]), sizes[-1])
    pairs = _transformed(site, pairs, axes[:-1], False)
    return _split(site, _normalized(site, pairs, sizes, mode, False))


def _fft_complex_to_complex(
    site: Site, x: _Parts, axes: Sequence[int], mode: int, forward: bool
) -> _Parts:
    pairs = _transformed(site, op.stack(x, -1), axes, not forward)
    sizes = [shape_of(pairs)[axis] for axis in axes]
    return _split(site, _normalized(site, pairs, sizes, mode, not forward))


def _fft_complex_to_real(
    site: Site, x: _Parts, axes: Sequence[int], mode: int, length: Size
) -> Expr:
    pairs = _transformed(site, op.stack(x, -1), axes[:-1], True)
    signal = site.emit(
        op.squeeze(inverse_real_fft(site, pairs, axes[-1], *as_dims([length])), [-1])
    )
    return _normalized(site, signal, [shape_of(signal)[axis] for axis in axes], mode, True)


def _padded(site: Site, x: _Parts, pairs: Sequence[Size], value: Any) -> _Parts:
    fills = _parts(site, value)
    return _Parts(*(constant_pad(site, a, pairs, b) for a, b in zip(x, fills, strict=True)))


def _conjugate(site: Site, x: _Parts) -> _Parts:
    return _Parts(x.real, op.negative(x.imaginary))


_COMPLEX: dict[str, Converter] = {
    "_conj": _conjugate,
    "_conj_physical": _conjugate,
    "_fft_c2c": _fft_complex_to_complex,
    "_fft_c2r": _fft_complex_to_real,
    "_fft_r2c": _fft_real_to_complex,
    "_to_copy": lambda site, x: (
        _parts(site, x) if site.expected.is_complex() else _cast_to_real(site, x)
    ),
    "abs": lambda site, x: hypotenuse(*x),
    "angle": lambda site, x: atan2(x.imaginary, x.real),
    "bmm.default": _multiplication(op.matmul),
    "complex": _joined,
    "constant_pad_nd": _padded,
    "div": _quotient,
    "exp": lambda site, x: _polar(site, op.exp(x.real), x.imaginary),
    "matmul.default": _multiplication(op.matmul),
    "mm.default": _multiplication(op.matmul),
    "mul": _multiplication(op.multiply),
    "polar": _polar,
    "sym_size.int": lambda site, x, dim: shape_of(x.real)[dim],
    "_assert_tensor_metadata": lambda site, *facts: None,
    "view_as_complex": _split,
    "view_as_real": lambda site, x: op.stack(x, -1),
}

# Operators that apply to each part separately, and how many leading arguments may be complex.
_LINEAR = {
    **dict.fromkeys(("_unsafe_view", "alias", "clone", "detach", "expand", "flip"), 1),
    **dict.fromkeys(("index.Tensor", "index_select.default", "mean", "neg", "permute"), 1),
    **dict.fromkeys(("select.int", "slice.Tensor", "squeeze", "sum", "unsqueeze"), 1),
    **dict.fromkeys(("cat.default", "view.default"), 1),
    **dict.fromkeys(("add", "copy.default", "select_scatter", "slice_scatter", "sub"), 2),
}


def _cast_to_real(site: Site, x: _Parts) -> Expr:
    """A cast to a real dtype keeps the real part. A cast to bool tests both parts."""
    return op.logical_or(*map(site.operand, x)) if site.dtype == "bool" else x.real


def _by_parts(convert: Converter, count: int) -> Converter:
    """Applies a real converter to each part of its first `count` arguments."""

    def part(site: Site, x: Any, which: int) -> Any:
        return (
            [part(site, each, which) for each in x]
            if isinstance(x, list)
            else _parts(site, x)[which]
        )

    def converted(site: Site, *args: Any, **named: Any) -> _Parts:
        given = ([part(site, x, which) for x in args[:count]] for which in range(2))
        return _Parts(*(convert(site, *each, *args[count:], **named) for each in given))

    return converted


def _is_complex(node: torch.fx.Node) -> bool:
    return isinstance(traced := node.meta.get("val"), torch.Tensor) and traced.is_complex()


def _takes_complex(reader: torch.fx.Node) -> bool:
    name = str(reader.target).removeprefix("aten.")
    return any(each in _COMPLEX or each in _LINEAR for each in (name, name.partition(".")[0]))


def _with_stored_parts(site: Site, source: Any, value: Any) -> Any:
    """Replaces the arguments that come from complex nodes by their stored parts."""
    if isinstance(source, list):
        return [_with_stored_parts(site, *pair) for pair in zip(source, value, strict=False)]
    if isinstance(source, torch.fx.Node) and _is_complex(source):
        return site.program.seen.get(("parts", source), value)
    return value


def _real_or_complex(real: Converter | None, on_complex: Converter) -> Converter:
    """A converter that calls `on_complex` if an operand or the result is complex, else `real`."""

    @wraps(real or on_complex)
    def convert(site: Site, *args: Any, **named: Any) -> Any:
        source = site.source
        if not any(map(_is_complex, [source, *source.all_input_nodes])):
            if real is None:
                raise UnsupportedError(f"the operator {source.target} on real numbers")
            return real(site, *args, **named)
        args = (*_with_stored_parts(site, list(source.args), args), *args[len(source.args) :])
        if not _is_complex(source):
            return on_complex(site, *args)
        for reader in source.users:
            if not _takes_complex(reader):
                what = "a result" if reader.op == "output" else f"the operator {reader.target}"
                raise UnsupportedError(f"{what} with complex numbers")
        inner = _PartSite(site.program, source, site.symbols)
        parts = on_complex(inner, *args, **{name: x for name, x in named.items() if x is not None})
        site.program.seen["parts", source] = _Parts(*map(inner.operand, parts))
        inner.emit_requirements()
        return None

    return convert


def with_complex(real: Mapping[str, Converter]) -> dict[str, Converter]:
    """Extends a table of converters of real tensors to complex tensors."""
    table = _COMPLEX | {name: _by_parts(real[name], count) for name, count in _LINEAR.items()}
    return {
        **real,
        **{name: _real_or_complex(real.get(name), each) for name, each in table.items()},
    }
