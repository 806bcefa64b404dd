"""What the guard of a Winograd convolution needs to know of its filters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.math.reductions import Reader, reduce_over, widened, widened_array
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr

# With a channel's norm of weights below this, the transforms overflow only where a pixel's sum of
# squares does too.
_MAX_WEIGHT = 1e9
# A filter ignores an input channel or a filter tap if its weights there are below this share of
# what their sizes elsewhere predict. In ResNet-50 the least share is 0.026.
_IGNORED_SHARE = 1e-3
# Trained networks have dead filters and channels, with this share of the largest norm or less.
_DEAD_SHARE = 1e-5
# This lower limit keeps the terms of a pixel's energy from becoming subnormal.
_LEAST_IMPORTANCE = 2.0**-40


def _is_ignored(energy: Any, row: Any, column: Any, total: Any, peaks: tuple[Any, Any]) -> Any:
    """Whether a filter (a column) gives next to no weight to an input channel or a tap (a row).

    Huge values there leave that filter's output small. The run-time guard weighs pixels by all
    filters, so it would take the output to be large, and allow rounding errors that swamp it.
    `peaks` are the largest sums of a row and of a column.
    """
    is_live = (row > _DEAD_SHARE**2 * peaks[0]) & (column > _DEAD_SHARE**2 * peaks[1])
    return is_live & (energy * total < _IGNORED_SHARE**2 * row * column)


def _is_in_range(largest_channel: Any, least_tap: Any, largest_tap: Any) -> Any:
    return (largest_channel < _MAX_WEIGHT**2) & (least_tap >= _IGNORED_SHARE**2 * largest_tap)


class FilterImportance(Operator, name="filter_importance"):
    """Each input channel's *energy*, its sum of squared weights, relative to the largest.

    Takes filters of shape (3, 3, inputs, outputs). The result is all NaN if Winograd's algorithm
    is not safe for them.
    """

    domain, fixed_rank = "floats", 1

    def result_shape(self, rules: ShapeRules, weights: te.Tensor) -> Shape:
        need_rank("the filters", weights.shape, 4)
        rules.same_shape(weights.shape[:2], rules.simplify([3, 3]), "the taps")
        rules.require(tir.min(*weights.shape[2:]) > 0, "there must be a channel and a filter")
        return weights.shape[2:3]

    def compute(self, shape: Dims, weights: te.Tensor) -> te.Tensor:
        """Every reader takes the four indices of a weight, and ignores those it lacks."""
        taps, channel, filter = [0, 1], [2], [3]
        origin = [tir.const(0, "int64")] * 4

        def over(
            reducer: Callable[..., Any], axes: list[int], left: list[int], x: Reader
        ) -> Reader:
            """Reduces `x`, which varies only along `axes` and `left`."""
            sizes = [
                size if a in axes + left else origin[0] + 1 for a, size in enumerate(weights.shape)
            ]
            found = reduce_over(reducer, sizes, axes, x, "reduced")
            return lambda *i: found(*(i[a] if a in left else origin[a] for a in range(4)))

        def whole(reducer: Callable[..., Any], axes: list[int], x: Reader) -> PrimExpr:
            return over(reducer, axes, [], x)(*origin)

        def square(*i: PrimExpr) -> PrimExpr:
            return widened(weights[i]) * widened(weights[i])

        def survey(rows: list[int], summed: list[int]) -> tuple[Reader, PrimExpr, PrimExpr]:
            """The energy of each row, the largest of those, and whether a filter ignores a row."""
            narrow = over(te.sum, summed, rows + filter, square)

            def energy(*i: PrimExpr) -> PrimExpr:
                return narrow(*i).astype("float64")

            row, column = over(te.sum, filter, rows, energy), over(te.sum, rows, filter, energy)
            peaks = whole(te.max, rows, row), whole(te.max, filter, column)
            total = whole(te.sum, rows, row)

            def is_ignored(*i: PrimExpr) -> Any:
                return _is_ignored(energy(*i), row(*i), column(*i), total, peaks).astype("int32")

            return row, peaks[0], whole(te.max, rows + filter, is_ignored) > 0

        of_channel, largest, ignores_channel = survey(channel, taps)
        of_tap, largest_tap, ignores_tap = survey(taps, channel)
        is_in_range = _is_in_range(largest, whole(te.min, taps, of_tap), largest_tap)

        def importance(c: PrimExpr) -> PrimExpr:
            share = tir.max(
                of_channel(*origin[:2], c, origin[3]) / tir.max(largest, 1e-300), _LEAST_IMPORTANCE
            )
            is_safe = is_in_range & ~ignores_channel & ~ignores_tap
            return tir.Select.of(is_safe, share, np.nan).astype(weights.dtype)

        return te.compute(shape, importance, "importance")

    def evaluate(self, weights: np.ndarray) -> Any:
        with np.errstate(all="ignore"):
            squares = np.square(widened_array(weights)).reshape(9, *weights.shape[2:])
            by_channel, by_tap = (squares.sum(axis, np.float64) for axis in range(2))
            channels, taps = by_channel.sum(1), by_tap.sum(1)
            is_safe = _is_in_range(channels.max(), taps.min(), taps.max())
            for energies in by_channel, by_tap:
                rows, columns = energies.sum(1, keepdims=True), energies.sum(0)
                peaks = rows.max(), columns.max()
                is_safe &= not _is_ignored(energies, rows, columns, rows.sum(), peaks).any()
            shares = np.maximum(channels / max(channels.max(), 1e-300), _LEAST_IMPORTANCE)
        return np.where(is_safe, shares, np.nan)
