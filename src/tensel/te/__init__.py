"""Tensor expressions: define each element of a tensor by a formula, and get a loop function.

    x = te.placeholder((n, m), name="x")
    k = te.reduce_axis((0, m), "k")
    y = te.compute((n,), lambda i: te.sum(x[i, k], axis=k), name="y")
    function = te.create_prim_func([x, y])

A `Tensor` is a buffer that remembers its definition, so tensors form a dataflow graph. Read
`tensor.py` first, then `create_prim_func.py`, which turns that graph into loop nests.
`reduction.py` has the built-in reductions, and `reducer.py` the user-defined ones.
`external.py` defines tensors by statements.
"""

from tensel.importing import facades, lazy
from tensel.te.create_prim_func import create_prim_func as create_prim_func
from tensel.te.reducer import comm_reducer as comm_reducer
from tensel.te.reduction import max as max, min as min, reduce_axis as reduce_axis, sum as sum
from tensel.te.tensor import (
    ComputeOp as ComputeOp,
    ExternOp as ExternOp,
    Tensor as Tensor,
    TensorSlice as TensorSlice,
    compute as compute,
    placeholder as placeholder,
    size_var as size_var,
    var as var,
)
from tensel.te.external import extern as extern, extern_primfunc as extern_primfunc
from tensel.tir import (
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atanh as atanh,
    cosh as cosh,
    div as div,
    fmod as fmod,
    indexdiv as indexdiv,
    indexmod as indexmod,
    isfinite as isfinite,
    isinf as isinf,
    log2 as log2,
    log10 as log10,
    log1p as log1p,
    multiply as multiply,
    nearbyint as nearbyint,
    power as power,
    sinh as sinh,
    subtract as subtract,
    tan as tan,
    abs as abs,
    all as all,
    any as any,
    ceil as ceil,
    const as const,
    cos as cos,
    erf as erf,
    exp as exp,
    floor as floor,
    floordiv as floordiv,
    floormod as floormod,
    if_then_else as if_then_else,
    isnan as isnan,
    log as log,
    max_value as max_value,
    min_value as min_value,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sin as sin,
    sqrt as sqrt,
    tanh as tanh,
    trunc as trunc,
    truncdiv as truncdiv,
    truncmod as truncmod,
)

facades.export_imported(__name__)
lazy.explain_missing(__name__)
