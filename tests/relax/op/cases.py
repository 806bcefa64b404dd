"""Calls of every operator in the table, on operands whose sizes are made of `n` and `m`."""

import math
from typing import NamedTuple

import numpy as np

from tensel import relax, tir
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import map_children
from tensel.relax import op
from tensel.relax.op.definition import OPERATORS, definition_of, evaluate
from tensel.relax.op.elementwise import DOMAINS, Elementwise
from tensel.relax.op.index import CheckIndices
from tensel.relax.op.linear_algebra import PackedMatmul

n, m = tir.SizeVar("n", "int64"), tir.SizeVar("m", "int64")

# Values of (n, m): ordinary, just past a vector, 1 and 0.
SIZES = [(3, 5), (2, 17), (1, 1), (4, 1), (1, 6), (0, 3), (3, 0)]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, 0.5, 2.5, -1.5]


class T(NamedTuple):
    """A tensor operand. `values` is "any", "finite", "nonzero" or a range of integers."""

    shape: tuple = (n, m)
    dtype: str = "float32"
    values: object = "any"

    def draw(self, random, sizes):
        shape = tuple(number(dim, sizes) for dim in self.shape)
        if isinstance(self.values, range):
            array = random.choice(self.values, shape)
        elif dtypes.is_float(self.dtype):
            array = random.normal(0, 2, shape)
            if self.values != "finite":
                array = np.where(random.random(shape) < 0.3, random.choice(SPECIAL, shape), array)
        else:
            low, high = dtypes.integer_range(self.dtype)
            wide = random.integers(low, high, shape, self.dtype, endpoint=True)
            small = random.integers(max(low, -9), min(high, 9), shape, self.dtype, endpoint=True)
            array = np.where(random.random(shape) < 0.3, wide, small)
            array = np.where(array == 0, 3, array) if self.values == "nonzero" else array
        return np.asarray(array).astype(dtypes.to_numpy(self.dtype))


def number(value, sizes, leaf=None):
    """The value of a scalar expression in `n` and `m`. `leaf` gives other variables, and loads."""

    def of(part):
        return number(part, sizes, leaf)

    match value:
        case int():
            return value
        case tir.Var() if value is n or value is m:
            return sizes[value is m]
        case tir.Var() | tir.BufferLoad():
            return leaf(value)
        case tir.IntImm() | tir.FloatImm():
            return value.value
        case tir.Select():
            return (of(value.false_value), of(value.true_value))[bool(of(value.condition))]
        case tir.Call(intrinsic="if_then_else", args=(condition, a, b)):
            return of(a if of(condition) else b)
        case tir.Cast():
            return dtypes.to_numpy(value.dtype).type(of(value.value)).item()
        case tir.Call(intrinsic=name):
            function = {"ceil": math.ceil, "broadcast_dim": lambda a, b: b if a == 1 else a}[name]
            return function(*map(of, value.args))
    a, b = of(value.a), of(value.b)
    return (
        a / b if isinstance(value, tir.Div) and isinstance(a, float) else type(value).evaluate(a, b)
    )


def pinned(node, sizes):
    """An operand with its scalar expressions evaluated."""
    if isinstance(node, tir.PrimExpr):
        return tir.const(number(node, sizes), node.dtype)
    return node if isinstance(node, relax.Var) else map_children(node, lambda c: pinned(c, sizes))


class Case:
    def __init__(self, build, *operands, sizes=SIZES):
        self.build, self.operands, self.sizes = build, operands, sizes
        self.name = self.call()[1].op.name

    def call(self, sizes=None):
        """The parameters and the call: symbolic, or static at the given sizes."""
        shapes = [[number(d, sizes) if sizes else d for d in t.shape] for t in self.operands]
        params = [
            relax.Var(f"x{i}", relax.TensorStructInfo(shape, t.dtype))
            for i, (shape, t) in enumerate(zip(shapes, self.operands, strict=True))
        ]
        call = self.build(*params)
        if sizes:
            call = call.replace(args=[pinned(arg, sizes) for arg in call.args])
        return params, call

    def module(self, sizes=None):
        """The call as a function. Its last parameter is there to define both symbols."""
        params, call = self.call(sizes)
        builder = relax.BlockBuilder()
        definer = relax.Var("sizes", relax.TensorStructInfo(sizes or (n, m)))
        with builder.function("main", [*params, definer]):
            with builder.dataflow():
                result = builder.emit_output(call)
            builder.emit_func_output(result)
        return builder.get()

    def arrays(self, sizes):
        random = np.random.default_rng(sizes)
        return [operand.draw(random, sizes) for operand in self.operands]

    def numpy_operands(self, sizes):
        params, call = self.call(sizes)
        arrays = dict(zip(params, self.arrays(sizes), strict=True))

        def value(arg):
            match arg:
                case relax.Tuple():
                    return [value(field) for field in arg.fields]
                case relax.ShapeExpr():
                    return tuple(number(dim, sizes) for dim in arg)
                case relax.PrimValue():
                    return number(arg.value, sizes)
            return arrays[arg]

        return call, [value(arg) for arg in call.args]

    def meaning(self, sizes):
        """What NumPy says, one array for each output."""
        call, operands = self.numpy_operands(sizes)
        operator = definition_of(call)
        return evaluate(operator, operands, operator.infer(call, None))


