"""Rules for branches and loops, whose graphs are grown like any other."""

import numpy as np
from frontend.fuzz import arithmetic, movement
from frontend.fuzz.graph import RUNS, Value, need
from frontend.fuzz.rules import grow, is_modest, rule
from onnx import helper

# A body is only tried on its first iteration, so its rules must hold for any values.
IN_A_LOOP = [
    *[arithmetic.arithmetic] * 3,
    arithmetic.clip,
    arithmetic.select,
    arithmetic.product,
    arithmetic.reduce,
    movement.cut,
    movement.concat,
    movement.transpose,
]


def _like(inner, x, *, same_shape=False):
    """The last result of a graph that can stand where `x` does."""
    results = [v for v in inner.results if (v.dtype, v.rank) == (x.dtype, x.rank) and not v.dissent]
    results = [value for value in results if value.shape == x.shape or not same_shape]
    return results[-1] if results else inner.emit("Identity", x)


def _graph(inner, inputs, outputs):
    infos = ([value.info([None] * value.rank) for value in each] for each in (inputs, outputs))
    return helper.make_graph(inner.nodes, inner.name("graph"), *infos)


def _is_exact(*graphs):
    return all(value.is_exact for graph in graphs for value in graph.results)


@rule(2)
def branch(g, x):
    need(g.depth < 2 and g.opset >= 11)
    if g.chance():
        condition = g.weights("bool", [])
    else:
        condition = g.emit("Less", g.emit("Size", x), g.constant(x.runs[0].size + 1))
    sides, graphs = (g.inner(), g.inner()), {}
    for name, inner in zip(("then_branch", "else_branch"), sides, strict=True):
        inner.pool.append(x)
        grow(inner, g.integer(0, 3))
        graphs[name] = _graph(inner, [], [_like(inner, x)])
    g.emit("If", condition, **graphs, rounds=not _is_exact(*sides))


def _parameter(inner, runs, shadows=None):
    inner.pool.append(value := Value(inner.name("p"), runs, shadows or (runs, runs)))
    return value


@rule(2)
def loop(g, x):
    need(g.depth < 2 and g.opset >= 11 and is_modest(x))
    inner = g.inner()
    step, going = (_parameter(inner, [np.array(start)] * RUNS) for start in (0, True))
    state = _parameter(inner, x.runs, x.shadows)
    if g.chance():
        number = inner.emit("Cast", step, to=helper.np_dtype_to_tensor_dtype(x.dtype))
        inner.emit("Add", state, number, rounds=True)
    grow(inner, g.integer(1, 3), IN_A_LOOP)
    following = _like(inner, x, same_shape=True)
    scanned = [inner.emit("Identity", g.choice(state, following, step))][: g.integer(0, 1)]
    if not scanned and x.rank and not any(name == state.name for name in _reads(inner)):
        following = inner.emit("Concat", state, following, axis=0)  # A state that grows.
    goes_on = (
        inner.emit("Less", step, g.setting(2)) if g.chance(0.3) else inner.emit("Identity", going)
    )
    body = _graph(inner, [step, going, state], [goes_on, following, *scanned])
    # The shape of what no iteration scanned is open.
    trips = g.weights("int64", [], lambda _: g.integer(len(scanned), 4))
    operands = trips, g.constant(True, "bool"), x
    g.emit("Loop", *operands, body=body, outputs=1 + len(scanned), rounds=not _is_exact(inner))


def _reads(inner):
    return [name for node in inner.nodes for name in node.input]
