import ast
import operator
import random

import numpy as np
import pytest

from tensel import ir, tir
from tensel.ir import dtype as dtypes
from tensel.tir import expr as nodes
from tensel.tir import op

i, n, f = tir.Var("i"), tir.Var("n", "int64"), tir.Var("f", "float32")
p, A = tir.Var("p", "bool"), tir.decl_buffer([n, 4], name="A")
ramp = tir.Ramp(n, 1, 4)

SPELLINGS = {
    "1": tir.const(1),
    "T.int64(-1)": tir.const(-1, "int64"),
    "T.bool(True)": tir.const(True),
    "T.float32(0.1)": tir.const(0.1),
    "T.float16(-0.0)": tir.const(-0.0, "float16"),
    'T.float64("nan")': tir.const(np.nan, "float64"),
    'T.bfloat16("-inf")': tir.const(-np.inf, "bfloat16"),
    "(n + 1) * 2 - (n - 3)": (n + 1) * 2 - (n - 3),
    'T.Cast("int64", i) + n': i + n,
    "T.Add(n, 0)": tir.Add(n, 0),
    "T.Min(T.int64(1), T.int64(2))": tir.Min(tir.const(1, "int64"), 2),
    "T.Div(i, 2)": tir.truncdiv(i, 2),
    "T.truncmod(i, 2)": tir.truncmod(i, 2),
    "(0 < i) == p": tir.EQ(tir.LT(0, i), p),
    "not (p or p) and p": ~(p | p) & p,
    "T.if_then_else(p, n, 0)": tir.if_then_else(p, n, 0),
    "T.shift_left(n, 2)": n << 2,
    "T.broadcast_dim(n, 4)": op.broadcast_dim(n, 4),
    'T.reinterpret("int32", f)': tir.reinterpret("int32", f),
    'T.call_intrin("float64", "tir.exp", f)': tir.Call("float64", "tir.exp", [f]),
    'T.rand("float32")': tir.rand("float32"),
    'T.call_intrin("int32", "tir.rand")': tir.Call("int32", "tir.rand", []),
    'T.call_intrin("int32", "tir.floor", i)': tir.Call("int32", "tir.floor", [i]),
    "T.prefetch(T.address_of(A[0, 1]))": op.prefetch(op.address_of(A[0, 1])),
    "A[T.int32(0), T.int64(1)]": A[tir.const(0), tir.const(1, "int64")],
    "A.vload([T.Ramp(n, 1, 4), 0], predicate=T.Broadcast(p, 4))": tir.BufferLoad(
        A, [ramp, 0], tir.Broadcast(p, 4)
    ),
    "T.Shuffle([T.Ramp(n, 1, 4)], [3, 0])": nodes.Shuffle(ramp, [3, 0]),
    "T.Let(n * n, where={n: 3})": tir.Let(n, 3, n * n),
    "T.Range(2, n)": tir.Range(2, n),
    "T.Range.from_min_extent(2, n)": tir.Range.from_min_extent(2, n),
    'T.iter_var(i, T.Range(0, 4), "CommReduce")': tir.IterVar((0, 4), i, tir.IterVar.CommReduce),
    'T.Buffer((n, 4), "float32")': A,
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_spelling(text):
    assert str(SPELLINGS[text]) == text


def test_a_verbose_expression_declares_its_variables():
    text = (tir.SizeVar("n", "int64") + n).script(verbose_expr=True)
    assert text == "n = T.int64(is_size_var=True)\nn_1 = T.int64()\nn + n_1"


OPERATORS = {
    ast.Add: tir.Add.of,
    ast.Sub: tir.Sub.of,
    ast.Mult: tir.Mul.of,
    ast.Div: operator.truediv,
    ast.FloorDiv: tir.floordiv,
    ast.Mod: tir.floormod,
    ast.And: tir.all,
    ast.Or: tir.any,
    ast.Eq: tir.EQ.of,
    ast.NotEq: tir.NE.of,
    ast.Lt: tir.LT.of,
    ast.GtE: tir.GE.of,
    ast.Not: tir.Not.of,
    ast.USub: operator.neg,
}
DTYPES = ["int32", "int64", "uint8", "float16", "float32", "bool"]
VARIABLES = {f"x_{dtype}": tir.Var(f"x_{dtype}", dtype) for dtype in DTYPES}


def read(text):
    """The expression that `text` means by the rules in the printer's docstring."""
    names = dict(VARIABLES)

    def value(node):
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return names[node.id]
            case ast.UnaryOp(op=symbol, operand=a):
                return OPERATORS[type(symbol)](value(a))
            case ast.BinOp(a, symbol, b) | ast.Compare(a, [symbol], [b]):
                return OPERATORS[type(symbol)](value(a), value(b))
            case ast.BoolOp(symbol, operands):
                return OPERATORS[type(symbol)](*map(value, operands))
            case ast.Call(ast.Attribute(attr="meta_var"), [part]):
                return value(part)
            case ast.Call(ast.Attribute(attr=name), [number]) if name in DTYPES:
                return tir.const(value(number), name)
            case ast.Call(ast.Attribute(attr=name), args):
                return getattr(tir, name)(*map(value, args))
        raise AssertionError(ast.dump(node))

    *parts, last = ast.parse(text).body
    for part in parts:
        names[part.targets[0].id] = value(part.value)
    return nodes.as_expr(value(last.value))


def random_expr(rng, dtype, depth):
    def some(count, dtype=dtype):
        return [random_expr(rng, dtype, rng.randrange(depth)) for _ in range(count)]

    if depth == 0:
        numbers = [0, 1] if dtype == "bool" else [0, 1, 7] if dtype == "uint8" else [0, 1, -1, 7]
        numbers += [-0.0, 0.1, np.nan, np.inf] * dtypes.is_float(dtype)
        return rng.choice([VARIABLES[f"x_{dtype}"], tir.const(rng.choice(numbers), dtype)])
    if (chance := rng.random()) < 0.1:
        return tir.Cast(dtype, *some(1, rng.choice(DTYPES)))
    if chance < 0.2:
        return tir.Select(*some(1, "bool"), *some(2))
    if dtype != "bool":
        kinds = [tir.Add, tir.Sub, tir.Mul, tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod, tir.Max]
        return rng.choice([*kinds, tir.pow])(*some(2))
    if chance < 0.35:
        return tir.Not(*some(1))
    if chance < 0.7:
        return rng.choice([tir.And, tir.Or])(*some(2))
    return rng.choice([tir.EQ, tir.NE, tir.LT, tir.GE])(*some(2, rng.choice(DTYPES)))


def test_random_expressions_read_back_as_they_were_written():
    rng = random.Random(0)
    for _ in range(1500):
        expr = random_expr(rng, rng.choice(DTYPES), 5)
        assert ir.structural_equal(read(expr.script()), expr), expr.script()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_every_float_keeps_its_value(dtype):
    rng = np.random.default_rng(0)
    for value in np.frombuffer(rng.bytes(2400), dtypes.to_numpy(dtype))[:300]:
        with np.errstate(invalid="ignore"):
            imm = tir.FloatImm(dtype, value)
        printed = ast.literal_eval(ast.parse(str(imm), mode="eval").body.args[0])
        ir.assert_structural_equal(tir.FloatImm(dtype, printed), imm)


@pytest.mark.parametrize("step", [lambda e: 1 - e, lambda e: e + e])
def test_a_deep_or_much_shared_expression_prints_in_linear_size(step):
    chain = [VARIABLES["x_int64"]]
    for _ in range(2000):
        chain.append(step(chain[-1]))
    text = chain[2000].script()
    assert len(text) < 2.5 * len(chain[1000].script())
    assert ir.structural_equal(read(text), chain[2000])
