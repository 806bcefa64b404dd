"""Converters for calls with a complex operand or result. `complex_values` has the representation.

Such a converter gets a `Complex` for each complex tensor, and otherwise the arguments of the real
converter. For a complex result it returns a `Complex` or the pairs, and `site.dtype` is the dtype
of the parts.

- `by_parts`: operators that move or add elements, which the real converter does for each part.
- `arithmetic`: conversions, products, comparisons and reductions.
- `elementary`: `exp`, `log`, `sqrt` and their like.
- `fourier`: the transforms behind `torch.fft`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import wraps
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensel.error import UnsupportedError
from tensel.frontend.torch.complex_values import Complex, is_complex, pairs_of
from tensel.frontend.torch.converters.complex_numbers import (
    arithmetic,
    by_parts,
    elementary,
    fourier,
)
from tensel.frontend.torch.site import Converter, Site


def with_complex(real: Mapping[str, Converter]) -> dict[str, Converter]:
    """Extends a table of converters to complex tensors. The other operators refuse them."""
    on_complex = {
        **by_parts.converters(real),
        **arithmetic.converters(real),
        **elementary.ON_COMPLEX,
        **fourier.ON_COMPLEX,
    }
    return {name: _real_or_complex(name, real, on_complex) for name in {**real, **on_complex}}


def _real_or_complex(
    name: str, real: Mapping[str, Converter], on_complex: Mapping[str, Converter]
) -> Converter:
    def find(table: Mapping[str, Converter], key: str) -> Converter | None:
        return table.get(key) or table.get(key.partition(".")[0])

    of_reals = find(real, name)

    @wraps(of_reals or on_complex[name])
    def convert(site: Site, *args: Any, **named: Any) -> Any:
        target = site.source.target
        if not _involves_complex(site, (args, named)):
            if of_reals is None:
                raise UnsupportedError(f"the operator {target} on real numbers")
            return of_reals(site, *args, **named)
        if (chosen := find(on_complex, name)) is None:
            raise UnsupportedError(f"the operator {target} with complex numbers")
        result = chosen(site, *args, **named)
        return pytree.tree_map_only(Complex, lambda z: pairs_of(site, z, site.dtype), result)

    return convert


def _involves_complex(site: Site, arguments: Any) -> bool:
    """False for control flow and `getitem`, which pass pairs on like any other tensor."""
    if not isinstance(site.source.target, torch._ops.OpOverload):
        return False
    leaves = pytree.tree_leaves((arguments, site.expected))
    return any(isinstance(each, Complex | complex) or is_complex(each) for each in leaves)
