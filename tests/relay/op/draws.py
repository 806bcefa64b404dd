"""Random calls of the operators in `DRAWS`. A meaning refuses by `ValueError` or `IndexError`."""

import math

import numpy as np
from relay.op.harness import Case

from tensel import relay


def need(condition):
    if not condition:
        raise ValueError


def shape_of(rng, least=0):
    return [rng.choice([0, 1, 1, 2, 2, 3, 4, 4, 6]) for _ in range(rng.randint(least, 4))]


def data(shape, dtype="float32"):
    return (np.arange(math.prod(shape)) * 37 % 251 - 100).astype(dtype).reshape(shape)


def axis_near(rng, rank):
    return rng.randint(-rank - 1, rank)


def clip(rng):
    x = data(shape_of(rng), rng.choice(["float32", "float64", "int8", "uint8", "int64"]))
    low, high = (rng.choice([-math.inf, -300, -7.5, 0, 3, 40.5, 1e30, math.nan]) for _ in "ab")

    def meaning(x):
        need(not math.isnan(low) and not math.isnan(high))
        bounds = [low, high]
        if x.dtype.kind != "f":
            bounds = [
                int(min(max(b, np.iinfo(x.dtype).min), np.iinfo(x.dtype).max)) for b in bounds
            ]
        return np.maximum(np.minimum(x, bounds[1]), bounds[0])

    return Case(lambda x: relay.clip(x, low, high), meaning, [x])


def cast(rng):
    dtypes = ["bool", "int8", "int32", "int64", "float16", "float32", "float64"]
    x, dtype = data(shape_of(rng)).clip(-99, 99) / 2, rng.choice([*dtypes, "float7", ""])

    def meaning(x):
        need(dtype in dtypes)
        return x.astype(dtype)

    return Case(lambda x: relay.cast(x, dtype), meaning, [np.asarray(x).astype(rng.choice(dtypes))])


def expand_dims(rng):
    x = data(shape_of(rng))
    axis, count = axis_near(rng, x.ndim + 1), rng.randint(-1, 3)

    def meaning(x):
        np.expand_dims(x, axis)
        need(count >= 0)
        for _ in range(count):
            x = np.expand_dims(x, axis)
        return x

    return Case(lambda x: relay.expand_dims(x, axis, count), meaning, [x])


def _joined(rng, build, join, varies):
    shape = shape_of(rng)
    axis, parts = axis_near(rng, len(shape) + (not varies)), []
    for index in range(rng.randint(1, 3)):
        own = list(shape)
        if varies and -len(own) <= axis < len(own):
            own[axis] = rng.randint(0, 3)
        if rng.random() < 0.15:
            own[-1:] = rng.choice([[5], [5], [2, 2]])
        parts.append(np.asarray(data(own, "int32" if rng.random() < 0.05 else "float32") + index))

    def meaning(*parts):
        need(len({part.dtype for part in parts}) == 1)
        return join(parts, axis)

    return Case(lambda *parts: build(parts, axis), meaning, parts)


def concatenate(rng):
    return _joined(rng, relay.concatenate, np.concatenate, True)


def stack(rng):
    return _joined(rng, relay.stack, np.stack, False)


def transpose(rng):
    x = data(shape_of(rng))
    axes = [axis - rng.choice([0, x.ndim]) for axis in rng.sample(range(x.ndim), x.ndim)]
    axes = rng.choice([axes, axes, None, axes[1:], [*axes[1:], axis_near(rng, x.ndim)]])
    return Case(lambda x: relay.transpose(x, axes), lambda x: x.transpose(axes), [x])


def squeeze(rng):
    x = data([rng.choice([1, 1, 2, 0]) for _ in range(rng.randint(0, 4))])
    axes = rng.choice(
        [None, *(tuple(axis_near(rng, x.ndim) for _ in range(n)) for n in (0, 1, 1, 2))]
    )
    # With no axes, the rank depends on which sizes are 1.
    fixed = (0,) if axes is None and 1 in x.shape else ()
    return Case(lambda x: relay.squeeze(x, axes), lambda x: x.squeeze(axes), [x], fixed)


def split(rng):
    x = data(shape_of(rng, 1))
    axis = axis_near(rng, x.ndim)
    given = rng.choice([rng.randint(0, 3), [rng.randint(0, 4) for _ in range(rng.randint(1, 2))]])

    def meaning(x):
        if isinstance(given, list):
            need(np.all(np.diff([0, *given, x.shape[axis]]) > 0))
        need(given != 0)
        return np.split(x, given, axis)

    return Case(lambda x: relay.split(x, given, axis), meaning, [x])


