"""Keeps a mixture of experts from copying its weights, by a gather or by a transpose."""

from __future__ import annotations

from dataclasses import replace

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.relax import op
from tensel.relax.dpl import is_op, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.expr import static_shape
from tensel.relax.op.linalg.grouped_matmul import GroupedMatmul
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.rewriting.rewriter import RewritePass, dtype_of, rank_of
from tensel.relax.struct_info import dims_of
from tensel.tir.expr import is_constant

# Copying a smaller matrix for each vector costs less than sorting the vectors.
_LEAST_MATRIX_ELEMENTS = 512
# The groups run in turn, so with more than this the empty ones would take too long.
_MOST_GROUPS = 1024

_x, _a, _b, _ends, _table, _ids = (wildcard() for _ in range(6))
_transpose = is_op("relax.permute_dims")(_x)
_grouped = is_operator(GroupedMatmul)(_a, _b, _ends)
_of_result = is_op("relax.permute_dims")(_grouped)
_gather = is_op("relax.take")(_table, _ids)
_matmul = is_op("relax.matmul")


def _swapping_last_axes(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


class _Grouper(PatternRewriter):
    def _untransposed(self, x: relax.Expr, is_transposed: bool) -> tuple[relax.Expr, bool]:
        """An operand before any swaps of its last two axes, and whether it is then transposed."""
        while (match := self.match(_transpose, x)) is not None and (rank := rank_of(x)) >= 2:
            if list(match.operator(_transpose).order(rank)) != _swapping_last_axes(rank):
                break
            x, is_transposed = match[_x], not is_transposed
        return x, is_transposed

    @rule(_grouped)
    def _transposed_operands(self, call: relax.Call, match: Match) -> relax.Expr | None:
        operator = match.operator(_grouped)
        a, of_a = self._untransposed(match[_a], operator.transposes_a)
        b, of_b = self._untransposed(match[_b], operator.transposes_b)
        if a is match[_a] and b is match[_b]:
            return None
        grouped: GroupedMatmul = replace(operator, transposes_a=of_a, transposes_b=of_b)
        return grouped.call(a, b, match[_ends])

    @rule(_of_result)
    def _transposed_result(self, call: relax.Call, match: Match) -> relax.Expr | None:
        """The gradient of transposed weights is computed in their own layout."""
        if rank_of(call) != 3 or list(match.operator(_of_result).order(3)) != [0, 2, 1]:
            return None
        old = match.operator(_grouped)
        swapped = GroupedMatmul(not old.transposes_b, not old.transposes_a, old.out_dtype)
        return swapped.call(match[_b], match[_a], match[_ends])

    @rule(_matmul(wildcard(), wildcard()))
    def _gathered_matrices(self, call: relax.Call, _: Match) -> relax.Expr | None:
        """Each vector has a matrix from a table. Sorted by that matrix, the vectors are groups."""
        on_the_right = self._by_groups(call, side=1)
        return self._by_groups(call, side=0) if on_the_right is None else on_the_right

    def _by_groups(self, call: relax.Call, side: int) -> relax.Expr | None:
        """`side` is the position of the operand that has the matrices."""
        gathered, is_transposed = self._untransposed(call.args[side], side == 0)
        if (match := self.match(_gather, gathered)) is None:
            return None
        table, ids, take = match[_table], match[_ids], match.operator(_gather)
        vectors, unit_axis = call.args[1 - side], 2 - side
        sizes, count, own, result = (dims_of(x.struct_info) for x in (table, ids, vectors, call))
        if not (sizes and count and own and result) or not (shape := static_shape(sizes)):
            return None
        if (len(shape), len(count), len(own), take.axis) != (3, 1, 3, 0):
            return None
        are_vectors = is_constant(own[unit_axis], 1) and ShapeRules().same(own[0], count[0])
        are_floats = dtypes.is_float(dtype_of(table)) and dtype_of(table) == dtype_of(vectors)
        pays = shape[0] <= _MOST_GROUPS and shape[1] * shape[2] >= _LEAST_MATRIX_ELEMENTS
        if not (are_vectors and are_floats and pays):
            return None
        groups = self.builder_.emit(op.arange(0, shape[0], 1, "int64"))
        # The same gather, of the groups' numbers, checks and wraps the indices.
        chosen = self.builder_.emit(take.call(groups, ids))
        order = self.builder_.emit(op.argsort(chosen, dtype="int64"))
        ends = op.bucketize(groups, op.take(chosen, order, 0), right=True)
        rows = op.take(op.squeeze(vectors, [unit_axis]), order, 0)
        products = GroupedMatmul(False, is_transposed, dtype_of(call)).call(rows, table, ends)
        unsorted = op.take(products, op.argsort(order, dtype="int64"), 0)
        return op.reshape(unsorted, relax.ShapeExpr(result))


class GroupMatmuls(RewritePass):
    """Makes grouped matmuls of those with gathered matrices, and folds transposes into them.

    y = R.matmul(x, R.take(w, ids, 0))     ->     order = R.argsort(ids)
                                                  z = R.grouped_matmul(R.take(x, order, 0), w, ...)
                                                  y = R.take(z, R.argsort(order), 0)
    """

    rewriter = _Grouper
