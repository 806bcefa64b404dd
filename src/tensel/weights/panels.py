"""The packed form of a weight matrix: panels, in which each lane of a vector has a row of its own.

A *panel* holds `width` rows of the matrix, which are columns of a product. Each of its blocks has
the rows' first floats side by side, then their second floats, then their first words, and so on.
So a packed matrix has the size that it has in a file, and a kernel reads it from start to end.

It is a uint32 array of (matrices, panels, blocks, words). There are several matrices in a mixture
of experts. Rows of zero bytes fill up the last panel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel.ir import dtype as dtypes
from tensel.target import Target
from tensel.weights.formats import QUAD, UNIT, Factor, Field, Format

_WARP = 32


def panel_width(target: Target) -> int:
    """Two vectors of a CPU, or a warp of a GPU."""
    return _WARP if target.gpu else 2 * target.lanes("float32")


def packed_shape(format: Format, rows: int, depth: int, width: int) -> tuple[int, int, int]:
    """The shape of one packed matrix."""
    return -(-rows // width), depth // format.size, format.block_bytes * width // 4


def float_dtype(format: Format) -> np.dtype[Any]:
    return dtypes.to_numpy(format.float_dtype)


def _parts(format: Format, panels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of the floats' bits and of the words, each (..., blocks, floats or words, width)."""
    *outer, size = panels.shape
    width = size * 4 // format.block_bytes
    split = size - format.words * width
    floats = panels[..., :split].view(f"u{format.float_bytes}")
    words = panels[..., split:].reshape(*outer, format.words, width)
    return floats.reshape(*outer, format.floats, width), words


def pack(format: Format, rows: np.ndarray, panels: np.ndarray) -> None:
    """Fills some panels of one matrix. `rows` has the bytes of each row, as a file holds them."""
    floats, words = _parts(format, panels)
    count, blocks, _, width = floats.shape
    if len(rows) < count * width:
        rows = np.pad(rows, [(0, count * width - len(rows)), (0, 0)])
    stored = rows.reshape(count, width, blocks, format.block_bytes).transpose(0, 2, 1, 3)
    if format.floats_last:
        codes, factors = np.split(stored, [4 * format.words], axis=-1)
    else:
        factors, codes = np.split(stored, [format.floats * format.float_bytes], axis=-1)
    floats[...] = factors.view(floats.dtype).swapaxes(-1, -2)
    if format.words:
        words[...] = codes.view(np.uint32).swapaxes(-1, -2)
    if format.prepare:
        format.prepare(words.swapaxes(-1, -2))


def number(fields: Sequence[Field], bits_of: Callable[[Field, int], Any]) -> Any:
    """Joins fields. `bits_of` reads one, and moves it up by the given number of bits."""
    total, position = bits_of(fields[0], 0), fields[0].bits
    for field in fields[1:]:
        total, position = total | bits_of(field, position), position + field.bits
    return total


def weight_at(
    format: Format, place: Any, floats: Sequence[Any], read: Callable[[Sequence[Field]], Any]
) -> Any:
    """The weight at a place in a block. `read` gives the number in some fields, as a float."""
    if format.codes is None:
        return floats[0]
    quad = format.codes(place // UNIT, place % UNIT // QUAD)
    code = read([field._replace(shift=field.shift + place % QUAD * 8) for field in quad])
    group = place // format.group
    weight = scaled(floats[0], format.scale, group, read) * (code - format.zero)
    if format.offset is None:
        return weight
    return weight + scaled(floats[1], format.offset, group, read)


def scaled(value: Any, factor: Factor, group: Any, read: Callable[[Sequence[Field]], Any]) -> Any:
    """One of a block's floats, times a group's scale or offset."""
    value = -value if factor.sign < 0 else value
    if factor.fields is None:
        return value
    found = read(factor.fields(group))
    return value * (found - factor.zero if factor.zero else found)


def unpack(format: Format, panels: np.ndarray) -> np.ndarray:
    """The float32 values of packed matrices, as (matrices, rows with the padding, depth)."""
    bits, words = _parts(format, panels)
    floats = bits.view(float_dtype(format)).astype(np.float32)

    def bits_of(field: Field, up: int) -> Any:
        return ((words[..., field.word, :] >> field.shift) & (2**field.bits - 1)) << up

    def read(fields: Sequence[Field]) -> Any:
        return number(fields, bits_of).astype(np.float32)

    factors = list(np.moveaxis(floats, -2, 0))
    weights = np.stack([weight_at(format, k, factors, read) for k in range(format.size)], -1)
    matrices, count, blocks, width, size = weights.shape
    rows: np.ndarray = weights.swapaxes(2, 3)
    return rows.reshape(matrices, count * width, blocks * size)
