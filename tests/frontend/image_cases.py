"""Nodes that work on images, with symbolic batch and width."""

LINE, IMAGE, VOLUME = "float[n, 4, m] x", "float[n, 4, 7, m] x", "float[n, 2, 4, 5, m] x"
FILTERS, BIAS = f"{IMAGE}, float[4, 4, 3, 2] w", "float[4] b"
NORM = "v = Abs(c); y = BatchNormalization{}(x, a, b, c, v)"
VECTORS = f"float[4] a, {BIAS}, float[4] c"
SAME = ['auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"']
WINDOW = "kernel_shape = [3, 2], strides = [2, 3]"

IMAGE_CASES = [
    ("y = Conv(x, w)", f"{LINE}, float[3, 4, 2] w", 7),
    ("y = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, b)", f"{FILTERS}, {BIAS}"),
    ("y = Conv<group = 2, dilations = [2, 1]>(x, w)", f"{IMAGE}, float[6, 2, 3, 3] w"),
    ('y = Conv<auto_pad = "VALID">(x, w)', f"{VOLUME}, float[3, 2, 2, 3, 2] w", 22),
    (
        "y = Conv<group = 2, pads = [1, 0, 0, 1, 0, 0, 1, 0], strides = [2, 1, 1, 2]>(x, w)",
        "float[n, 2, 3, 2, 2, m] x, float[4, 1, 2, 2, 1, 3] w",
    ),
    *((f"y = Conv<{same}>(x, w)", FILTERS) for same in SAME),
    *((f"y = Conv<{same}, {WINDOW}>(x, w)", FILTERS) for same in SAME),
    ("y = ConvTranspose<dilations = [2]>(x, w, b)", f"{LINE}, float[4, 4, 2] w, {BIAS}", 7),
    (f"y = ConvTranspose<{WINDOW}, pads = [1, 0, 0, 2], output_padding = [1, 2]>(x, w)", FILTERS),
    ("y = ConvTranspose<group = 2>(x, w)", f"{VOLUME}, float[2, 3, 2, 1, 2] w"),
    *((f"y = ConvTranspose<{same}, strides = [2, 1]>(x, w)", FILTERS) for same in SAME),
    (
        "y = ConvTranspose<strides = [2, 2], output_shape = [12, 7]>(x, w, b)",
        f"float[n, 4, 7, 3] x, float[4, 4, 3, 2] w, {BIAS}",
    ),
    *(
        case
        for pool in ("MaxPool", "AveragePool")
        for case in (
            (f"y = {pool}<kernel_shape = [2], pads = [1, 0]>(x)", LINE, 7),
            (f"y = {pool}<{WINDOW}, pads = [1, 1, 0, 1], ceil_mode = 1>(x)", IMAGE, 22),
            (f"y = {pool}<kernel_shape = [2, 2, 2], dilations = [2, 1, 2]>(x)", VOLUME),
            *(
                (f"y = {pool}<{same}, kernel_shape = [3, 4], strides = [2, 3]>(x)", IMAGE)
                for same in SAME
            ),
        )
    ),
    (f"y = AveragePool<{WINDOW}, pads = [1, 1, 1, 1], count_include_pad = 1>(x)", IMAGE),
    ("y = MaxPool<kernel_shape = [2], pads = [1, 1]>(x)", "int8[n, 2, m] x"),
    (f"y, i = MaxPool<{WINDOW}, pads = [1, 1, 0, 1]>(x)", IMAGE, 12, "y, i"),
    (f"y, i = MaxPool<{WINDOW}, storage_order = 1>(x)", IMAGE, 8, "y, i"),
    ("y = GlobalAveragePool(x)", IMAGE),
    ("y = GlobalMaxPool(x)", VOLUME),
    ("y = GlobalLpPool<p = 3>(x)", LINE),
    (NORM.format("<epsilon = 0.1>"), f"{IMAGE}, {VECTORS}"),
    (NORM.format(""), f"float[n, 4] x, {VECTORS}", 9),
    (NORM.format("<spatial = 0>"), f"{LINE}, float[4, m] a, float[4, m] b, float[4, m] c", 7),
    (
        "y, p, q = BatchNormalization<training_mode = 1, momentum = 0.8>(x, a, b, c, c)",
        f"{IMAGE}, {VECTORS}",
        15,
        "y, p, q",
    ),
    ("y = InstanceNormalization<epsilon = 0.1>(x, a, b)", f"{IMAGE}, float[4] a, {BIAS}"),
]
