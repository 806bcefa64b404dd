"""Converters of the losses whose decompositions leave out the checks of eager PyTorch."""

from __future__ import annotations

from tensel.frontend.building.indices import require_true
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr
from tensel.relax.op.math.arithmetic import log1p
from tensel.relax.op.terms import Term, ops

# PyTorch clamps the logarithms, so that a certain and wrong prediction has a finite loss.
_LEAST_LOG = -100


def _binary_cross_entropy(
    site: Site, x: Expr, target: Expr, weight: Expr | None, reduction: int
) -> Term:
    """Reductions 0, 1 and 2 are none, the mean and the sum."""
    p, y = site.term(x), site.term(target)
    for name, each in ("input", p), ("target", y):
        require_true(
            site, ((each >= 0) & (each <= 1)).expr, f"all elements of {name} must be from 0 to 1"
        )
    of_zero, of_one = (
        ops.maximum(log, _LEAST_LOG) for log in (site.term(log1p((-p).expr)), ops.log(p))
    )
    losses: Term = (y - 1) * of_zero - y * of_one
    losses = losses if weight is None else losses * site.term(weight)
    reduced: Term = [lambda each: each, ops.mean, ops.sum][reduction](losses)
    return reduced


CONVERTERS: dict[str, Converter] = {"binary_cross_entropy": _binary_cross_entropy}
