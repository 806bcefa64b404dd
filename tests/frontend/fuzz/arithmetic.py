"""Rules for operators that compute: maps, reductions, products and norms."""

import numpy as np
from frontend.fuzz.graph import fixed, is_static, need
from frontend.fuzz.peers import is_float
from frontend.fuzz.rules import (
    DTYPES,
    axes_of,
    axis_of,
    dimension,
    is_filled,
    is_finite,
    is_modest,
    is_real,
    partner,
    rule,
)
from onnx import helper

EXACT = "Abs BitwiseNot Ceil Floor Identity IsInf IsNaN Neg Not Relu Relu Round Sign"
ROUNDED = """Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Gelu HardSwish Log Log1p Mish
Reciprocal Sigmoid Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh Tanh"""
WITH_ALPHA = "Celu Elu HardSigmoid LeakyRelu Selu Swish ThresholdedRelu"
EXACT_PAIRS = """And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual
Max Min Or Xor"""
REDUCTIONS = "L1 L2 LogSum LogSumExp Mean Mean Prod Sum Sum SumSquare"


@rule(5)
def exact_map(g, x):
    g.emit(g.choice(*EXACT.split()), x)


@rule(5)
def rounded_map(g, x):
    need(is_real(x))
    if g.chance(0.75):
        g.emit(g.choice(*ROUNDED.split()), x, rounds=True)
    else:
        g.emit(g.choice(*WITH_ALPHA.split()), x, alpha=g.choice(None, 0.25, 2.0), rounds=True)


@rule(8)
def arithmetic(g, x):
    g.emit(g.choice("Add", "Mul", "Sub"), *_either_way(g, x), rounds=True)


@rule(5)
def exact_pair(g, x):
    g.emit(g.choice(*EXACT_PAIRS.split()), *_either_way(g, x))


def _either_way(g, x):
    return [x, partner(g, x)][:: g.choice(1, -1)]


@rule(3)
def division(g, x):
    a, b = _either_way(g, x)
    if x.dtype.kind in "iu":
        if not b.all(lambda array: array != 0):
            choices = [1, 2, 3, 7, 8, *([-1, -2, -3] if x.dtype.kind == "i" else [])]
            b = g.weights(x.dtype, b.shape, lambda shape: g.random.choice(choices, shape))
        least = np.iinfo(x.dtype).min  # Its quotient by -1 traps in ONNX Runtime.
        need(x.dtype.kind == "u" or a.all(lambda v: v != least) or b.all(lambda v: v != -1))
    if g.chance(0.6):
        g.emit("Div", a, b, rounds=True)
    else:
        g.emit("Mod", a, b, fmod=int(is_float(x.dtype) or g.chance()))


@rule()
def power(g, x):
    need(is_modest(x))
    exponent = g.choice(0, 1, 2, 2, 3, *([0.5, -1, -0.5, -2, 1.5] if is_float(x.dtype) else []))
    dtype = g.choice(x.dtype, "float32" if exponent % 1 else "int64")
    need(is_float(x.dtype) or x.all(lambda a: a >= 0) or np.dtype(dtype) == x.dtype)
    is_general = is_float(x.dtype) and g.chance(0.3)
    g.emit("Pow", x, partner(g, x) if is_general else g.setting(exponent, dtype), rounds=True)


@rule()
def shift(g, x):
    need(x.dtype.kind == "u")
    by = g.weights(x.dtype, x.shape[-1:], lambda s: g.random.integers(0, 8 * x.dtype.itemsize, s))
    g.emit("BitShift", x, by, direction=g.choice("LEFT", "RIGHT"))


@rule()
def several(g, x):
    need(g.opset >= 8)
    name, small = g.choice("Sum", "Mean", "Max", "Min"), partner(g, x, may_widen=False)
    g.emit(name, *[x, small, partner(g, x)][: g.integer(1, 3)], rounds=name in ("Sum", "Mean"))


@rule(2)
def select(g, x):
    other = partner(g, x, may_widen=False)
    g.emit("Where", partner(g, x, "bool"), *[x, other][:: g.choice(1, -1)])


@rule()
def clip(g, x):
    low, high = g.choice(None, 0.0, 1.0, 3.0), g.choice(None, 2.0, 6.0)
    need(g.opset >= 11 or (low or 0) < (high or 9))
    g.emit("Clip", x, min=low, max=high)


@rule()
def leak(g, x):
    g.emit("PRelu", x, partner(g, x, may_widen=False), rounds=True)


