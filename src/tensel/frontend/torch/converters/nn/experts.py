"""Converters of the grouped matmuls of mixtures of experts: ATen's, and those of `transformers`."""

from __future__ import annotations

from tensel.frontend.torch.converters.nn.gradients import adjoints
from tensel.frontend.torch.converters.nn.layers import factors
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, op
from tensel.relax.op.linalg.grouped_matmul import GroupedMatmul


def _grouped_mm(site: Site, a: Expr, b: Expr, ends: Expr | None) -> Expr:
    if ends is None:
        return op.matmul(*factors(site, a, b))
    return GroupedMatmul().call(a, b, ends)


def _fallback_backward(site: Site, x: Expr, weights: Expr, ends: Expr, adjoint: Expr) -> list[Expr]:
    return adjoints(site, GroupedMatmul().call, [x, weights, ends], adjoint, [0, 1])


CONVERTERS: dict[str, Converter] = {
    "_grouped_mm": _grouped_mm,
    # PyTorch traces `_grouped_mm` only in bfloat16, so for other dtypes transformers calls these.
    "transformers.grouped_mm_fallback": _grouped_mm,
    "transformers.grouped_mm_fallback_backward": _fallback_backward,
}
