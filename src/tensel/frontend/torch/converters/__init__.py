"""The converter of each ATen operator, under its name or under that of one overload."""

from tensel.frontend.torch.converters import (
    attention,
    control_flow,
    creation,
    elementwise,
    indexing,
    layers,
    numbers,
    ordering,
    padding,
    pools,
    reductions,
    views,
)
from tensel.frontend.torch.site import Converter

CONVERTERS: dict[str, Converter] = {
    **attention.CONVERTERS,
    **control_flow.CONVERTERS,
    **creation.CONVERTERS,
    **elementwise.CONVERTERS,
    **indexing.CONVERTERS,
    **layers.CONVERTERS,
    **numbers.CONVERTERS,
    **ordering.CONVERTERS,
    **padding.CONVERTERS,
    **pools.CONVERTERS,
    **reductions.CONVERTERS,
    **views.CONVERTERS,
}
