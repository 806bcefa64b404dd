"""Operators that are linear over the reals, so that they apply to each part separately."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensel.error import UnsupportedError
from tensel.frontend.torch.complex_values import Complex, as_complex
from tensel.frontend.torch.site import Converter, Site

_PADS = [f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)]

# The positions of the arguments that hold elements, and the operators that have those.
_LINEAR: dict[tuple[int, ...], tuple[str, ...]] = {
    (): ("_efficientzerotensor", "empty.memory_format", "empty_permuted", "empty_strided", "rand"),
    (0,): (
        *("_neg_view", "_unsafe_index.Tensor", "_unsafe_view", "alias", "as_strided"),
        *("cat.default", "clone", "cumsum", "detach", "diagonal.default", "embedding", "expand"),
        *("flip", "gather.default", "index.Tensor", "index_select.default", "lift_fresh_copy"),
        *("mean", "neg", "permute", "prims.copy_strided", "rand_like", "repeat", "resize"),
        *("scalar_tensor", "select.int", "slice.Tensor", "split_with_sizes", "squeeze", "sum"),
        *("tril", "triu", "unfold", "unsqueeze", "view.default", "masked_select"),
        *("masked_scatter_backward", "take.default"),
        *_PADS,
    ),
    (1,): ("full.default",),
    (0, 1): (
        *("as_strided_scatter", "diagonal_scatter", "fill", "full_like", "select_scatter"),
        "slice_scatter",
        *(f"{name}_backward" for name in _PADS),
    ),
    (0, 2): ("constant_pad_nd", "index_put.default", "masked_scatter", "put"),
    (0, 3): ("scatter", "scatter_add"),
    (1, 2): ("where.self",),
}


def _on_each_part(convert: Converter, positions: Sequence[int]) -> Converter:
    def part(site: Site, x: Any, which: str) -> Any:
        if isinstance(x, list | tuple):
            return [part(site, each, which) for each in x]
        if isinstance(x, int | float | complex):
            return getattr(x, which)
        return site.operand(getattr(as_complex(site, x, site.dtype), which))

    def converted(site: Site, *args: Any, **named: Any) -> Any:
        if named.get("reduce") == "multiply":
            raise UnsupportedError("a scatter that multiplies complex numbers")
        if not _has_complex_result(site):
            raise UnsupportedError(f"{site.source.target} from complex numbers to real ones")

        def result(which: str) -> Any:
            given = (part(site, x, which) if at in positions else x for at, x in enumerate(args))
            return convert(site, *given, **named)

        real, imag = result("real"), result("imag")
        if isinstance(real, list):
            return [Complex(*map(site.term, pair)) for pair in zip(real, imag, strict=True)]
        return Complex(site.term(real, site.dtype), site.term(imag, site.dtype))

    return converted


def _has_complex_result(site: Site) -> bool:
    results = site.expected if isinstance(site.expected, list | tuple) else [site.expected]
    return all(each.is_complex() for each in results)


def converters(real: Mapping[str, Converter]) -> dict[str, Converter]:
    return {
        name: _on_each_part(real[name], positions)
        for positions, names in _LINEAR.items()
        for name in names
    }
