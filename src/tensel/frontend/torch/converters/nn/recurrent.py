"""Converters of LSTM, GRU and RNN, which map PyTorch's weights onto `building.recurrent_cells`.

For each direction, one matmul projects the whole input sequence, and a native loop runs the cell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensel.error import UnsupportedError
from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.node import shape_of
from tensel.frontend.building.recurrence import loop_over_time
from tensel.frontend.building.recurrent_cells import Cell, GruCell, LstmCell, RnnCell
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, const, op

_GRU = partial(GruCell, gate_order=("reset", "update", "candidate"), blends_by_difference=True)
_LSTM = partial(LstmCell, gate_order=("input", "forget", "candidate", "output"))


def _run_direction(
    site: Site,
    make_cell: Callable[..., Cell],
    x: Expr,
    axis: int,
    states: Sequence[Expr],
    weights: Sequence[Expr],
    backward: bool,
) -> list[Expr]:
    """Runs one direction of a layer. Returns the outputs (time along `axis`) and last states.

    `weights` holds the input and state matrices, then their two biases if the layer has any, then
    the projection if it is an LSTM with `proj_size`.
    """
    input_weights, state_weights, *rest = map(site.wide, weights)
    options = {"projection": rest.pop()} if len(rest) % 2 else {}
    input_bias, state_bias = rest or (None, None)
    projected = site.emit(op.linear(site.wide(x), input_weights, input_bias))
    states = list(map(site.wide, states))
    cell = make_cell(
        node=site,
        hidden_size=shape_of(states[-1])[-1],  # An LSTM's projection shrinks only its first state.
        state_weights=state_weights,
        state_bias=state_bias,
        **options,
    )
    return loop_over_time(cell, projected, axis, states, backward)


def _stacked_layers(make_cell: Callable[..., Cell]) -> Converter:
    """The converter of an operator that runs all layers and directions of a recurrent module."""

    def convert(site: Site, x: Expr, first: Any, weights: Sequence[Expr], *args: Any) -> list[Expr]:
        _, layers, dropout, is_training, is_bidirectional, batch_first = args
        if dropout and is_training and layers > 1:
            raise UnsupportedError("a recurrent layer with dropout")
        initial_states = [first] if isinstance(first, Expr) else first
        directions = [False, True] if is_bidirectional else [False]
        per_direction = len(weights) // (layers * len(directions))
        last_states: list[Sequence[Expr]] = []
        for _ in range(layers):
            outputs = []
            for backward in directions:
                index = len(last_states)
                states = [op.take(each, const(index), 0) for each in initial_states]
                own = weights[index * per_direction : (index + 1) * per_direction]
                with site.at(index):
                    output, *last = _run_direction(
                        site, make_cell, x, int(batch_first), states, own, backward
                    )
                outputs.append(output)
                last_states.append(last)
            x = site.emit(op.concat(outputs, -1) if is_bidirectional else outputs[0])
        return [x, *(op.stack(each) for each in zip(*last_states, strict=True))]

    return convert


def _mkldnn_lstm(site: Site, x: Expr, *args: Any) -> list[Expr]:
    """One direction of one LSTM layer. Time is axis 0 here, whatever `batch_first` says."""
    weights, given = args[:4], args[4:6]
    backward, lengths, _, _, _, has_biases, *_ = args[6:]
    if lengths:
        raise UnsupportedError("a packed sequence")
    states = [reshaped(each, *shape_of(each)[-2:]) for each in given]
    weights = weights if has_biases else weights[:2]
    output, *last = _run_direction(site, _LSTM, x, 0, states, weights, backward)
    return [output, *(reshaped(a, *shape_of(b)) for a, b in zip(last, given, strict=True))]


CONVERTERS: dict[str, Converter] = {
    "gru.input": _stacked_layers(_GRU),
    "lstm.input": _stacked_layers(_LSTM),
    "mkldnn_rnn_layer": _mkldnn_lstm,
    "rnn_relu.input": _stacked_layers(partial(RnnCell, activation=op.nn.relu)),
    "rnn_tanh.input": _stacked_layers(partial(RnnCell, activation=op.tanh)),
}
