"""Converters of the operators that drop repeated values. As in PyTorch, no two NaNs are equal."""

from __future__ import annotations

from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.indices import nonzero_coordinates
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.converters.ordering import comparable
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, const, op


def _runs(site: Site, x: Expr, axis: int) -> list[Expr]:
    """The first slice of each run of equal slices, the run of each slice, and the runs' lengths."""
    index, one = op.arange(shape_of(x)[axis]), const(1, "int64")
    differs = op.not_equal(x, op.take(x, op.subtract(index, one), axis, "clip"))
    others = [each for each in range(len(shape_of(x))) if each != axis]
    changes = op.max(op.astype(differs, "uint8"), others) if others else differs
    is_start = site.emit(op.logical_or(site.operand(changes, "bool"), op.less(index, one)))
    starts = site.emit(op.squeeze(nonzero_coordinates(site, is_start), [0]))
    runs = op.subtract(op.cumsum(is_start, 0, "int64"), one)
    lengths = op.scatter_elements(op.zeros_like(starts), runs, op.ones_like(index), 0, "add")
    return [op.take(x, starts, axis, "clip"), runs, lengths]


def _distinct(
    site: Site, x: Expr, dim: int | None, has_inverse: bool, has_counts: bool, sorts: bool
) -> list[Expr]:
    """Without `dim`, a result that was not asked for is empty."""
    slices = comparable(site, site.emit(op.flatten(x)) if dim is None else x)
    axis = site.axis(slices, dim or 0)
    if sorts:
        # The numbers that `unique` gives to slices ascend as the slices do.
        keys = slices if dim is None else op.unique(slices, return_inverse=True, axis=axis)[1]
        order = site.emit(op.argsort(keys, 0, False, "int64"))
        slices = site.emit(op.take(slices, order, axis, "clip"))
    values, inverse, counts = _runs(site, slices, axis)
    if sorts:
        inverse = op.scatter_elements(op.zeros_like(order), order, inverse, 0)
    if dim is None:
        inverse = reshaped(inverse, *shape_of(x)) if has_inverse else op.zeros([0], "int64")
        counts = counts if has_counts else op.zeros([0], "int64")
    return [values, inverse, counts]


# The results are sorted even where the argument `sorted` leaves their order open.
CONVERTERS: dict[str, Converter] = {
    "_unique": lambda site, x, _, inverse: _distinct(site, x, None, inverse, False, True)[:2],
    "_unique2": lambda site, x, _, inverse, counts: _distinct(site, x, None, inverse, counts, True),
    "unique_consecutive": lambda site, x, inverse, counts, dim: _distinct(
        site, x, dim, inverse, counts, False
    ),
    "unique_dim": lambda site, x, dim, _, inverse, counts: _distinct(
        site, x, dim, inverse, counts, True
    ),
}
