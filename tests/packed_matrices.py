"""Random weights in each format, and functions of one operator call."""

import numpy as np

import tensel
from tensel import relax, tir
from tensel.relax.op.linalg.packed_linear import PackedLinear
from tensel.target import Target
from tensel.weights import panels
from tensel.weights.formats import FORMATS

_SYMBOLS = {}


def random_rows(name, rows, depth, seed=0):
    """Rows as a file holds them: any codes, with small floats."""
    format, rng = FORMATS[name], np.random.default_rng(seed)
    blocks = rows, depth // format.size
    floats = rng.normal(0, 0.01, (*blocks, format.floats)).astype(panels.float_dtype(format))
    parts = [floats.view(np.uint8), rng.integers(0, 256, (*blocks, 4 * format.words), np.uint8)]
    return np.concatenate(parts[:: -1 if format.floats_last else 1], -1).reshape(rows, -1)


def packed(name, matrices, width):
    format, (rows, size) = FORMATS[name], matrices[0].shape
    shape = panels.packed_shape(format, rows, size // format.block_bytes * format.size, width)
    result = np.empty((len(matrices), *shape), np.uint32)
    for matrix, place in zip(matrices, result, strict=True):
        panels.pack(format, matrix, place)
    return result


def tensor(shape, dtype="float32"):
    """A parameter. A string in its shape names a symbol."""
    dims = [_SYMBOLS.setdefault(x, tir.Var(x, "int64")) if isinstance(x, str) else x for x in shape]
    return relax.Var("x", relax.TensorStructInfo(dims, dtype))


def compiled(params, call, target="host"):
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(call))
    return tensel.compile(builder.get(), target)


def linear(names, columns, depth, target, experts=0, width=None):
    """The compiled operator and its NumPy meaning, both as functions of x and any experts."""
    width = width or panels.panel_width(Target(target))
    matrices = [
        packed(name, [random_rows(name, n, depth, n + seed) for seed in range(experts or 1)], width)
        for name, n in zip(names, columns, strict=True)
    ]
    operator = PackedLinear(tuple(names), tuple(columns))
    x, *chosen = [tensor(["n", depth]), *[tensor(["n"], "int64")] * bool(experts)]
    weights = [tensor(each.shape, "uint32") for each in matrices]
    call = operator.call(x, relax.Tuple(weights), *chosen)
    model = compiled([x, *chosen, *weights], call, target)
    return (
        lambda *inputs: model(*inputs, *matrices),
        lambda x, *chosen: operator.evaluate(x, matrices, *chosen),
    )


def inputs(rows, depth):
    return np.random.default_rng(rows).standard_normal((rows, depth), "float32")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max(initial=0))
