"""A recurrent layer's pass over a sequence, as a native loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensel.frontend.building.control import Step, joined, repeat
from tensel.frontend.building.node import Node, dimension, shape_of
from tensel.frontend.building.sequence import Packed, Value
from tensel.relax import Expr, op
from tensel.tir.expr import PrimExpr

# From the time, its input and the states, to the output and then the next states.
Cell = Callable[..., Sequence[Expr]]


def sweep(
    node: Node, cell: Cell, inputs: Expr, axis: int, states: Sequence[Expr], back: bool
) -> list[Expr]:
    """The outputs, with time along `axis`, and the last states."""
    steps = shape_of(inputs)[axis]

    def body(index: PrimExpr, carried: list[Value]) -> Step:
        time = dimension(steps - 1 - index if back else index)
        output, *new = cell(time, node.emit(op.take(inputs, time, axis, "clip")), *carried)
        return Step(list(map(node.emit, new)), [node.emit(output)])

    with node.at(back):
        last, (collected,) = repeat(node, steps, states, body)
    if isinstance(collected, Packed):  # What follows should know that the loop took every step.
        collected = replace(collected, count=steps)
    outputs = joined(node, collected, axis, True)
    return [op.flip(outputs, axis) if back else outputs, *(x for x in last if isinstance(x, Expr))]
