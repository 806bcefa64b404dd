"""A call of an operator, on operands whose sizes are made of `n` and `m`."""

import math
from typing import NamedTuple

import numpy as np

from tensel import relax, tir
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import map_children, substitute
from tensel.relax.op.definition import definition_of, evaluate

n, m = tir.SizeVar("n", "int64"), tir.SizeVar("m", "int64")

# Values of (n, m): ordinary, just past a vector, 1 and 0.
SIZES = [(3, 5), (2, 17), (1, 1), (4, 1), (1, 6), (0, 3), (3, 0)]
NOT_EMPTY = [sizes for sizes in SIZES if all(sizes)]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, 0.5, 2.5, -1.5]


class T(NamedTuple):
    """A tensor operand. `values` is "any", "finite", "positive", "nonzero", "ascending", a range
    of integers, or a list of the elements."""

    shape: tuple = (n, m)
    dtype: str = "float32"
    values: object = "any"

    def draw(self, random, sizes):
        shape = tuple(number(dim, sizes) for dim in self.shape)
        if isinstance(self.values, list):
            array = self.values
        elif isinstance(self.values, range):
            array = random.choice(self.values, shape)
        elif dtypes.is_float(self.dtype):
            array = random.normal(0, 2, shape)
            if self.values == "positive":
                array = np.abs(array) + 0.1
            elif self.values != "finite":
                array = np.where(random.random(shape) < 0.3, random.choice(SPECIAL, shape), array)
        else:
            low, high = dtypes.integer_range(self.dtype)
            dtype = dtypes.widened(self.dtype)
            wide = random.integers(low, high, shape, dtype, endpoint=True)
            small = random.integers(max(low, -9), min(high, 9), shape, dtype, endpoint=True)
            array = np.where(random.random(shape) < 0.3, wide, small)
            array = np.where(array == 0, 3, array) if self.values == "nonzero" else array
        array = np.sort(array) if self.values == "ascending" else array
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

    def module(self, sizes=None, constants=(), forget=None):
        """The call as a function. Its last parameter is there to define both symbols.

        The operands at the positions `constants` ignore their parameters, and have their values.
        """
        params, call = self.call(sizes)
        given = {p: relax.Var(p.name_hint, p.struct_info.replace(**forget or {})) for p in params}
        fixed = {params[i]: relax.Constant(self.arrays(sizes)[i]) for i in constants}
        definer = relax.Var("sizes", relax.TensorStructInfo(sizes or (n, m)))
        builder = relax.BlockBuilder()
        with builder.function("main", [*given.values(), definer]):
            with builder.dataflow():
                result = builder.emit_output(
                    call.replace(args=substitute(call.args, given | fixed))
                )
            builder.emit_func_output(result)
        return builder.get()

    def arrays(self, sizes):
        random = np.random.default_rng(sizes)
        return [operand.draw(random, sizes) for operand in self.operands]

    def numpy_operands(self, sizes, values=None):
        params, call = self.call(sizes)
        arrays = dict(zip(params, values or self.arrays(sizes), strict=True))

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
