"""Converters of LSTM, GRU and RNN, which map ONNX's inputs onto `building.recurrent_cells`.

For each direction, one matmul projects the whole input sequence, and a native loop runs the cell.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensel.error import ModelError
from tensel.frontend.building.axes import reshaped, slice_axis, split_by_sizes
from tensel.frontend.building.indices import require_up_to
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    scalar,
    shape_of,
)
from tensel.frontend.building.recurrence import loop_over_time
from tensel.frontend.building.recurrent_cells import Cell, GruCell, LstmCell, RnnCell
from tensel.frontend.onnx.converters.nn.named_activations import activation
from tensel.frontend.onnx.widening import rounded_once
from tensel.relax import Expr, const, op
from tensel.relax.op.shape_rules import among, need_rank
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import ExprLike

# For each value of the attribute `direction`: whether each pass over the sequence runs backward.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

# For each cell, the order in which ONNX stacks its gates.
_GATES: dict[type[Cell], tuple[str, ...]] = {
    RnnCell: ("candidate",),
    GruCell: ("update", "reset", "candidate"),
    LstmCell: ("input", "output", "forget", "candidate"),
}
# For each cell, its fields that the attribute `activations` sets in turn, and their defaults.
_ACTIVATIONS: dict[type[Cell], dict[str, str]] = {
    RnnCell: {"activation": "Tanh"},
    GruCell: {"gate_activation": "Sigmoid", "candidate_activation": "Tanh"},
    LstmCell: {
        "gate_activation": "Sigmoid",
        "candidate_activation": "Tanh",
        "memory_activation": "Tanh",
    },
}


def _layer(
    kind: type[Cell],
    x: Expr,
    weights: Expr,
    recurrence: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    state: Expr | None = None,
    memory: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    direction: str,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    node: Node,
) -> list[Expr]:
    """The outputs of a layer of cells of this `kind`: all hidden states, then the last states.

    The schemas allow `memory`, `peepholes` and `input_forget` only for LSTM, and
    `linear_before_reset` only for GRU.
    """
    passes, defaults = _DIRECTIONS[among("direction", direction, _DIRECTIONS)], _ACTIVATIONS[kind]
    among("layout", layout, (0, 1))
    if clip is not None and not clip > 0:
        raise ModelError(f"clip must be positive, not {clip}")
    names, needed = activations or [*defaults.values()] * len(passes), len(defaults) * len(passes)
    # The schema's default for RNN lists two activations, whatever the direction.
    if len(names) not in (needed, 2 if kind is RnnCell else None):
        raise ModelError(f"needs {needed} activations, not {len(names)}")
    # Only an activation with parameters consumes the next alpha and beta.
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = (activation(name, alphas, betas) for name in names)
    need_rank("X", shape_of(x), 3)
    need_rank("R", shape_of(recurrence), 3)
    steps, batch, features = (shape_of(x)[axis] for axis in (layout, 1 - layout, 2))
    (hidden,) = as_dims([shape_of(recurrence)[2] if hidden_size is None else hidden_size])
    if lengths is not None:
        node.rules.same_shape([batch], shape_of(lengths), "the batch and sequence_lens")
        require_up_to(node, lengths, steps, "a length in sequence_lens")
        lengths = node.emit(reshaped(cast(lengths, "int64"), batch, 1))
    has_steps = op.greater(dimension(steps) if lengths is None else lengths, const(0, "int64"))

    def of_direction(
        index: int, name: str, given: Expr | None, *dims: ExprLike, axis: int = 0
    ) -> Expr:
        """One direction's part of an input, which is zeros if it is left out."""
        if given is None:
            return node.emit(op.zeros(dims, dtype_of(x)))
        wanted = node.rules.simplify([*dims[:axis], len(passes), *dims[axis:]])
        node.rules.same_shape(shape_of(given), wanted, f"{name} and the layer")
        return node.emit(reshaped(slice_axis(node, given, axis, index, index + 1), *dims))

    (rows,) = node.rules.simplify([len(_GATES[kind]) * hidden])
    initial = [state, memory] if kind is LstmCell else [state]
    results = []
    for index, backward in enumerate(passes):
        biases = of_direction(index, "B", bias, 2 * rows)
        input_bias, state_bias = split_by_sizes(node, biases, 0, [rows, rows], "B")
        fields: dict[str, Any] = {field: next(functions) for field in defaults}
        if kind is GruCell:
            fields["resets_after_matmul"] = bool(linear_before_reset)
        if input_forget:
            fields["couples_input_and_forget"] = True
        if peepholes is not None:
            fields["peepholes"] = of_direction(index, "P", peepholes, 3 * hidden)
        cell = kind(
            node=node,
            hidden_size=hidden,
            gate_order=_GATES[kind],
            state_weights=of_direction(index, "R", recurrence, rows, hidden),
            # Both biases are added once before the loop, unless the reset gate scales the second.
            state_bias=state_bias if linear_before_reset else None,
            clip=clip,
            **fields,
        )
        early_bias = input_bias if linear_before_reset else op.add(input_bias, state_bias)
        input_weights = of_direction(index, "W", weights, rows, features)
        projected = node.emit(op.linear(x, input_weights, early_bias))
        states = [of_direction(index, "a state", s, batch, hidden, axis=layout) for s in initial]
        outputs, *last = loop_over_time(cell, projected, layout, states, backward, lengths)
        # The last states of a sequence of length 0 are zeros, like its outputs past its end.
        results.append([outputs, *(op.where(has_steps, each, scalar(0, x)) for each in last)])
    axes = [layout + 1, *[layout] * len(initial)]
    return [
        op.stack(each, axis) if len(each) > 1 else op.expand_dims(each[0], axis)
        for each, axis in zip(zip(*results, strict=True), axes, strict=True)
    ]


def _quantized_lstm(
    x: Expr,
    weights: Expr,
    recurrence: Expr,
    *others: Expr | None,
    direction: str = "forward",
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    input_forget: int = 0,
    node: Node,
) -> list[Expr]:
    """The inputs of LSTM with the weights transposed, then their scales and zero points.

    Only the weights are quantised here. ONNX Runtime also rounds each step's inputs to 8 bits.
    """
    if len(others) != 9 or any(each is None for each in others[5:]):
        raise ModelError("needs a scale and a zero point for both W and R")

    def decoded(codes: Expr, scale: Any, zero_point: Any) -> Expr:
        need_rank("W and R", shape := shape_of(codes), 3)
        scale, zero_point = (
            op.astype(op.reshape(each, [shape[0], -1, 1]), "float32")
            for each in (scale, zero_point)
        )
        steps = op.subtract(op.astype(op.permute_dims(codes, [0, 2, 1]), "float32"), zero_point)
        return node.emit(op.multiply(steps, scale))

    return _layer(
        LstmCell,
        x,
        decoded(weights, *others[5:7]),
        decoded(recurrence, *others[7:]),
        *others[:5],
        direction=direction,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        hidden_size=hidden_size,
        input_forget=input_forget,
        node=node,
    )


# In 16-bit floats, rounding errors would build up over the steps.
CONVERTERS: dict[str, Converter] = {
    "GRU": rounded_once(partial(_layer, GruCell)),
    "LSTM": rounded_once(partial(_layer, LstmCell)),
    "RNN": rounded_once(partial(_layer, RnnCell)),
    "com.microsoft.DynamicQuantizeLSTM": _quantized_lstm,
}
