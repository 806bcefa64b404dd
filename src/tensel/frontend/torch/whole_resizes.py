"""Keeps resizes whole while AOTAutograd traces a graph.

PyTorch has Python kernels that take them apart into gathers, before it consults any table of
decompositions. The gradient of those gathers is a scatter, many times slower than a resize's own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size

aten, _Key = torch.ops.aten, torch._C.DispatchKey
_DECOMPOSING = _Key.Autograd, _Key.CompositeImplicitAutograd
_RESIZES = (
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
)


@contextmanager
def whole_resizes() -> Iterator[None]:
    """Replaces those kernels for the whole process. Dynamo's lock keeps other tracing out."""
    new = {}
    for name in _RESIZES:
        resize, vec = getattr(aten, name).default, getattr(aten, name).vec
        new[resize] = {key: x for key, x in resize.py_kernels.items() if key not in _DECOMPOSING}
        # The C++ kernels of the other two cannot take symbolic sizes.
        new[vec] = vec.py_kernels | dict.fromkeys(_DECOMPOSING, partial(_by_scales, resize))
        backward = getattr(aten, f"{name}_backward").default
        new[backward] = {_Key.Meta: _traced_gradient} | backward.py_kernels
    old = {op: op.py_kernels for op in new}
    try:
        _set_kernels(new)
        yield
    finally:
        _set_kernels(old)


def _set_kernels(kernels: Mapping[Any, dict[Any, Any]]) -> None:
    for op, own in kernels.items():
        op.py_kernels = own
        op._dispatch_cache.clear()


def _by_scales(resize: Any, x: torch.Tensor, sizes: Any, *args: Any) -> Any:
    """The overload that takes either a list of sizes or a list of scales."""
    *align_corners, scales = args
    sizes = upsample_compute_output_size(x.shape, sizes, scales)
    return resize(x, sizes, *align_corners, *(scales or ()))


def _traced_gradient(adjoint: torch.Tensor, _: Any, shape: Any, *options: Any) -> torch.Tensor:
    return adjoint.new_empty(shape)
