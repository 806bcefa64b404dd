"""Tensors in files, and views that reorder their rows. Nothing is read until it is asked for."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from tensel.error import ModelError
from tensel.llm.checkpoint import StoredTensor
from tensel.runtime.formats.files import reading
from tensel.runtime.platform.files import read_into
from tensel.weights.formats import FORMATS


class Stamp(NamedTuple):
    """A file as it was when its header was read."""

    path: Path
    size: int
    inode: int
    modified: int

    @classmethod
    def of(cls, path: Path, file: IO[bytes]) -> Stamp:
        status = os.fstat(file.fileno())
        return cls(path, status.st_size, status.st_ino, status.st_mtime_ns)


def row_count(shape: Sequence[int]) -> int:
    return math.prod(shape[:-1])


def row_bytes(format: str, shape: Sequence[int]) -> int:
    return shape[-1] // FORMATS[format].size * FORMATS[format].block_bytes


def byte_count(tensor: StoredTensor) -> int:
    return row_count(tensor.shape) * row_bytes(tensor.format, tensor.shape)


def check_disjoint(spans: list[tuple[int, int, str]], path: Path) -> None:
    """Takes the first byte, the end and the name of each tensor in a file."""
    for (_, end, one), (start, _, other) in itertools.pairwise(sorted(spans)):
        if start < end:
            raise ModelError(f"{path} is damaged: the tensors {one} and {other} overlap")


def in_file(
    stamp: Stamp, name: str, offset: int, format: str, shape: tuple[int, ...]
) -> StoredTensor:
    """The tensor whose bytes start at `offset`. Reads copy, since mapped pages stay resident."""
    path, block = stamp.path, FORMATS[format].size
    if not shape or min(shape) < 1:
        raise ModelError(f"{path}: the tensor {name} has the invalid shape {shape}")
    if shape[-1] % block:
        raise ModelError(
            f"{path}: the rows of {name} have {shape[-1]} weights, "
            f"which is not a multiple of the {block} in a block of {format}"
        )
    width = row_bytes(format, shape)
    last_byte = offset + row_count(shape) * width
    if last_byte > stamp.size:
        raise ModelError(
            f"{path} is truncated: it has {stamp.size:,} bytes, and {name} ends at {last_byte:,}"
        )

    def read(first: int, end: int) -> np.ndarray:
        data = np.empty((end - first) * width, np.uint8)
        with reading(path) as file:
            count = read_into(data.data, file, offset + first * width)
            if count != data.size or Stamp.of(path, file) != stamp:
                raise ModelError(f"{path} changed while it was being read")
        return data.reshape(end - first, width)

    return StoredTensor(format, shape, read)


def _in_runs(
    format: str, shape: tuple[int, ...], read_run: Callable[[int, int, int], np.ndarray]
) -> StoredTensor:
    """A stack of matrices, whose rows `read_run(matrix, first, end)` reads."""
    height = shape[1]

    def read(first: int, end: int) -> np.ndarray:
        runs = [
            read_run(matrix, max(first - matrix * height, 0), min(end - matrix * height, height))
            for matrix in range(first // height, -(-end // height))
        ]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    return StoredTensor(format, shape, read)


def stack(matrices: Sequence[StoredTensor]) -> StoredTensor:
    """Stacks matrices of one format and shape along a new first axis."""
    shape = (len(matrices), *matrices[0].shape)
    return _in_runs(matrices[0].format, shape, lambda at, first, end: matrices[at].read(first, end))


def half_of_each(matrices: StoredTensor, half: int) -> StoredTensor:
    """The upper (0) or lower (1) half of the rows of each matrix in a stack."""
    count, height, width = matrices.shape

    def read_run(matrix: int, first: int, end: int) -> np.ndarray:
        start = matrix * height + half * height // 2
        return matrices.read(start + first, start + end)

    return _in_runs(matrices.format, (count, height // 2, width), read_run)


def deinterleave(tensor: StoredTensor, head: int) -> StoredTensor:
    """Puts the even outputs of each head before its odd ones, in a weight matrix or a bias."""

    def reorder(outputs: np.ndarray) -> np.ndarray:
        return outputs.reshape(-1, head // 2, 2, outputs.shape[1]).swapaxes(1, 2)

    def read_matrix(first: int, end: int) -> np.ndarray:
        start = first // head * head
        rows = tensor.read(start, -(-end // head) * head)
        return reorder(rows).reshape(rows.shape)[first - start : end - start]

    def read_bias(first: int, end: int) -> np.ndarray:
        return reorder(tensor.read(0, 1).reshape(tensor.shape[0], -1)).reshape(1, -1)[first:end]

    return tensor._replace(read=read_bias if len(tensor.shape) == 1 else read_matrix)


def same_contents(one: StoredTensor, other: StoredTensor) -> bool:
    rows, step = row_count(one.shape), 256
    return (one.format, one.shape) == (other.format, other.shape) and all(
        np.array_equal(one.read(at, min(at + step, rows)), other.read(at, min(at + step, rows)))
        for at in range(0, rows, step)
    )
