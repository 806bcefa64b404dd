"""Rules for operators on a batch of images, with one to three spatial axes."""

import numpy as np
from frontend.fuzz.graph import fixed, is_static, need
from frontend.fuzz.rules import dimension, is_filled, is_finite, is_real, rule, sizes


def _image(g, x):
    """`x` if it can serve, or else a new input."""
    if is_real(x) and 3 <= x.rank <= 5 and is_static(x.shape[1]) and is_filled(x):
        need(max(array.size for array in x.runs) < 3000)  # `onnx.reference` loops in Python.
        return x
    need(g.chance(0.3) and not g.depth)
    space = [tuple(max(1, size % 11) for size in dimension(g)) for _ in range(g.choice(1, 2, 2))]
    batch = tuple(size % 2 + 1 for size in dimension(g))
    g.pool.append(g.fresh("float32", [batch, g.choice(1, 2, 3, 4, 8, 17), *space]))
    return _image(g, g.pool[-1])


def _window(g, x, *, dilates=True):
    """One that fits into the padded image, and always holds some of the image itself."""
    least = [min(dim) for dim in x.shape[2:]]
    kernel = [g.choice(1, 2, 3, 3) for _ in least]
    window = {"kernel_shape": kernel, "strides": [g.choice(1, 1, 2, 3) for _ in least]}
    if g.chance(0.15) and all(map(int.__ge__, kernel, window["strides"])):
        return window | {"auto_pad": g.choice("SAME_UPPER", "SAME_LOWER")}
    pads = [g.integer(0, size - 1) for size in kernel * 2]
    dilations = [g.choice(1, 1, 2) if dilates and size > 2 else 1 for size in least]
    for axis, size in enumerate(least):
        need((kernel[axis] - 1) * dilations[axis] < size + sum(pads[axis :: len(least)]))
    return window | {"pads": pads, "dilations": dilations if 2 in dilations else None}


def _filters(g, x, shape):
    return g.weights(x.dtype, shape, lambda sizes: g.random.normal(0, 0.5, sizes))


@rule(5)
def convolution(g, x):
    x = _image(g, x)
    channels, window = x.shape[1][0], _window(g, x)
    groups = g.choice(1, 1, channels, 2 - channels % 2)
    count = groups * g.choice(1, 2, 5, 17 if groups == 1 else 1)
    filters = _filters(g, x, [count, channels // groups, *window["kernel_shape"]])
    bias = [g.weights(x.dtype, [count])][: g.integer(0, 1)]
    g.emit("Conv", x, filters, *bias, **window, group=groups, rounds=True)


@rule()
def transposed_convolution(g, x):
    x = _image(g, x)
    kernel, strides = ([g.integer(1, 3) for _ in x.shape[2:]] for _ in range(2))
    pads = [g.integer(0, (size - 1) // 2) for size in kernel * 2]
    extra = [g.integer(0, stride - 1) for stride in strides]
    filters = _filters(g, x, [x.shape[1], g.choice(1, 3), *kernel])
    g.emit(
        "ConvTranspose", x, filters, strides=strides, pads=pads, output_padding=extra, rounds=True
    )


@rule(5)
def pool(g, x):
    """Both peers pass over NaN in a pool, where Tensel lets it propagate."""
    need(is_finite(x := _image(g, x)))
    if g.chance(0.2):
        x = g.emit("Pad", x, pads=[0, 0, *(g.integer(0, 1) for _ in x.shape[2:])] * 2)
    name, window = g.choice("Max", "Max", "Average", "Average", "Lp"), _window(g, x)
    if "pads" in window and not window["dilations"]:
        window["ceil_mode"] = g.choice(None, 1)
    if name == "Average":
        window["count_include_pad"] = g.integer(0, 1)
    g.emit(f"{name}Pool", x, **window, rounds=name != "Max")


@rule()
def global_pool(g, x):
    need(is_finite(x := _image(g, x)))
    g.emit(g.choice("GlobalAveragePool", "GlobalMaxPool"), x, rounds=True)


@rule(2)
def normalize_channels(g, x):
    x = _image(g, x)
    scale, bias, mean = (g.weights(x.dtype, [x.shape[1]]) for _ in range(3))
    name = g.choice("Batch", "Batch", "Instance", "Group", "LRN")
    if name == "Batch":
        variance = g.weights(x.dtype, [x.shape[1]], lambda s: g.random.uniform(0.5, 2, s))
        g.emit("BatchNormalization", x, scale, bias, mean, variance, rounds=True)
    elif name == "LRN":
        need(x.rank == 4 and is_finite(x))
        g.emit(name, x, size=g.choice(1, 3, 5), alpha=0.5, rounds=True)
    else:
        need(x.dtype == np.float32)
        groups = g.choice(1, x.shape[1][0]) if name == "Group" else None
        g.emit(f"{name}Normalization", x, scale, bias, num_groups=groups, rounds=True)


@rule(4)
def resize(g, x):
    need(is_finite(x := _image(g, x)) and g.opset >= 13 and x.rank == 4 and x.dtype == np.float32)
    need(max(array.size for array in x.runs) < 300)
    mode = g.choice("nearest", "linear", "cubic")
    origin = g.choice("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    if mode != "nearest" and g.chance():
        target = {"sizes": sizes(g, [*x.shape[:2], g.integer(2, 9), g.integer(2, 9)])}
    else:  # Powers of two, so that no rounding decides between two neighbours.
        need(origin != "align_corners")
        target = {"scales": [1.0, 1.0, g.choice(1.0, 2.0, 4.0), g.choice(1.0, 2.0)]}
    nearest = g.choice("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    settings = {"mode": mode, "coordinate_transformation_mode": origin, "nearest_mode": nearest}
    g.emit("Resize", x, **target, **settings, rounds=mode != "nearest")


@rule()
def sample(g, x):
    need(is_finite(x := _image(g, x)) and x.rank == 4 and x.shape[1][0] < 5)
    need(x.dtype == np.float32 and max(x.shape[0]) < 4)
    grid = g.weights(x.dtype, [x.shape[0], 2, 3, 2], lambda s: g.random.uniform(-1.3, 1.3, s))
    outside = g.choice("zeros", "border", "reflection")
    g.emit("GridSample", x, grid, padding_mode=outside, align_corners=g.integer(0, 1), rounds=True)


@rule()
def shuffle_pixels(g, x):
    need(x.rank == 4 and is_filled(x))
    if x.shape[1] in map(fixed, (4, 8, 16)):
        g.emit("DepthToSpace", x, blocksize=2, mode=g.choice(None, "CRD"))
    else:
        need(not np.any(np.array(x.shape[2:]) % 2))
        g.emit("SpaceToDepth", x, blocksize=2)
