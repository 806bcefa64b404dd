"""Relay's operators, each defined by a translation into the graph operators of `tensel.relax.op`.

Read `table.py` first. Most operators are one function under `@operator`, in a file for its theme.
There are no separate type rules: `typing.py` finds a call's type by running the translation on
placeholders. A name that starts with "dyn." is the variant of an operator that takes a shape or
bounds as a tensor.
"""

from tensel.importing import facades, lazy
from tensel.relay.op import (
    annotation as annotation,
    dynamic as dynamic,
    image as image,
    nn as nn,
    op_attrs as op_attrs,
)
from tensel.relay.op.elementwise import (
    fixed_point_multiply as fixed_point_multiply,
    reinterpret as reinterpret,
)
from tensel.relay.op.manipulate import (
    layout_transform as layout_transform,
    matrix_set_diag as matrix_set_diag,
)
from tensel.relay.op.search import searchsorted as searchsorted, unique as unique
from tensel.relay.op.sequences import (
    dft as dft,
    reverse_sequence as reverse_sequence,
    sequence_mask as sequence_mask,
    sliding_window as sliding_window,
    stft as stft,
)
from tensel.relay.op.slices import strided_set as strided_set
from tensel.relay.op.sparse import (
    invert_permutation as invert_permutation,
    segment_sum as segment_sum,
    sparse_fill_empty_rows as sparse_fill_empty_rows,
    sparse_reshape as sparse_reshape,
    sparse_to_dense as sparse_to_dense,
    unravel_index as unravel_index,
)
from tensel.relay.op.create import (
    arange as arange,
    broadcast_to as broadcast_to,
    collapse_sum_to as collapse_sum_to,
    full as full,
    full_like as full_like,
    ndarray_size as ndarray_size,
    one_hot as one_hot,
    ones as ones,
    ones_like as ones_like,
    shape_of as shape_of,
    zeros as zeros,
    zeros_like as zeros_like,
)
from tensel.relay.op.elementwise import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    cast as cast,
    cast_like as cast_like,
    ceil as ceil,
    clip as clip,
    copy as copy,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    exp as exp,
    floor as floor,
    floor_divide as floor_divide,
    floor_mod as floor_mod,
    greater as greater,
    greater_equal as greater_equal,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    left_shift as left_shift,
    less as less,
    less_equal as less_equal,
    log as log,
    log2 as log2,
    log10 as log10,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    mod as mod,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    power as power,
    right_shift as right_shift,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    trunc_divide as trunc_divide,
    trunc_mod as trunc_mod,
    where as where,
)
from tensel.relay.op.index import (
    adv_index as adv_index,
    gather as gather,
    gather_nd as gather_nd,
    scatter_elements as scatter_elements,
    scatter_nd as scatter_nd,
    take as take,
)
from tensel.relay.op.manipulate import (
    broadcast_to_like as broadcast_to_like,
    collapse_sum_like as collapse_sum_like,
    concatenate as concatenate,
    einsum as einsum,
    meshgrid as meshgrid,
    repeat as repeat,
    reverse as reverse,
    stack as stack,
    tile as tile,
    transpose as transpose,
    trilu as trilu,
)
from tensel.relay.op.reduce import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    mean_std as mean_std,
    mean_variance as mean_variance,
    min as min,
    prod as prod,
    std as std,
    sum as sum,
    variance as variance,
)
from tensel.relay.op.search import (
    argsort as argsort,
    argwhere as argwhere,
    cumprod as cumprod,
    cumsum as cumsum,
    sort as sort,
    topk as topk,
)
from tensel.relay.op.slices import (
    slice_like as slice_like,
    split as split,
    strided_slice as strided_slice,
)
from tensel.relay.op.views import (
    expand_dims as expand_dims,
    reshape as reshape,
    reshape_like as reshape_like,
    reverse_reshape as reverse_reshape,
    squeeze as squeeze,
)

facades.export_imported(__name__, "annotation", "image", "nn", "op_attrs")

# These come after `__all__` is set, so that there is `relay.op.get` but no `relay.get`.
from tensel.relay.op.op import *  # noqa: E402, F403

lazy.explain_missing(__name__, annotation.__name__, image.__name__)
