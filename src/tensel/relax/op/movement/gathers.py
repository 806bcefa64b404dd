"""Gathers with indices for several axes. Each decomposes into one `take` of row-major offsets.

Negative indices count from the end, and any index out of range is an error.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr, Tuple, const
from tensel.relax.op.definition import Shape, known_dims
from tensel.relax.op.math.arithmetic import add, multiply
from tensel.relax.op.movement.creation import arange, from_scalars
from tensel.relax.op.movement.indexing import (
    CheckIndices,
    Gather,
    checked_in_formula,
    checked_indices,
    take,
)
from tensel.relax.op.movement.views import expand_dims, reshape
from tensel.relax.op.shape_rules import ShapeRules, as_tensors, need_rank, normalize_axis, replaced
from tensel.relax.op.terms import Term, ops, zeros_like
from tensel.relax.struct_info import Dims, ShapeExpr
from tensel.tir.expr import IntImm, PrimExpr
from tensel.tir.op import product


def _gathered(x: Expr, indices: Sequence[Expr]) -> Expr:
    """`x[*indices]`, for int64 indices that are known to be in range."""
    dims, position = known_dims(x), indices[0]
    for index, dim in zip(indices[1:], dims[1:], strict=False):
        position = add(multiply(position, from_scalars([dim], [], "int64")), index)
    rows = reshape(x, ShapeExpr([product(dims[: len(indices)]), *dims[len(indices) :]]))
    return take(rows, position, 0, "clip")


def _iota(axis: int, shape: Sequence[PrimExpr]) -> Expr:
    """Each element's own index along `axis`, as a tensor that broadcasts to `shape`."""
    return expand_dims(arange(shape[axis]), [a for a in range(len(shape)) if a != axis])


def checked_arrays(indices: Iterable[np.ndarray], shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The NumPy meaning of `CheckIndices`, for one array of indices for each leading axis."""
    return tuple(map(CheckIndices().evaluate, indices, shape))


def element_arrays(x: np.ndarray, indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """The NumPy index with `indices` along `axis`, and each element's own position elsewhere."""
    grid: list[Any] = list(np.indices(indices.shape))
    grid[axis] = CheckIndices().evaluate(indices, x.shape[axis])
    return tuple(grid)


def index_depth(x: te.Tensor, indices: te.Tensor, batch_dims: int = 0) -> int | None:
    """How many axes each row of `indices` indexes, if that is a constant."""
    if not 0 <= batch_dims < indices.ndim:
        raise ModelError(f"indices of rank {indices.ndim} have no rows after {batch_dims} axes")
    depth = indices.shape[-1]
    if not isinstance(depth, IntImm):
        return None
    if not 1 <= depth.value <= x.ndim - batch_dims:
        raise ModelError(f"{depth.value} indices cannot index {x.ndim - batch_dims} axes")
    return depth.value


class IndexTensor(Gather, name="index_tensor"):
    operands = ("tensor", "tensors")

    def result_shape(self, rules: ShapeRules, x: te.Tensor, indices: Sequence[te.Tensor]) -> Dims:
        if not 1 <= len(indices) <= x.ndim:
            raise ModelError(f"{len(indices)} indices cannot index a tensor of rank {x.ndim}")
        return rules.broadcast(*(index.shape for index in indices)) + x.shape[len(indices) :]

    def decompose(self, builder: Any, x: Expr, indices: Tuple) -> Expr:
        return _gathered(x, list(map(checked_indices, indices, known_dims(x))))

    def evaluate(self, x: np.ndarray, indices: Sequence[np.ndarray]) -> Any:
        return x[checked_arrays(indices, x.shape)]


def index_tensor(data: Expr, indices: Expr | Iterable[Expr]) -> Call:
    """`data[*indices]` as in NumPy: one tensor for each leading axis, broadcast together.

    Negative indices count from the end, and an index out of range is an error.
    """
    return IndexTensor().call(data, as_tensors(indices))


class GatherElements(Gather, name="gather_elements"):
    axis: int

    like = 1

    def result_rank(self, *ranks: int) -> int:
        return max(ranks)

    def result_shape(self, rules: ShapeRules, x: te.Tensor, indices: te.Tensor) -> Dims:
        need_rank("the indices", indices.shape, x.ndim)
        axis = normalize_axis(self.axis, x.ndim)
        for other, (count, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
            if other != axis:
                message = f"at axis {other} the indices have size {{}}, but the data only {{}}"
                rules.require(count <= size, message, count, size)
        return indices.shape

    def compute(self, shape: Dims, x: te.Tensor, indices: te.Tensor) -> te.Tensor:
        """Checks each index as it is used: a separate kernel would take as long as this one."""
        axis = normalize_axis(self.axis, x.ndim)

        def at(*i: PrimExpr) -> PrimExpr:
            return x[replaced(i, axis, checked_in_formula(indices[i], x.shape[axis]))]

        return te.compute(shape, at, "gathered")

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> Any:
        return x[element_arrays(x, indices, self.axis)]

    def gradient(self, g: Term, y: Term, x: Term, indices: Term) -> Any:
        return ops.scatter_elements(zeros_like(x), indices, g, self.axis, "add")


def gather_elements(data: Expr, indices: Expr, axis: int = 0) -> Call:
    """Picks one element of `data` for each index, along `axis`, as `torch.gather` does.

    For a matrix and `axis=0`, `result[i, j] = data[indices[i, j], j]`. Negative indices count from
    the end, and an index out of range is an error.
    """
    return GatherElements(axis).call(data, indices)


class GatherND(Gather, name="gather_nd"):
    batch_dims: int

    def result_shape(self, rules: ShapeRules, x: te.Tensor, indices: te.Tensor) -> Shape | None:
        batch = self.batch_dims
        depth = index_depth(x, indices, batch)
        if depth is None:
            return None
        shared = rules.same_shape(x.shape[:batch], indices.shape[:batch], "the batches")
        return shared + indices.shape[batch:-1] + x.shape[batch + depth :]

    def decompose(self, builder: Any, x: Expr, indices: Expr) -> Expr:
        *shape, depth = known_dims(indices)
        if not isinstance(depth, IntImm):
            raise ModelError("gather_nd: the last dimension of the indices must be a constant")
        columns = (take(indices, const(j), -1, "clip") for j in range(depth.value))
        checked = map(checked_indices, columns, known_dims(x)[self.batch_dims :])
        return _gathered(x, [*(_iota(axis, shape) for axis in range(self.batch_dims)), *checked])

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> Any:
        batches = np.indices(indices.shape[:-1])[: self.batch_dims]
        return x[checked_arrays([*batches, *np.moveaxis(indices, -1, 0)], x.shape)]


def gather_nd(data: Expr, indices: Expr, batch_dims: int = 0) -> Call:
    """The slice of `data` that each row of `indices` selects: `result[i] = data[*indices[i]]`.

    The first `batch_dims` axes are batch axes, which `data` and `indices` share. Negative indices
    count from the end, and an index out of range is an error.
    """
    return GatherND(int(batch_dims)).call(data, indices)
