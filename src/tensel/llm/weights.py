"""Reads a checkpoint's tensors into the form that kernels take, a small piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import numpy as np

from tensel.error import ModelError
from tensel.llm.checkpoint import Checkpoint, StoredTensor
from tensel.llm.layout import Layout
from tensel.runtime.formats.files import on_all_cores
from tensel.runtime.native.abi import aligned
from tensel.runtime.platform import memory
from tensel.weights import panels
from tensel.weights.formats import FORMATS

# A piece of this size stays in a core's cache while it is rearranged.
_PIECE_BYTES = 1 << 19


def load_weights(checkpoint: Checkpoint, layout: Layout) -> dict[str, np.ndarray]:
    """Vectors in float32, and packed matrices. The matrices share one block of huge pages."""
    weights, shapes = {}, {}
    for name, (format, shape) in layout.tensors.items():
        if len(shape) < 2:
            weights[name] = _floats(checkpoint.tensors[name], 0, 1).reshape(shape)
        else:
            packed = panels.packed_shape(FORMATS[format], shape[-2], shape[-1], layout.panel_width)
            shapes[name] = math.prod(shape[:-2]), *packed
    sizes = [aligned(4 * math.prod(shape)) for shape in shapes.values()]
    block, pieces = memory.zeros(sum(sizes)), list[Callable[[], None]]()
    for (name, shape), start in zip(shapes.items(), accumulate(sizes, initial=0), strict=False):
        weights[name] = np.ndarray(shape, np.uint32, block, start)
        format, _ = layout.tensors[name]
        pieces += _pieces(checkpoint.tensors[name], format, weights[name], layout.panel_width)
    on_all_cores(lambda index: pieces[index](), range(len(pieces)))
    return weights


def _pieces(
    tensor: StoredTensor, format: str, packed: np.ndarray, width: int
) -> Iterator[Callable[[], None]]:
    """Functions that each fill some panels."""

    def fill(first_row: int, end_row: int, place: np.ndarray) -> None:
        if format == tensor.format:
            rows = tensor.read(first_row, end_row)
        else:
            rows = _quantized(_floats(tensor, first_row, end_row), format)
        panels.pack(FORMATS[format], rows, place)

    rows = tensor.shape[-2]
    step = max(_PIECE_BYTES // max(packed[0, :1].nbytes, 1), 1)
    for index, matrix in enumerate(packed):
        for panel in range(0, len(matrix), step):
            first, end = (
                index * rows + panel * width,
                index * rows + min((panel + step) * width, rows),
            )
            yield partial(fill, first, end, matrix[panel : panel + step])


def _floats(tensor: StoredTensor, first_row: int, end_row: int) -> np.ndarray:
    if (format := FORMATS[tensor.format]).codes:
        raise ModelError(f"a norm or a bias must be stored as floats, not as {tensor.format}")
    return tensor.read(first_row, end_row).view(panels.float_dtype(format)).astype(np.float32)


def _quantized(rows: np.ndarray, format: str) -> np.ndarray:
    import gguf

    return gguf.quantize(rows, gguf.GGMLQuantizationType[format])
