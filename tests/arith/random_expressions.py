"""Seeded expressions and points, over few enough variables and constants that rules apply."""

import math

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.tir.op import broadcast_dim

# Variables of these dtypes stay far from overflow, as the analyzer assumes. Constants need not.
INDICES = ["int64", "int32"]
INTEGERS = [*INDICES, "int16", "int8", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
VARIABLES = {dtype: [tir.Var(f"{name}_{dtype}", dtype) for name in "xy"] for dtype in INTEGERS}
VARIABLES |= {dtype: [tir.Var(f"{name}_{dtype}", dtype) for name in "pq"] for dtype in FLOATS}
VARIABLES["bool"] = [tir.Var(name, "bool") for name in "st"]
VARIABLES["int64"] += [tir.SizeVar(name, "int64") for name in "nm"]
TABLE = tir.decl_buffer(4, "int64", "table")

SMALL = [-4, -3, -2, -1, 0, 1, 1, 2, 2, 3, 4, 4, 6, 8, 12]
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    1.0,
    -1.0,
    0.1,
    2.5,
    -300.7,
    1e-7,
    7e4,
    1e20,
    math.inf,
    -math.inf,
    math.nan,
]
COMPARISONS = [tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE]
DIVISIONS = [(tir.FloorDiv, tir.FloorMod), (tir.Div, tir.Mod)]


class Expressions:
    """`dtypes` are those that casts and comparisons may bring in. Parts are often used again."""

    def __init__(self, rng, dtypes, draws=False):
        self.rng, self.dtypes, self.draws = rng, dtypes, draws
        self.made = {}

    def number(self, dtype):
        if dtype in FLOATS:
            return self.rng.choice(SPECIAL)
        low, high = dtypes.integer_range(dtype)
        if self.rng.random() < (0.03 if dtype in INDICES else 0.3):
            return self.rng.choice(
                [low, high, high // 2, high // 2 + 1, self.rng.randint(low, high)]
            )
        return dtypes.wrap(self.rng.choice([*SMALL, *range(-7, 8)]), dtype)

    def point(self):
        point = {TABLE: [self.rng.randint(-3, 5) for _ in range(4)]}
        for dtype in {"bool": 0, "int64": 0, **dict.fromkeys(self.dtypes)}:
            for var in VARIABLES[dtype]:
                least = 0 if isinstance(var, tir.SizeVar) else -9
                point[var] = self.rng.randint(least, 9) if dtype in INDICES else self.number(dtype)
        return point

    def constant(self, dtype):
        if dtype in FLOATS or self.rng.random() < 0.3:
            return tir.const(self.number(dtype), dtype)
        return tir.const(dtypes.wrap(self.rng.choice(SMALL), dtype), dtype)

    def of(self, dtype, depth):
        rng, made = self.rng, self.made.setdefault((dtype, depth), [])
        if made and rng.random() < 0.25:
            return rng.choice(made)
        if self.draws and depth < 2 and dtype != "bool" and rng.random() < 0.2:
            expr = tir.Cast(dtype, tir.rand("float32") * 4)
        elif depth <= 0:
            expr = rng.choice([*VARIABLES[dtype] * 2, self.constant(dtype), self.constant(dtype)])
        elif rng.random() < 0.15:
            expr = self._any_dtype(dtype, depth - 1)
        elif dtype == "bool":
            expr = self._condition(depth - 1)
        else:
            expr = (self._float if dtype in FLOATS else self._integer)(dtype, depth - 1)
        made.append(expr)
        return expr

    def _lesser(self, dtype, depth):
        return self.of(dtype, self.rng.randint(0, depth))

    def _any_dtype(self, dtype, depth):
        rng, a, b = self.rng, self.of(dtype, depth), self._lesser(dtype, depth)
        match rng.randrange(6):
            case 0:
                return tir.Select(self.of("bool", depth + 1), a, b)
            case 1:
                return tir.if_then_else(self.of("bool", depth + 1), a, b)
            case 2:
                var = tir.Var("let", dtype)
                join = tir.Or if dtype == "bool" else rng.choice([tir.Add, tir.Sub, tir.Mul])
                return tir.Let(var, a, join(join(var, b), rng.choice([var, b])))
            case 3 if dtype == "int64":
                return TABLE[rng.choice([tir.Max(tir.Min(b, 3), 0), tir.FloorMod(b, 4)])]
        return tir.Cast(
            dtype, self.of(rng.choice([*self.dtypes, "bool"]), depth + rng.randrange(2))
        )

    def _condition(self, depth):
        rng = self.rng
        if (chance := rng.random()) < 0.1:
            return tir.Not(self.of("bool", depth + 1))
        if chance < 0.45 and depth:
            join = rng.choice([tir.And, tir.Or] * 4 + [tir.EQ, tir.NE])
            return join(self.of("bool", depth), self.of("bool", depth))
        dtype = rng.choice(self.dtypes)
        return rng.choice(COMPARISONS)(self.of(dtype, depth), self._lesser(dtype, depth))

    def _float(self, dtype, depth):
        rng, a = self.rng, self.of(dtype, depth)
        if rng.random() < 0.2:
            return rng.choice([tir.abs, tir.floor, tir.ceil, tir.round, tir.trunc, tir.sqrt])(a)
        kind = rng.choice([tir.Add, tir.Sub, tir.Mul, tir.Div, tir.Mod, tir.Min, tir.Max])
        return kind(*rng.sample([a, self._lesser(dtype, depth)], 2))

    def _integer(self, dtype, depth):
        rng, a = self.rng, self.of(dtype, depth)
        b, c = (rng.choice([self.constant(dtype), self._lesser(dtype, d)]) for d in (depth, 0))
        div, mod = rng.choice(DIVISIONS)
        if (chance := rng.random()) < 0.7:
            kinds = [tir.Add, tir.Sub, tir.Mul, div, mod] * 2 + [tir.Min, tir.Max]
            return rng.choice(kinds + [broadcast_dim] * (dtype == "int64"))(a, b)
        if chance < 0.8:
            return rng.choice([a << b, a >> b, a & b, a | b, a ^ b, ~a])
        # What splits and fusions leave, and near misses of it.
        other, low = rng.choice([mod] * 3 + [tir.Mod, tir.FloorMod]), self.of(dtype, 0)
        return rng.choice(
            [
                div(a, b) * b + other(a, b),
                mod(div(a, b), c) * b + other(a, b),
                div(a, b * c) * c + other(div(a, b), c),
                div(other(a, b * c), b),
                mod(other(a, b * c) + low, b),
                div(div(a, b) + c, low),
                div(a * b + other(low, b), b * c),
                mod(a * b + other(low, b), b * c),
                a - div(a, b) * b,
                a - mod(a, b),
            ]
        )