def _elementwise():
    """Those without attributes, in each kind of dtype that they take."""
    for name, kind in OPERATORS.items():
        if issubclass(kind, Elementwise) and kind.__name__ == "Defined":
            taken = [d for d in ("float32", "int32", "uint8", "bool") if DOMAINS[kind.domain](d)]
            values = "nonzero" if "div" in name or "mod" in name else "any"
            for dtype in taken:
                operands = [T((n, m), dtype), T((m,), dtype, values)][: len(kind.operands)]
                yield Case(kind().call, *operands)


def _reductions():
    for reduce in op.sum, op.mean, op.prod, op.max, op.min:
        values = "any" if reduce in (op.max, op.min) else "finite"
        yield Case(lambda x, f=reduce: f(x, -1), T(values=values))
        yield Case(lambda x, f=reduce: f(x, [0, 2], True), T((n, m, 2), values=values))
        yield Case(lambda x, f=reduce: f(x, []), T())
        yield Case(reduce, T(dtype="int32"), sizes=NOT_EMPTY if reduce is op.mean else SIZES)
    yield Case(lambda x: op.max(x, 1), T(dtype="bool"))
    yield Case(lambda x: op.min(x, 0), T(dtype="bool"))
    yield Case(lambda x: op.sum(x, 1), T(dtype="float16", values="finite"))


def _slice(*bounds, **options):
    return Case(lambda x: op.strided_slice(x, *bounds, **options), T())


NOT_EMPTY = [sizes for sizes in SIZES if all(sizes)]
F, ROW, END = T(values="finite"), T((m,), values="finite"), 2**63 - 1

