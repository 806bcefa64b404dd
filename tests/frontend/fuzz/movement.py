"""Rules for operators that move elements, or make them from sizes."""

import numpy as np
from frontend.fuzz.graph import fixed, need
from frontend.fuzz.peers import is_float
from frontend.fuzz.rules import (
    axes_of,
    axis_of,
    dimension,
    indices,
    is_filled,
    is_finite,
    is_modest,
    partner,
    rule,
    signed,
    sizes,
    source,
)
from onnx import numpy_helper

END = 2**63 - 1


@rule()
def another_input(g, x):
    source(g)


@rule(4)
def transpose(g, x):
    need(x.rank > 1)
    g.emit("Transpose", x, perm=g.random.permutation(x.rank).tolist() if g.chance(0.8) else None)


@rule(3)
def reshape(g, x):
    shape, at = x.shape, g.integer(0, x.rank - 1)
    factors = [f for f in (2, 3, 4, 8) if not any(size % f for size in shape[at])]
    if factors and g.chance():
        factor = g.choice(*factors)
        parts = [tuple(size // factor for size in shape[at]), fixed(factor)]
        shape[at : at + 1] = parts[:: g.choice(1, -1)]
    elif g.chance(0.7):
        shape[at : at + 2] = [tuple(np.prod(shape[at : at + 2], axis=0).tolist())]
    else:
        shape = [shape[axis] for axis in g.random.permutation(x.rank)]
    has_zero = any(0 in dim for dim in shape)
    if not has_zero:
        pairs = zip(shape, x.shape + [None] * 2, strict=False)
        shape = [0 if dim == old and g.chance() else dim for dim, old in pairs]
        if g.chance():
            shape[g.integer(0, len(shape) - 1)] = -1
    g.emit("Reshape", x, sizes(g, shape), allowzero=1 if has_zero else None)


@rule()
def flatten(g, x):
    g.emit("Flatten", x, axis=axis_of(g, x) if g.chance(0.8) else x.rank)


@rule(2)
def unsqueeze(g, x):
    need(x.rank < 5)
    rank = x.rank + g.integer(1, 2)
    axes = [signed(g, axis, rank) for axis in g.random.permutation(rank)[: rank - x.rank]]
    g.emit("Unsqueeze", x, axes=axes)


@rule()
def squeeze(g, x):
    ones = [signed(g, axis, x.rank) for axis, dim in enumerate(x.shape) if dim == fixed(1)]
    g.emit("Squeeze", x, axes=ones[: g.integer(1, len(ones))] if g.chance(0.8) else None)


@rule(3)
def concat(g, x):
    axis, parts = axis_of(g, x), [x]
    for _ in range(g.integer(0, 3)):
        shape = x.shape
        shape[axis] = dimension(g)
        alike = [value for value in g.pool if (value.shape, value.dtype) == (x.shape, x.dtype)]
        part = g.choice(*alike) if g.chance(0.4) else g.weights(x.dtype, shape)
        parts.insert(g.integer(0, len(parts)), part)
    g.emit("Concat", *parts, axis=axis)


@rule(2)
def split(g, x):
    dim, count = x.shape[axis := axis_of(g, x)], g.integer(2, 3)
    if g.chance():
        first = g.integer(0, min(dim))
        parts = [first, tuple(size - first for size in dim)]
        listed = sizes(g, parts) if g.opset >= 13 else [first, dim[0] - first]
        need(g.opset >= 13 or len(set(dim)) == 1)
        g.emit("Split", x, axis=axis, split=listed, outputs=2)
    elif g.opset >= 18:
        need(all(-(-size // count) * (count - 1) < size for size in dim))
        g.emit("Split", x, axis=axis, num_outputs=count, outputs=count)
    else:
        need(not any(size % count for size in dim))
        g.emit("Split", x, axis=axis, outputs=count)


@rule(5)
def cut(g, x):
    axes = axes_of(g, x.rank, 2)
    steps = [g.choice(1, 1, 2, 3, -1, -1, -2, -5) if g.opset >= 10 else 1 for _ in axes]
    starts = [g.choice(0, 1, 2, -2, -70) if s > 0 else g.choice(-1, -2, 3, END) for s in steps]
    ends = [
        g.choice(END, 70, -1, 4, 0) if s > 0 else g.choice(-END - 1, -END, 0, -4) for s in steps
    ]
    # `onnx.reference` does not clamp a start before the axis, and it alone has bfloat16.
    need(x.dtype.name != "bfloat16" or min(steps) > 0 or -2 not in starts)
    if g.opset >= 10 and g.chance(0.2):
        ends = sizes(g, [dimension(g) for _ in axes])
    g.emit(
        "Slice", x, starts=starts, ends=ends, axes=axes, steps=None if {*steps} == {1} else steps
    )


@rule(2)
def pad(g, x):
    mode = g.choice("constant", "constant", "reflect", "edge", "wrap" if g.opset >= 19 else "edge")
    need(x.rank and (mode == "constant" or is_filled(x)))
    axes = axes_of(g, x.rank) if g.opset >= 18 and g.chance() else None
    least = [min(x.shape[axis]) for axis in axes or range(x.rank)] * 2
    if mode == "constant":
        pads = [g.choice(0, 0, 1, 3, -(size > 2)) for size in least]
    else:
        pads = [min(g.choice(0, 1, 3), size - (mode == "reflect")) for size in least]
    value = {"constant_value" if g.opset >= 11 else "value": g.choice(None, 0.0, 3.0)}
    g.emit("Pad", x, pads=pads, mode=mode, axes=axes, **value if mode == "constant" else {})


@rule(2)
def expand(g, x):
    shape = [dimension(g) if dim == fixed(1) else g.choice(dim, 1) for dim in x.shape]
    g.emit("Expand", x, sizes(g, [g.choice(1, 2, 3)][: g.integer(0, 1)] + shape or [1]))


@rule()
def tile(g, x):
    need(x.rank)
    g.emit("Tile", x, repeats=[g.choice(1, 1, 1, 2, 2, 3, 0) for _ in x.shape])


@rule()
def triangle(g, x):
    need(x.rank > 1)
    g.emit("Trilu", x, k=g.choice(None, -2, 1, 70), upper=g.integer(0, 1))


@rule(3)
def gather(g, x):
    axis, shape = axis_of(g, x), [dimension(g) for _ in range(g.choice(0, 1, 1, 2))]
    g.emit("Gather", x, indices(g, shape, x.shape[axis], g.choice("int32", "int64")), axis=axis)


@rule()
def gather_elements(g, x):
    axis, shape = axis_of(g, x), x.shape
    shape[axis] = dimension(g)
    g.emit("GatherElements", x, indices(g, shape, x.shape[axis]), axis=axis)


def _points(g, x, count, first=0):
    depth = g.integer(1, x.rank - first)
    least = tuple(np.min(x.shape[first : first + depth], axis=0).tolist())
    return indices(g, [*x.shape[:first], count, depth], least), depth


@rule()
def gather_points(g, x):
    batch = int(g.opset >= 12 and g.chance(0.3))
    g.emit("GatherND", x, _points(g, x, dimension(g), batch)[0], batch_dims=batch or None)


@rule(2)
def scatter(g, x):
    """Without a reduction there is one update for each place, since their order is open."""
    need(is_modest(x) and is_finite(x))
    reduction = g.choice(None, "add", *(["max", "min"] if g.opset >= 18 else []))
    count, settings = g.choice(2, 5) if reduction else 1, {"reduction": reduction}
    if g.chance():
        axis, shape = axis_of(g, x), x.shape
        shape[axis], name, settings["axis"] = count, "ScatterElements", axis
        places = indices(g, shape, x.shape[axis])
    else:
        (places, depth), name = _points(g, x, count), "ScatterND"
        shape = [count, *x.shape[depth:]]
    updates = g.weights(x.dtype, shape, lambda s: g.random.integers(0, 9, s))
    g.emit(name, x, places, updates, **settings, rounds=reduction == "add")


@rule()
def search(g, x):
    need(x.rank)
    name, axis = g.choice("NonZero", "Compress", "Unique"), axis_of(g, x)
    if name == "Compress":
        g.emit(name, x, g.weights("bool", [x.shape[axis]]), axis=axis)
    elif name == "Unique":
        need(is_finite(x) and x.is_exact)
        g.emit(name, x, outputs=g.choice(1, 4))
    else:
        g.emit(name, x)


@rule()
def one_hot(g, x):
    need(x.dtype == np.int64 and x.rank < 4 and g.opset >= 11)
    values, axis = g.setting([-1, 2], "float32"), g.integer(-x.rank - 1, x.rank)
    g.emit("OneHot", x, g.setting(g.choice(1, 5, 17)), values, axis=axis)


@rule()
def reverse_sequences(g, x):
    need(x.rank > 1 and is_filled(x))
    time = g.integer(0, 1)
    longest = min(x.shape[time])
    lengths = g.weights(
        "int64", [x.shape[1 - time]], lambda s: g.random.integers(0, longest, s) + 1
    )
    g.emit("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


@rule(2)
def shape_arithmetic(g, x):
    """Integers that Tensel works out at import, and a tensor that they give a size."""
    need(x.rank)
    value = g.emit("Gather", g.emit("Shape", x), g.constant(g.integer(0, x.rank - 1)))
    for _ in range(g.integer(1, 3)):
        name = g.choice("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max")
        value = g.emit(name, value, g.setting(g.choice(-3, -2, 1, 2, 3, 5)))
    if g.chance():
        ends = [g.setting(g.integer(-3, 3)), value][:: g.choice(1, -1)]
        g.emit("Range", *ends, g.setting(g.choice(1, 2, -1, -3)))
    else:
        start = g.emit("Unsqueeze", value, axes=[0])
        g.emit("Slice", x, starts=start, ends=[END], axes=[axis_of(g, x)])


@rule()
def filled(g, x):
    value = numpy_helper.from_array(g.draw(x.dtype, (1,)))
    y = g.emit("ConstantOfShape", g.emit("Shape", x), value=value)
    g.emit(g.choice("Add", "Mul", "Max"), y, partner(g, x), rounds=is_float(x.dtype))


@rule()
def measure(g, x):
    if g.chance():
        g.emit("Size", x)
    else:
        g.emit("Shape", x, start=g.choice(None, 1, -1, -9), end=g.choice(None, -1, 9))
