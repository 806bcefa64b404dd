"""A search that skips subtrees by their summaries must find what a plain walk finds."""

import pickle
import random

import pytest

from tensel import tir
from tensel.ir.traversal import find_all, substitute, walk
from tensel.tir.analysis import definitions, loads, uses
from tensel.tir.expr import Division


def random_nest(rng):
    """More variables than a summary has bits, so that some share one."""
    names = [tir.Var(f"v{i}", "int64") for i in range(120)]
    buffers = [tir.Buffer([rng.choice(names)], "int64") for _ in range(4)]

    def expression(depth):
        if depth == 0:
            return rng.choice([*names, tir.const(3, "int64")])
        a, b = expression(depth - 1), expression(depth - 1)
        choices = tir.Add(a, b), tir.FloorDiv(a, b), tir.Select(a < b, a, b), rng.choice(buffers)[a]
        return rng.choice(
            [*choices, tir.Let(rng.choice(names), a, b), tir.if_then_else(a < b, b, a)]
        )

    body = tir.BufferStore(buffers[0], expression(3), [expression(1)])
    loop = tir.For(rng.choice(names), 0, expression(2), tir.ForKind.SERIAL, body)
    return loop, names, buffers


@pytest.mark.parametrize("seed", range(20))
def test_searches_miss_nothing(seed):
    loop, names, buffers = random_nest(random.Random(seed))
    if seed % 2:
        loop, names, buffers = pickle.loads(pickle.dumps((loop, names, buffers)))
    everything = list(walk(loop))
    for kind in tir.Var, tir.BufferLoad, tir.Call, tir.Let, tir.For, tir.IntImm, Division:
        assert list(map(id, find_all(loop, kind))) == [
            id(x) for x in everything if isinstance(x, kind)
        ]
    bound = {x.var for x in everything if isinstance(x, tir.Let)}
    assert definitions(loop) == bound | {loop.loop_var}
    for buffer in buffers:
        found = [x for x in everything if isinstance(x, tir.BufferLoad) and x.buffer is buffer]
        assert list(map(id, loads(loop, buffer))) == list(map(id, found))
    mentioned = set(map(id, walk(loop, lambda node: not isinstance(node, tir.Buffer))))
    for var in names:
        assert uses(loop, {var}) == (id(var) in mentioned)
        renamed = substitute(loop, {var: tir.Var("new", "int64")})
        assert all(node is not var for node in walk(renamed))


def test_a_constant_can_be_substituted_although_it_has_no_bits():
    three, x = tir.IntImm("int64", 3), tir.Var("x", "int64")
    assert substitute(tir.Add(three, three), {three: x}).a is x