CASES = [
    *_elementwise(),
    *_reductions(),
    Case(op.add, T((n, 1)), T((1, m))),
    Case(op.subtract, T((n,)), T((m,)), sizes=[(3, 3), (1, 4), (4, 1), (0, 1), (1, 0)]),
    Case(op.multiply, T(dtype="float16"), T((), "float16")),
    Case(op.multiply, T(dtype="bfloat16"), T((), "bfloat16")),
    Case(op.divide, T(dtype="int64"), T((m,), "int64", "nonzero")),
    Case(op.exp, T(dtype="float64")),
    Case(op.where, T((n, 1), "bool"), T(), T((m,))),
    *(Case(lambda x, d=d: op.astype(x, d), T()) for d in ("int8", "uint32", "bool", "float16")),
    Case(lambda x: op.astype(x, "float32"), T(dtype="int64")),
    Case(lambda x: op.clip(x, -1, 1.5), T()),
    Case(lambda x: op.clip(x, 2, 1), T()),
    Case(lambda x: op.clip(x, -1000, m), T(dtype="int8")),
    Case(lambda x: op.clip(x, 2.5, math.inf), T(dtype="uint8")),
    Case(lambda x: op.nn.leakyrelu(x, 0.2), T()),
    Case(op.nn.softplus, T()),
    Case(lambda x: op.nn.softplus(x, 2, 3), T()),
    Case(op.nn.softmax, F),
    Case(lambda x: op.nn.softmax(x, 0), T()),
    Case(op.nn.log_softmax, F),
    Case(lambda x: op.nn.log_softmax(x, 0), T()),
    Case(lambda x, g, b: op.nn.layer_norm(x, g, b, -1), F, ROW, ROW),
    Case(lambda x, g: op.nn.layer_norm(x, g, g, [2, 0], 0.1, False), T((n, 2, m)), T((m, n))),
    Case(lambda x, b: op.nn.layer_norm(x, b, b, 1, scale=False), F, ROW),
    Case(op.nn.rms_norm, F, ROW),
    Case(op.matmul, F, T((m, 7), values="finite")),
    Case(op.matmul, T((n, 1, 2, m), values="finite"), T((3, m, n), values="finite")),
    Case(op.matmul, ROW, ROW),
    Case(lambda a, b: op.matmul(a, b, "int32"), T(dtype="int8"), T((m,), "int8")),
    Case(PackedMatmul("", 20).call, T((n, 5), values="finite"), T((2, 5, 16), values="finite")),
    Case(lambda i: CheckIndices().call(i, m + 3), T((n,), "int32", range(-3, 3))),
    Case(lambda x, i: op.take(x, i, 0), T((4, m)), T((n, 2), "int64", range(-4, 4))),
    Case(lambda x, i: op.take(x, i, 1, "clip"), T((n, 4)), T((m,), "int32")),
    Case(lambda x, i: op.take(x, i, 1, "wrap"), T(), T((), "int64"), sizes=NOT_EMPTY),
    Case(lambda x: op.reshape(x, [m, 2, n]), T((n, m, 2))),
    Case(lambda x: op.reshape(x, [0, -1]), T((n, m, 2)), sizes=NOT_EMPTY),
    Case(op.flatten, T()),
    Case(op.flatten, T(())),
    Case(lambda x: op.expand_dims(x, [0, -1]), T()),
    Case(lambda x: op.squeeze(x, 1), T((n, 1, m))),
    Case(op.squeeze, T((1, 3, 1))),
    Case(op.permute_dims, T()),
    Case(lambda x: op.permute_dims(x, [1, -1, 0]), T((n, m, 2), "int16")),
    Case(lambda x: op.broadcast_to(x, [2, n, m]), T((n, 1))),
    Case(lambda x: op.broadcast_to(x, [n]), T((m,)), sizes=[(3, 3), (3, 1), (0, 1), (0, 0)]),
    Case(lambda *xs: op.concat(xs), T(), T((2, m)), T((0, m)), T()),
    Case(lambda *xs: op.concat(xs, -1), T(), T((n, n)), T((n, 1))),
    Case(lambda x: op.concat([x], None), T((m,), "bool")),
    Case(lambda x: op.tile(x, 2), T()),
    Case(lambda x: op.tile(x, [2, 3, 1]), T()),
    Case(lambda x: op.tile(x, [0, 1]), T()),
    Case(op.tril, T()),
    Case(lambda x: op.tril(x, m - n), T((2, n, m), "bool")),
    Case(lambda x: op.triu(x, 1), T()),
    _slice([1], [1], [END]),
    _slice([0, -1], [-2, 0], [END, -1]),
    _slice([1], [END], [-END - 1], [-1]),
    _slice([1, 0], [-2, 1], [0, 100], [-3, 2]),
    _slice([1], [-100], [-200], [-1]),
    _slice([1], [1], [END], [END]),
    _slice([1], [n - 2], [2 * n - 3]),
    _slice([1], [n], [1 - n], [2 * n - 3]),
    _slice([1], [m // 2], [m], assume_inbound=True),
    _slice([1], [m - 1], [-1], [-2], assume_inbound=True),
    Case(lambda x: op.split(x, 3, 1), T()),
    Case(lambda x: op.split(x, [1, 3], -1), T()),
    Case(lambda x: op.full([n, m], x), T(())),
    Case(lambda x: op.full([m], x, "int8"), T(())),
    Case(lambda: op.zeros([n, m], "int32")),
    Case(lambda: op.ones([n, 2], "bool")),
    Case(op.zeros_like, T()),
    Case(lambda x: op.ones_like(x, "int64"), T()),
    Case(lambda: op.arange(m)),
    Case(lambda: op.arange(m, n, -2, "int32")),
    Case(lambda: op.arange(n, m, 2 * n - 3)),
    Case(lambda: op.arange(0.5, 3, 0.75)),
    Case(lambda: op.arange(n, m, 0.5)),
    Case(lambda: op.arange(2**60 + 1, 2**60 + 4)),
    Case(lambda: op.from_scalars([n, 7, n * m, m - 2], [2, 2], "int64")),
    Case(lambda: op.from_scalars([n + m], [], "float32")),
    Case(lambda: op.from_scalars([], [0], "int32")),
]
