"""Rules for sequences, and for branches and loops, whose graphs are grown like any other."""

import numpy as np
from frontend.fuzz import arithmetic, movement
from frontend.fuzz.graph import RUNS, Value, need
from frontend.fuzz.rules import axis_of, grow, is_filled, is_modest, partner, rule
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


@rule()
def scan(g, x):
    need(g.depth < 2 and g.opset >= 11 and is_modest(x) and x.rank and is_filled(x))
    axis, inner = axis_of(g, x), g.inner()
    piece = _parameter(inner, [np.array(array.take(0, axis)) for array in x.runs])
    start = g.fresh(x.dtype, piece.shape)
    state = _parameter(inner, start.runs)
    total = inner.emit(g.choice("Add", "Sub", "Max"), state, piece, rounds=True)
    grow(inner, g.integer(0, 2), IN_A_LOOP)
    results = [inner.emit("Identity", v) for v in (total, _like(inner, total, same_shape=True))]
    body = _graph(inner, [state, piece], results)
    settings = {
        "scan_input_axes": [axis],
        "scan_input_directions": [g.integer(0, 1)],
        "scan_output_axes": [axis_of(g, x)],
        "scan_output_directions": [g.integer(0, 1)],
    }
    g.emit("Scan", start, x, body=body, num_scan_inputs=1, **settings, outputs=2, rounds=True)


@rule(2)
def sequence(g, x):
    need(g.opset >= 11 and x.rank and is_filled(x) and x.dtype.name != "bfloat16")
    nodes, axis = [], axis_of(g, x)

    def add(op_type, *operands, **attributes):
        names = [getattr(each, "name", each) for each in operands]
        nodes.append(helper.make_node(op_type, names, [g.name("s")], **attributes))
        return nodes[-1].output[0]

    def position(count):
        return [g.setting(g.integer(-count, count - 1))][: g.integer(0, 1)]

    if g.chance():
        items, count = add("SequenceConstruct", x, g.weights(x.dtype, x.shape)), 2
    else:
        width = g.integer(1, 3)
        items = add("SplitToSequence", x, g.setting(width), axis=axis)
        count = -(-min(x.shape[axis]) // width)
    for _ in range(g.integer(0, 2)):
        if count > 1 and g.chance(0.4):
            items, count = add("SequenceErase", items, *position(count)), count - 1
        else:
            item = g.choice(x, partner(g, x, may_widen=False))
            need(item.rank == x.rank)
            items, count = add("SequenceInsert", items, item, *position(count)), count + 1
    if g.chance():
        add("SequenceAt", items, g.setting(g.integer(-count, count - 1)))
    else:
        add("ConcatFromSequence", items, axis=axis, new_axis=int(g.chance(0.2)))
    g.add(nodes)


def _reads(inner):
    return [name for node in inner.nodes for name in node.input]