def _walked(dims, entries, allowzero):
    """The shape that the entries spell, in which -1 is left to NumPy."""
    if not entries:
        return []
    match entries:
        case [0, *rest] if not allowzero:
            return [dims[0], *_walked(dims[1:], rest, allowzero)]
        case [-2, *rest]:
            return [*dims, *_walked([], rest, allowzero)]
        case [-3, *rest]:
            return [dims[0] * dims[1], *_walked(dims[2:], rest, allowzero)]
        case [-4, *rest]:
            need(len(rest) > 1 and all(each == -1 or each > 0 for each in rest[:2]))
            parts = np.empty(dims[0]).reshape(rest[:2]).shape
            return [*parts, *_walked(dims[1:], rest[2:], allowzero)]
    need(entries[0] >= -1)
    return [entries[0], *_walked(dims[1:], entries[1:], allowzero)]


def reshape(rng):
    x = data([rng.choice([1, 2, 2, 4, 6]) for _ in range(rng.randint(0, 4))])
    pieces = [
        [0],
        [0],
        [-1],
        [-1],
        [-2],
        [-2],
        [-3],
        [2],
        [4],
        [-4, 2, -1],
        [-4, -1, 2],
        [-4, 2, 2],
    ]
    pieces += rng.choice([[], [[-5], [-4]]])
    entries = [entry for _ in range(rng.randint(0, 3)) for entry in rng.choice(pieces)]
    step, allowzero = rng.choice([(1, False), (1, False), (1, True), (-1, False)])

    def build(x):
        if step < 0:
            return relay.reverse_reshape(x, entries[::-1])
        return relay.reshape(x, entries, allowzero)

    def meaning(x):
        return x.reshape(_walked(x.shape[::step], entries, allowzero)[::step])

    return Case(build, meaning, [x])


def take(rng):
    x = data(shape_of(rng, 1))
    axis = rng.choice([None, *[axis_near(rng, x.ndim)] * 5])
    batch = 0 if axis is None else rng.choice([0, 1, 1, 2, -1])
    shape = [*x.shape[: max(batch, rng.randint(0, 1))], *shape_of(rng)[:1]]
    if shape and rng.random() < 0.1:
        shape[0] += 1
    mode = rng.choice(["clip", "clip", "wrap", "wrap", "fast", "raise"])
    reach = min(x.shape) if mode == "fast" else 8
    values = [rng.randint(-reach, max(reach - 1, 0)) for _ in range(math.prod(shape))]

    def paired(x, indices, axis, batch):
        if not batch:
            return np.take(x, indices, axis, mode={"fast": "raise"}.get(mode, mode))
        result = np.empty(x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :], x.dtype)
        for at in np.ndindex(x.shape[:batch]):
            result[at] = paired(x[at], indices[at], axis - batch, 0)
        return result

    def meaning(x, indices):
        need(mode != "raise")
        source, along = (x.ravel(), 0) if axis is None else (x, range(x.ndim)[axis])
        count = batch + indices.ndim if batch < 0 else batch
        need(0 <= count <= min(along, indices.ndim) and x.shape[:count] == indices.shape[:count])
        need(source.shape[along] or not indices.size)
        return paired(source, indices, along, count)

    indices = np.array(values, rng.choice(["int32", "int64"])).reshape(shape)
    return Case(lambda x, i: relay.take(x, i, axis, batch, mode), meaning, [x, indices])


def strided_slice(rng):
    x = data(shape_of(rng, 1))
    count, mode = rng.randint(1, x.ndim), rng.choice(["end", "end", "size"])
    axes = rng.choice([None, None, [axis_near(rng, x.ndim) for _ in range(count)]])

    def some(values):
        return [rng.choice(values) for _ in range(count + rng.choice([0] * 12 + [-1, -1, 1]))]

    bounds = [*range(-5, 6), 0, 1, 2**63 - 1, -(2**63)]
    begin, end, strides = some(bounds), some(bounds), some([1, 1, 1, 2, 3, -1, -1, -2, 0])

    def meaning(x):
        order = range(x.ndim) if axes is None else [range(x.ndim)[axis] for axis in axes]
        used = [begin, end, strides if mode == "end" else []]
        need(len(set(order)) == len(order) >= max(map(len, used)))
        index = [slice(None)] * x.ndim
        for i, axis in enumerate(order):
            first, last, stride = (each[i] if i < len(each) else None for each in used)
            if mode == "size":
                first = (first or 0) + x.shape[axis] * ((first or 0) < 0)
                last = None if last is None or last < 0 else max(first + last, 0)
                first = max(first, 0)
            index[axis] = slice(first, last, stride)
            start, stop, step = index[axis].indices(x.shape[axis])
            need((stop - start) * step >= 0)
        return x[tuple(index)]

    return Case(lambda x: relay.strided_slice(x, begin, end, strides, axes, mode), meaning, [x])


DRAWS = [clip, cast, expand_dims, concatenate, stack, transpose]
DRAWS += [squeeze, split, reshape, take, strided_slice]
