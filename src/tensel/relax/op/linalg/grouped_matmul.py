"""The matmuls of a mixture of experts: one for each group of consecutive rows, columns or terms."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir.traversal import substitute
from tensel.relax.op.definition import Shape, in_domain
from tensel.relax.op.math.reductions import accumulator_of, widened_array
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_rank, replaced
from tensel.relax.op.terms import Term, apply
from tensel.tir.analysis import loads
from tensel.tir.expr import PrimExpr
from tensel.tir.stage import Stage

# Writes one group's matmul. The first stage sums into a buffer that is never allocated, and the
# second is its epilogue, which stores each sum in the group's part of the result.
WriteMatmul = Callable[[PortableNest, Stage, Stage], None]


def write_plain_matmul(nest: PortableNest, sums: Stage, epilogue: Stage) -> None:
    """The portable `WriteMatmul`: a dot product for each element."""
    (row, column), (depth,) = sums.spatial, sums.reduced
    with nest.tasks(row.dom.extent, "i") as i, nest.loop(column.dom.extent, "j") as j:
        total = nest.variable("total", tir.const(0, sums.buffer.dtype))
        with nest.loop(depth.dom.extent, "k") as k:
            term = substitute(sums.value, {row.var: i, column.var: j, depth.var: k})
            nest.assign(total, total + term)
        from_total: dict[Any, PrimExpr] = dict.fromkeys(loads(epilogue.value, sums.buffer), total)
        nest.emit(substitute(epilogue.store, from_total | {row.var: i, column.var: j}))


class GroupedMatmul(NestOperator, name="grouped_matmul"):
    """Group `g` is the slice `s = ends[g - 1] : ends[g]` of one axis, and the first starts at 0.

    | `a` | `b` | The groups divide | Result |
    |---|---|---|---|
    | (M, K) | (G, K, N) | M | `y[s] = a[s] @ b[g]` |
    | (G, M, K) | (K, N) | N | `y[:, s] = a[g] @ b[:, s]` |
    | (M, K) | (K, N) | K | `y[g] = a[:, s] @ b[s]` |

    Any `ends` are safe, as they are the bounds of Python's slices. A later group overwrites an
    earlier one, and what is in no group is zero. The gradient assumes that no two groups overlap.
    """

    # Whether each operand is given with its last two axes swapped.
    transposes_a: bool = False
    transposes_b: bool = False
    out_dtype: str = ""

    operands = ("tensor", "tensor", "tensor")

    def result_dtype(self, *operands: str) -> str:
        in_domain("integers", operands[2])
        shared = in_domain("floats", *operands[:2])
        return self.out_dtype or shared

    def _sizes(self, a: Any, b: Any) -> tuple[Any, ...]:
        """M and K of `a`, then K and N of `b`."""
        return *_swapped(a.shape[-2:], self.transposes_a), *_swapped(
            b.shape[-2:], self.transposes_b
        )

    def result_shape(self, rules: ShapeRules, a: te.Tensor, b: te.Tensor, ends: te.Tensor) -> Shape:
        if (a.ndim, b.ndim) not in ((2, 3), (3, 2), (2, 2)):
            raise ModelError(f"cannot group the matmul of ranks {a.ndim} and {b.ndim}")
        need_rank("the ends of the groups", ends.shape, 1)
        rows, depth, other_depth, columns = self._sizes(a, b)
        rules.equal(depth, other_depth, "the contracted dimensions")
        if a.ndim == b.ndim:
            return ends.shape[0], rows, columns
        rules.equal((a if a.ndim == 3 else b).shape[0], ends.shape[0], "the numbers of groups")
        return rows, columns

    def write(
        self,
        nest: PortableNest,
        result: te.Tensor,
        a: te.Tensor,
        b: te.Tensor,
        ends: te.Tensor,
        write_matmul: WriteMatmul = write_plain_matmul,
    ) -> None:
        rows, depth, _, columns = self._sizes(a, b)
        # The sizes M, N and K, and the position among them of the one that the groups divide.
        sizes, divided = [rows, columns, depth], {(2, 3): 0, (3, 2): 1, (2, 2): 2}[a.ndim, b.ndim]
        groups, length = ends.shape[0], sizes[divided]

        def boundary(group: PrimExpr) -> PrimExpr:
            """Where a group starts, or the last one ends."""
            end = nest.let("end", tir.if_then_else(group > 0, ends[group - 1].astype("int64"), 0))
            wrapped = tir.Select.of(end < 0, tir.max(end + length, 0), tir.min(end, length))
            return _named_size(nest, "boundary", wrapped)

        if result.ndim == 2:
            covered = boundary(groups)
            rest = replaced(result.shape, divided, _named_size(nest, "rest", length - covered))
            with nest.tasks(rest[0], "i") as i, nest.rows(rest[1:]) as (j,):
                nest.store(result, replaced([i, j], divided, [i, j][divided] + covered), 0)
        with nest.loop(groups, "group") as group:
            start = boundary(group)
            count = _named_size(nest, "count", tir.max(boundary(group + 1) - start, 0))
            extents = replaced(sizes, divided, count)
            axes = [
                tir.IterVar((0, extents[0]), "i", tir.IterVar.DataPar),
                tir.IterVar((0, extents[1]), "j", tir.IterVar.DataPar),
                tir.IterVar((0, extents[2]), "k", tir.IterVar.CommReduce),
            ]
            own = [axis.var for axis in axes]
            row, column, k = replaced(own, divided, own[divided] + start)

            def element(x: te.Tensor, i: PrimExpr, j: PrimExpr, is_transposed: bool) -> PrimExpr:
                return x[*[group] * (x.ndim - 2), *_swapped((i, j), is_transposed)]

            sums = tir.Buffer(extents[:2], wide := accumulator_of(result.dtype), "sums")
            left = element(a, row, k, self.transposes_a).astype(wide)
            right = element(b, k, column, self.transposes_b).astype(wide)
            add = tir.BufferStore(sums, sums[own[:2]] + left * right, own[:2])
            place = [*[group] * (result.ndim - 2), row, column]
            store = tir.BufferStore(result, sums[own[:2]].astype(result.dtype), place)
            write_matmul(
                nest,
                Stage("sums", tuple(axes), add, tir.BufferStore(sums, 0, own[:2])),
                Stage("result", tuple(axes[:2]), store),
            )

    def evaluate(self, a: np.ndarray, b: np.ndarray, ends: np.ndarray) -> Any:
        rows, _, _, columns = self._sizes(a, b)
        a, b = (
            widened_array(x.swapaxes(-1, -2) if is_transposed else x)
            for x, is_transposed in ((a, self.transposes_a), (b, self.transposes_b))
        )
        result = np.zeros((*[len(ends)] * (a.ndim == b.ndim), rows, columns), a.dtype)
        for group, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
            if b.ndim == 3:
                result[start:end] = a[start:end] @ b[group]
            elif a.ndim == 3:
                result[:, start:end] = a[group] @ b[:, start:end]
            else:
                result[group] = a[:, start:end] @ b[start:end]
        return result

    def gradient(self, g: Term, y: Term, a: Term, b: Term, ends: Term) -> Any:
        g, of_a, of_b = g.astype(a.dtype), self.transposes_a, self.transposes_b

        def product(x: Term, transposes_x: bool, y: Term, transposes_y: bool) -> Any:
            return apply(GroupedMatmul(transposes_x, transposes_y), x, y, ends)

        return (
            product(b, of_b, g, True) if of_a else product(g, False, b, not of_b),
            product(g, True, a, of_a) if of_b else product(a, not of_a, g, False),
        )


def _swapped(pair: Any, is_swapped: bool) -> Any:
    return pair[::-1] if is_swapped else pair


def _named_size(nest: PortableNest, name: str, value: PrimExpr) -> PrimExpr:
    """`nest.let` for a value that is never negative, which a template's proofs can then use."""
    size = tir.SizeVar(name, "int64")
    nest.emit(lambda body: tir.LetStmt(size, value, body))
    return size