@rule(5)
def cast(g, x):
    dtype = np.dtype(g.choice(*DTYPES))
    if is_float(x.dtype) and dtype.kind in "iu":  # Beyond its range, the result is undefined.
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        need(x.all(lambda a: (a.astype(float) >= least) & (a.astype(float) < most)))
    rounds = is_float(dtype) and dtype.itemsize < 4 and x.dtype != np.float32  # Perhaps twice.
    if g.chance(0.2):
        g.emit("CastLike", x, g.weights(dtype, [1]), rounds=rounds)
    else:
        g.emit("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype), rounds=rounds)


@rule(5)
def reduce(g, x):
    name = g.choice("Max", "Min") if g.chance(0.3) else g.choice(*REDUCTIONS.split())
    rounds = name not in ("Max", "Min")
    need(is_modest(x) or not rounds)
    need(is_float(x.dtype) or (name[:3] not in ("Log", "Pro") and (is_filled(x) or name != "Mean")))
    need(name != "Prod" or _never_overflows(x))
    axes = axes_of(g, x.rank) if g.chance(0.85) else None
    g.emit(f"Reduce{name}", x, axes=axes, keepdims=g.choice(None, 0, 1), rounds=rounds)


@rule(2)
def extreme(g, x):
    axis = axis_of(g, x)
    need(min(x.shape[axis]) > 0)
    last = g.choice(None, None, 1)
    name = g.choice("ArgMax", "ArgMin")
    g.emit(name, x, axis=axis, keepdims=g.integer(0, 1), select_last_index=last)


@rule()
def top(g, x):
    axis = axis_of(g, x)
    need(is_finite(x) and x.dtype.kind != "b")
    k = g.integer(1, min(x.shape[axis]))
    count = {"k": k} if g.opset < 10 else {"K": [k]}
    g.emit("TopK", x, **count, axis=axis, largest=g.choice(None, 0), outputs=2)


@rule()
def running(g, x):
    need(is_modest(x) and x.dtype.itemsize > 2)
    axis, flags = (
        g.setting(axis_of(g, x)),
        {"exclusive": g.integer(0, 1), "reverse": g.integer(0, 1)},
    )
    g.emit(g.choice("CumSum", "CumSum", "CumProd"), x, axis, **flags, rounds=True)


def _never_overflows(x):
    """Whatever the order of a product: an infinity that meets a 0 later would give NaN."""
    most = np.log(np.finfo(np.float32).max)
    return x.runs[0].itemsize > 2 and x.all(lambda a: np.log(np.fmax(abs(a), 1)).sum() < most)


@rule(2)
def softmax(g, x):
    need(is_real(x))
    name = g.choice("Softmax", "Softmax", "LogSoftmax", "Hardmax")
    # For a row with +inf, the peers' LogSoftmax departs from the operator's own function body.
    need(is_finite(x) if name == "Hardmax" else name == "Softmax" or x.all(lambda a: a != np.inf))
    # Before opset 13 it flattens the later axes. Only ONNX Runtime does so, and only in float32.
    need(name != "Hardmax" or g.opset >= 13 or x.dtype == np.float32)
    axis = None if x.rank > 1 and g.chance(0.3) else axis_of(g, x)
    g.emit(name, x, axis=axis, rounds=name != "Hardmax")


@rule(2)
def normalize(g, x):
    need(is_real(x) and is_filled(x) and x.dtype != np.float64)  # It would be stashed as float32.
    name, axis = g.choice("Layer", "Layer", "RMS"), g.choice(-1, axis_of(g, x))
    factors = [
        g.weights(x.dtype, x.shape[axis:]) for _ in range(g.integer(1, 1 + (name == "Layer")))
    ]
    g.emit(f"{name}Normalization", x, *factors, axis=axis, epsilon=g.choice(None, 0.1), rounds=True)


@rule()
def normalize_by_norm(g, x):
    need(is_real(x) and is_finite(x))
    g.emit("LpNormalization", x, axis=axis_of(g, x), p=g.integer(1, 2), rounds=True)


@rule(5)
def product(g, x):
    need(is_modest(x) and x.rank)
    batch = [g.choice(dim, 1) for dim in x.shape[g.integer(0, x.rank) : -2]] if g.chance() else []
    if g.chance(0.1):
        y = g.emit("MatMul", x, g.weights(x.dtype, x.shape[-1:]), rounds=True)
    elif g.chance(0.2):
        left = g.weights(x.dtype, [*batch, dimension(g), x.shape[-min(2, x.rank)]])
        y = g.emit("MatMul", left, x, rounds=True)
    else:
        right = g.weights(x.dtype, [*batch, x.shape[-1], dimension(g)])
        y = g.emit("MatMul", x, right, rounds=True)
    if g.chance():
        g.emit("Add", y, partner(g, y), rounds=True)


@rule(2)
def gemm(g, x):
    need(is_real(x) and x.rank == 2)
    flips, columns = {"transA": g.integer(0, 1), "transB": g.integer(0, 1)}, dimension(g)
    rows, depth = x.shape[:: -1 if flips["transA"] else 1]
    right = g.weights(x.dtype, [depth, columns][:: -1 if flips["transB"] else 1])
    bias = g.weights(x.dtype, g.choice([], [columns], [rows, 1], [rows, columns]))
    factors = {"alpha": g.choice(None, 0.5), "beta": g.choice(None, -2.0)}
    g.emit("Gemm", x, right, *[bias][: g.integer(0, 1)], **flips, **factors, rounds=True)


@rule()
def einsum(g, x):
    need(is_modest(x) and 0 < x.rank <= 4)
    dims = dict(zip("abcd", x.shape, strict=False)) | {"z": dimension(g)}
    mine, its = "abcd"[: x.rank], g.random.permutation([*dims])[: g.integer(1, 3)]
    kept = g.random.permutation(sorted({*mine, *its}))[: g.integer(0, 3)]
    need(np.all([*dims.values()]))  # ONNX Runtime divides by an empty axis, and dies.
    other = g.weights(x.dtype, [dims[letter] for letter in its])
    g.emit("Einsum", x, other, equation=f"{mine},{''.join(its)}->{''.join(kept)}", rounds=True)


@rule()
def attention(g, x):
    """As exporters write it, for the pass that recognises it."""
    need(is_real(x) and x.rank >= 2)
    *batch, queries, depth = x.shape
    keys, swap = dimension(g), [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    turned = g.emit("Transpose", g.fresh(x.dtype, [*batch, keys, depth]), perm=swap)
    scores = g.emit("MatMul", x, turned, rounds=True)
    if g.chance():
        scores = g.emit(g.choice("Mul", "Div"), scores, g.constant(0.75, x.dtype), rounds=True)
    if g.chance():
        mask = g.weights(x.dtype, [g.choice(queries, 1), keys])
        scores = g.emit("Add", scores, mask, rounds=True)
    shares = g.emit("Softmax", scores, axis=x.rank - 1, rounds=True)
    g.emit("MatMul", shares, g.fresh(x.dtype, [*batch, keys, dimension(g)]), rounds=True)


@rule(3)
def fused_attention(g, x):
    need(x.dtype == np.float32 and x.rank == 4 and is_filled(x) and is_finite(x))
    batch, heads, queries, depth = x.shape
    keys, shared = dimension(g), g.choice(heads, fixed(1))
    need(min(keys) > 0)
    k, v = (g.fresh(x.dtype, [batch, shared, keys, depth], _normal(g)) for _ in range(2))
    mask = [g.fresh(x.dtype, [queries, keys], _normal(g))][: g.integer(0, 1)]
    settings = {"is_causal": g.integer(0, 1), "scale": g.choice(None, 0.25)}
    g.emit("Attention", x, k, v, *mask, **settings, rounds=True)


def _normal(g):
    return lambda shape, run=None: g.random.normal(0, 0.5, shape)


@rule(3)
def recurrence(g, x):
    need(x.dtype == np.float32 and x.rank == 3 and is_filled(x) and is_finite(x))
    need(is_static(x.shape[2]) and max(x.shape[0]) < 10)
    name, gates = g.choice(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, hidden = g.choice("forward", "reverse", "bidirectional"), g.choice(1, 3, 17)
    ways, rows = 1 + (direction == "bidirectional"), gates * hidden
    shapes = [[ways, rows, x.shape[2]], [ways, rows, hidden], [ways, 2 * rows]]
    weights = [g.weights(x.dtype, shape, _normal(g)) for shape in shapes[: g.integer(2, 3)]]
    g.emit(name, x, *weights, direction=direction, hidden_size=hidden, outputs=2, rounds=True)


@rule()
def quantize(g, x):
    need(x.dtype == np.float32 and x.all(lambda a: abs(a) < 1e6))
    dtype, axis = g.choice("int8", "uint8"), axis_of(g, x) if g.opset >= 13 and g.chance() else None
    shape = [] if axis is None else [x.shape[axis]]
    scale = g.weights("float32", shape, lambda s: 2.0 ** g.random.integers(-6, 2, s))
    zero = g.weights(dtype, shape)
    quantized = g.emit("QuantizeLinear", x, scale, zero, axis=axis)
    if g.chance(0.7):
        g.emit("DequantizeLinear", quantized, scale, zero, axis=axis)
    elif x.rank > 1:
        right = g.weights(dtype, [x.shape[-1], dimension(g)])
        g.emit("MatMulInteger", quantized, right, g.weights(dtype, []), g.weights(dtype, []))
