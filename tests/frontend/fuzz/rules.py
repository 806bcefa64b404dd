"""The table of ways to grow a graph, and the operands that they draw."""

import numpy as np
from frontend.fuzz.graph import RUNS, Unsuitable, fixed, is_static, need
from frontend.fuzz.peers import is_float

# Each rule takes the graph and a value to build on. It is listed as often as its weight says.
RULES = []

DTYPES = [
    *["float32"] * 12,
    *["float64", "float16", "int32", "int64"] * 2,
    *("bfloat16", "int8", "int16", "uint8", "uint16", "uint32", "uint64", "bool"),
]
# Vectors have 4 to 64 lanes.
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 16, 17, 33, 65]


def rule(weight=1):
    def add(function):
        RULES.extend([function] * weight)
        return function

    return add


def grow(g, count, rules=RULES):
    """Applies `count` rules, mostly each to the result of the one before."""
    for _ in range(count * 20):
        before, x = len(g.nodes), g.pool[-1] if g.chance(0.7) else g.choice(*g.pool)
        if not _applies(g, chosen := g.choice(*rules), x) and not g.depth and g.chance(0.25):
            # Some rules suit few values, and would hardly ever apply without a new one.
            any(_applies(g, chosen, None) for _ in range(12))
        if not (count := count - (len(g.nodes) > before)):
            break


def _applies(g, chosen, x):
    known = len(g.pool)
    try:
        chosen(g, x or source(g))
    except Unsuitable as reason:
        g.left_out.update(reason.args)
        if x is None:
            g.pool[known:] = [value for value in g.pool[known:] if value in g.results]
        return False
    return True


def dimension(g):
    """A static size, one that the graph has already, or a new symbol."""
    known = [dim for value in g.pool for dim in value.shape]
    if known and g.chance(0.3):
        return g.choice(*known)
    if g.chance(0.5):
        return fixed(g.choice(*SIZES[1:]) if g.chance(0.95) else 0)
    return tuple(g.choice(*SIZES[g.chance(0.6) :]) for _ in range(RUNS))


def source(g):
    shape = [dimension(g) for _ in range(g.choice(0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4))]
    need(np.prod([(1,) * RUNS, *shape], axis=0).max() <= 6000)
    make = g.weights if g.chance(0.3) else g.fresh
    g.pool.append(make(g.choice(*DTYPES), shape))
    return g.pool[-1]


def partner(g, x, dtype=None, *, may_widen=True):
    """A value that broadcasts with `x`: one of the graph's, or a new one."""
    dtype = np.dtype(dtype or x.dtype)

    def fits(other):
        pairs = list(zip(reversed(x.shape), reversed(other.shape), strict=False))
        sizes = [pair for mine, its in pairs for pair in zip(mine, its, strict=True)]
        is_within = other.rank <= x.rank and all(b in (a, 1) for a, b in sizes)
        return is_within or (may_widen and all(a == b or 1 in (a, b) for a, b in sizes))

    if g.chance(0.4) and (known := [v for v in g.pool if v.dtype == dtype and fits(v)]):
        return g.choice(*known)
    if g.chance(0.2):  # What algebraic rewrites look for.
        number = g.choice(0, 1, 1, 2, -1, 3, 0.5 if is_float(dtype) else 4)
        return g.constant(np.full([1] * g.integer(0, x.rank + may_widen), number), dtype)

    def beside(dim):
        if may_widen and dim == fixed(1) and g.chance():
            return dimension(g)
        return g.choice(dim, dim, dim, 1, tuple(g.choice(size, 1) for size in dim))

    return g.weights(dtype, [beside(dim) for dim in x.shape[g.integer(0, x.rank) :]])


def signed(g, axis, rank):
    """An axis, as it may be written. Counting from the back came with opset 11."""
    return int(axis) - rank * (g.opset >= 11 and g.chance(0.4))


def axis_of(g, x):
    return signed(g, g.integer(0, x.rank - 1), x.rank)


def axes_of(g, rank, most=None):
    chosen = g.random.permutation(rank)[: g.integer(1, min(rank, most or rank))]
    return [signed(g, axis, rank) for axis in chosen]


def sizes(g, shape):
    """A vector of dimensions: a constant, an input, or shape arithmetic as exporters write it."""
    shape = list(map(fixed, shape))
    if all(map(is_static, shape)):
        return g.setting([dim[0] for dim in shape])
    if g.chance(0.3):
        return g.fresh("int64", [len(shape)], lambda _, run: [dim[run] for dim in shape])
    parts = []
    for dim in shape:
        if is_static(dim):
            parts.append(g.constant(dim[:1]))
        elif owners := [value for value in g.pool if dim in value.shape]:
            owner = g.choice(*owners)
            parts.append(
                g.emit("Gather", g.emit("Shape", owner), g.constant([owner.shape.index(dim)]))
            )
        else:
            parts.append(g.fresh("int64", [1], lambda _, run, dim=dim: [dim[run]]))
    return g.emit("Concat", *parts, axis=0)


def indices(g, shape, size, dtype="int64"):
    """Positions within a dimension, from either end."""
    need(min(size) > 0)
    back = g.opset >= 11
    if g.chance():
        return g.weights(dtype, shape, lambda s: g.random.integers(-min(size) * back, min(size), s))
    return g.fresh(dtype, shape, lambda s, run: g.random.integers(-size[run] * back, size[run], s))


def is_real(x):
    """`onnx.reference` sums bfloat16 in bfloat16, and ONNX Runtime has hardly any of it."""
    return is_float(x.dtype) and x.dtype.name != "bfloat16"


def is_modest(x):
    """Whether sums and products of it have one meaning: the peers take some integers as floats."""
    if is_float(x.dtype):
        return is_real(x)
    return x.dtype.kind != "b" and x.all(lambda a: abs(a.astype(float)) < 1000)


def is_finite(x):
    return x.all(lambda a: np.isfinite(a.astype(float)))


def is_filled(x):
    return all(array.size for array in x.runs)
