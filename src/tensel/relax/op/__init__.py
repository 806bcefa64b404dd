"""The graph's operators. Each function builds a call; the builder infers its struct info."""

from tensel.importing import facades, lazy
from tensel.relax.op import (
    builtin as builtin,
    grad as grad,
    image as image,
    memory as memory,
    nn as nn,
    vm as vm,
)
from tensel.relax.op.linalg.einsums import einsum as einsum
from tensel.relax.op.linalg.matmuls import linear as linear, matmul as matmul, outer as outer
from tensel.relax.op.math.arithmetic import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    astype as astype,
    atan as atan,
    atanh as atanh,
    ceil as ceil,
    clip as clip,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    ewise_fma as ewise_fma,
    exp as exp,
    floor as floor,
    floor_divide as floor_divide,
    floor_mod as floor_mod,
    greater as greater,
    greater_equal as greater_equal,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log_add_exp as log_add_exp,
    maximum as maximum,
    minimum as minimum,
    mod as mod,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    power as power,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    where as where,
    wrap_param as wrap_param,
)
from tensel.relax.op.math.logic import (
    bitwise_and as bitwise_and,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    left_shift as left_shift,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    right_shift as right_shift,
)
from tensel.relax.op.math.quantization import dequantize as dequantize, quantize as quantize
from tensel.relax.op.math.reductions import (
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    std as std,
    sum as sum,
    variance as variance,
)
from tensel.relax.op.math.scans import (
    argmax as argmax,
    argmin as argmin,
    cumprod as cumprod,
    cumsum as cumsum,
)
from tensel.relax.op.movement.creation import (
    arange as arange,
    from_scalars as from_scalars,
    full as full,
    full_like as full_like,
    masked_fill as masked_fill,
    ones as ones,
    ones_like as ones_like,
    shape_to_tensor as shape_to_tensor,
    zeros as zeros,
    zeros_like as zeros_like,
)
from tensel.relax.op.movement.eye_and_range import (
    eye as eye,
    eye_like as eye_like,
    hamming_window as hamming_window,
    meshgrid as meshgrid,
    one_hot as one_hot,
)
from tensel.relax.op.movement.gathers import (
    gather_elements as gather_elements,
    gather_nd as gather_nd,
    index_tensor as index_tensor,
)
from tensel.relax.op.movement.indexing import take as take
from tensel.relax.op.movement.layouts import layout_transform as layout_transform
from tensel.relax.op.movement.manipulate import (
    broadcast_to as broadcast_to,
    concat as concat,
    permute_dims as permute_dims,
    tile as tile,
    tril as tril,
    triu as triu,
)
from tensel.relax.op.movement.scatters import (
    index_put as index_put,
    scatter_elements as scatter_elements,
    scatter_nd as scatter_nd,
)
from tensel.relax.op.movement.slices import split as split, strided_slice as strided_slice
from tensel.relax.op.movement.stack_and_repeat import (
    collapse_sum_like as collapse_sum_like,
    collapse_sum_to as collapse_sum_to,
    flip as flip,
    repeat as repeat,
    stack as stack,
)
from tensel.relax.op.movement.views import (
    expand_dims as expand_dims,
    flatten as flatten,
    reshape as reshape,
    squeeze as squeeze,
)
from tensel.relax.op.program.calls import (
    call_tir as call_tir,
    call_tir_with_grad as call_tir_with_grad,
    shape_of as shape_of,
    tensor_to_shape as tensor_to_shape,
)
from tensel.relax.op.program.devices import (
    hint_on_device as hint_on_device,
    to_vdevice as to_vdevice,
)
from tensel.relax.op.program.external import (
    assert_op as assert_op,
    call_builtin_with_ctx as call_builtin_with_ctx,
    call_dps_packed as call_dps_packed,
    call_packed as call_packed,
    call_pure_packed as call_pure_packed,
    call_py_func as call_py_func,
    invoke_closure as invoke_closure,
    invoke_pure_closure as invoke_pure_closure,
    make_closure as make_closure,
    null_value as null_value,
    print as print,
)
from tensel.relax.op.program.in_place import (
    call_inplace_packed as call_inplace_packed,
    call_tir_inplace as call_tir_inplace,
)
from tensel.relax.op.selection.dynamic_slices import (
    dynamic_strided_slice as dynamic_strided_slice,
    slice_scatter as slice_scatter,
)
from tensel.relax.op.selection.sorting import (
    argsort as argsort,
    bucketize as bucketize,
    sort as sort,
    topk as topk,
)
from tensel.relax.op.selection.unique_and_nonzero import nonzero as nonzero, unique as unique

# These modules have no public function. Importing them enters their operators into the table.
from tensel.relax.op.internal import packed_weights, quantize_rows, winograd  # noqa: F401
from tensel.relax.op.linalg import grouped_matmul  # noqa: F401
from tensel.relax.op.linalg import (  # noqa: F401
    elimination,
    fourier,
    householder,
    matrix_functions,
    packed_linear,
    pairwise_coupling,
)
from tensel.relax.op.linalg import quantized_matmuls  # noqa: F401
from tensel.relax.op.movement import dynamic_pad  # noqa: F401
from tensel.relax.op.nn import fused_attention, kv_cache, local_response_norm  # noqa: F401
from tensel.relax.op.nn import paged_attention, rotary_embedding  # noqa: F401
from tensel.relax.op.program import host, objects  # noqa: F401
from tensel.relax.op.selection import tree_ensemble  # noqa: F401
from tensel.relax.op.special import operators  # noqa: F401
from tensel.relax.op.vision import grid_sampling, nms, roi_pooling  # noqa: F401

__all__: list[str]  # The script and the printer read it.
facades.export_imported(__name__, "builtin", "grad", "image", "memory", "nn", "vm")
lazy.explain_missing(__name__)
register_gradient = grad.rules.register_gradient  # It is no operator, so it is not in `__all__`.
