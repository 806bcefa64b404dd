"""One time step of an RNN, GRU or LSTM layer, for every importer.

The importer multiplies the whole input sequence by the input weights before the loop over time, so
a cell receives its input already projected. Each step then needs one matmul, of the hidden state by
the state weights. Both results hold `hidden_size` columns for each gate, side by side.

Frameworks differ in the order of the gates, in where they add the biases, and in a few options.
The cells take these as fields, so that each importer keeps its framework's rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensel.frontend.building.axes import slice_axis
from tensel.frontend.building.node import Node, scalar
from tensel.relax import Expr, op
from tensel.tir.expr import PrimExpr

Activation = Callable[[Expr], Expr]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """What all cells have: the state weights, and the layout of the gates in them."""

    node: Node
    hidden_size: PrimExpr
    # The names of the gates, in the order in which the weights stack them.
    gate_order: Sequence[str]
    # A matrix with `hidden_size` rows for each gate.
    state_weights: Expr
    # Added to the state's matmul in every step. None if the projected input already includes it.
    state_bias: Expr | None = None
    # Limits the magnitude of what goes into the activation of each gate and of the candidate.
    clip: float | None = None

    def step(self, projected: Expr, *states: Expr) -> list[Expr]:
        """The next states. The first is the hidden state, which is also the step's output."""
        raise NotImplementedError

    def _gate(self, stacked: Expr, name: str) -> Expr:
        """The columns of one gate."""
        index = self.gate_order.index(name)
        return self._gates(stacked, -1, index, index + 1)

    def _gates(self, stacked: Expr, axis: int, first: int, end: int) -> Expr:
        size = self.hidden_size
        return slice_axis(self.node, stacked, axis, first * size, end * size)

    def _project_state(self, state: Expr, first: int = 0, end: int | None = None) -> Expr:
        """The state's contribution to the gates from `first` up to `end`, by default to all."""
        end = len(self.gate_order) if end is None else end
        result = op.linear(state, self._gates(self.state_weights, 0, first, end))
        if self.state_bias is not None:
            result = op.add(result, self._gates(self.state_bias, 0, first, end))
        return self.node.emit(result)

    def _activate(self, activation: Activation, x: Expr) -> Expr:
        limited = x if self.clip is None else op.clip(x, -self.clip, self.clip)
        return self.node.emit(activation(self.node.emit(limited)))


@dataclass(frozen=True, kw_only=True)
class RnnCell(Cell):
    """Elman's cell: the new state is an activation of the projected input and state."""

    gate_order: Sequence[str] = ("candidate",)
    activation: Activation

    def step(self, projected: Expr, *states: Expr) -> list[Expr]:
        (hidden,) = states
        return [self._activate(self.activation, op.add(self._project_state(hidden), projected))]


@dataclass(frozen=True, kw_only=True)
class GruCell(Cell):
    """A gated recurrent unit. Its gates are "update" and "reset" in any order, then "candidate"."""

    gate_activation: Activation = op.sigmoid
    candidate_activation: Activation = op.tanh
    # Whether the reset gate scales the state's matmul. If not, it scales the state, and the
    # candidate needs a second matmul.
    resets_after_matmul: bool = True
    # The new state is `n + z * (h - n)` if this is set, and otherwise `(1 - z) * n + z * h`, for
    # the candidate n, the update gate z and the old state h. The two round differently.
    blends_by_difference: bool = False

    def step(self, projected: Expr, *states: Expr) -> list[Expr]:
        (hidden,) = states
        recurrent = self._project_state(hidden, 0, 3 if self.resets_after_matmul else 2)

        def gate(name: str) -> Expr:
            total = op.add(self._gate(recurrent, name), self._gate(projected, name))
            return self._activate(self.gate_activation, total)

        update, reset = gate("update"), gate("reset")
        if self.resets_after_matmul:
            from_state: Expr = op.multiply(reset, self._gate(recurrent, "candidate"))
        else:
            from_state = self._project_state(op.multiply(reset, hidden), 2, 3)
        total = op.add(from_state, self._gate(projected, "candidate"))
        candidate = self._activate(self.candidate_activation, total)
        if self.blends_by_difference:
            return [op.add(candidate, op.multiply(update, op.subtract(hidden, candidate)))]
        share = op.subtract(scalar(1, hidden), update)
        return [op.add(op.multiply(share, candidate), op.multiply(update, hidden))]


@dataclass(frozen=True, kw_only=True)
class LstmCell(Cell):
    """Long short-term memory, with the gates "input", "forget", "output" and "candidate".

    Its states are the hidden state and the cell state, which is called `memory` here.
    """

    gate_activation: Activation = op.sigmoid
    candidate_activation: Activation = op.tanh
    memory_activation: Activation = op.tanh
    # A vector of the weights through which the gates see the cell state, in the gates' order. The
    # candidate has none, and must then come last.
    peepholes: Expr | None = None
    # Whether the forget gate is 1 minus the input gate.
    couples_input_and_forget: bool = False
    # A matrix that maps the hidden state to a smaller one.
    projection: Expr | None = None

    def step(self, projected: Expr, *states: Expr) -> list[Expr]:
        hidden, memory = states
        recurrent = self._project_state(hidden)

        def total(name: str) -> Expr:
            return op.add(self._gate(recurrent, name), self._gate(projected, name))

        def gate(name: str, memory: Expr) -> Expr:
            x = total(name)
            if self.peepholes is not None:
                x = op.add(x, op.multiply(memory, self._gate(self.peepholes, name)))
            return self._activate(self.gate_activation, x)

        input_gate = gate("input", memory)
        if self.couples_input_and_forget:
            forget_gate: Expr = op.subtract(scalar(1, hidden), input_gate)
        else:
            forget_gate = gate("forget", memory)
        candidate = self._activate(self.candidate_activation, total("candidate"))
        memory = self.node.emit(
            op.add(op.multiply(forget_gate, memory), op.multiply(input_gate, candidate))
        )
        hidden = op.multiply(gate("output", memory), self.memory_activation(memory))
        if self.projection is not None:
            hidden = op.linear(hidden, self.projection)
        return [hidden, memory]
