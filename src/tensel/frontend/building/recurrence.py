"""The native loop that runs a recurrent layer over a sequence. See also `recurrent_cells`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensel.frontend.building.control_flow import Iteration, joined, repeat
from tensel.frontend.building.node import dimension, scalar, shape_of
from tensel.frontend.building.recurrent_cells import Cell
from tensel.frontend.building.sequence import Packed
from tensel.relax import Expr, op
from tensel.tir.expr import PrimExpr


def loop_over_time(
    cell: Cell,
    projected: Expr,
    axis: int,
    states: Sequence[Expr],
    backward: bool,
    lengths: Expr | None = None,
) -> list[Expr]:
    """Runs `cell` along `axis` of the projected input. Returns the outputs, then the last states.

    `lengths` is a column with the length of each sequence of the batch. Past its length, a sequence
    keeps its states and outputs zeros.
    """
    node, steps = cell.node, shape_of(projected)[axis]

    def body(index: PrimExpr, old: list[Expr]) -> Iteration:
        time = dimension(steps - 1 - index if backward else index)
        new = cell.step(node.emit(op.take(projected, time, axis, "clip")), *old)
        output = new[0]
        if lengths is not None:
            is_live = op.less(time, lengths)
            new = [op.where(is_live, *pair) for pair in zip(new, old, strict=True)]
            output = op.where(is_live, new[0], scalar(0, old[0]))
        return Iteration(list(map(node.emit, new)), [node.emit(output)])

    with node.at(backward):
        last, (collected,) = repeat(node, steps, states, body)
    # The loop never exits early, so later shapes can use the sequence's own length.
    if isinstance(collected, Packed):
        collected = replace(collected, count=steps)
    outputs = joined(node, collected, axis, True)
    return [op.flip(outputs, axis) if backward else outputs, *last]
