"""The backward pass of weight normalisation, `weight = gain * direction / norm(direction)`."""

from __future__ import annotations

from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, op


def _backward(
    site: Site, adjoint: Expr, direction: Expr, gain: Expr, norms: Expr, dim: int
) -> list[Expr]:
    """The gradients of the direction and of the gain. There is a norm for each index of `dim`."""
    adjoint, direction, gain, norms = map(site.wide, (adjoint, direction, gain, norms))
    others = [axis for axis in range(len(shape_of(direction))) if axis != site.axis(direction, dim)]
    unit = site.emit(op.divide(direction, norms))
    along = op.multiply(adjoint, unit)
    of_gain = site.emit(op.sum(along, others, True) if others else along)
    across = op.subtract(adjoint, op.multiply(unit, of_gain))
    return [op.multiply(across, op.divide(gain, norms)), of_gain]


CONVERTERS: dict[str, Converter] = {"_weight_norm_interface_backward": _backward}
