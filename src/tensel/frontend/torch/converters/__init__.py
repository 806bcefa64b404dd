"""The converter of each ATen operator, under its name or under that of one overload."""

from tensel.frontend.torch.converters import (
    attention,
    complex_numbers,
    control_flow,
    creation,
    distances,
    draws,
    elementwise,
    gradients,
    indexing,
    layers,
    numbers,
    ordering,
    padding,
    pools,
    recurrent,
    reductions,
    resizing,
    scatters,
    strides,
    transformers,
    views,
)
from tensel.frontend.torch.site import Converter

_REAL: dict[str, Converter] = {
    **attention.CONVERTERS,
    **control_flow.CONVERTERS,
    **creation.CONVERTERS,
    **distances.CONVERTERS,
    **draws.CONVERTERS,
    **elementwise.CONVERTERS,
    **gradients.CONVERTERS,
    **indexing.CONVERTERS,
    **layers.CONVERTERS,
    **numbers.CONVERTERS,
    **ordering.CONVERTERS,
    **padding.CONVERTERS,
    **pools.CONVERTERS,
    **recurrent.CONVERTERS,
    **reductions.CONVERTERS,
    **resizing.CONVERTERS,
    **scatters.CONVERTERS,
    **strides.CONVERTERS,
    **transformers.CONVERTERS,
    **views.CONVERTERS,
}

CONVERTERS = complex_numbers.with_complex(_REAL)
