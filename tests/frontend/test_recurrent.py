"""LSTM, GRU and RNN agree with ONNX Runtime, and are native loops over packed weights."""

import numpy as np
import pytest
from frontend.nodes import Nodes, reference

from tensel.driver.inspection import show
from tensel.error import ArgumentError, ModelError, UnsupportedError

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SIZES = [{"t": 5, "b": 3}, {"t": 1, "b": 1}, {"t": 9, "b": 7}]


def uneven(t, b):
    return (t - 2 * np.arange(b)) % (t + 1)


def layer(nodes, kind, lengths=None, is_full=True, dtype="float32", **attributes):
    """`is_full` adds the biases, initial states and peepholes."""
    passes, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * 5
    order = slice(None, None, -1 if attributes.get("layout") else 1)
    states = "hc" if kind == "LSTM" else "h"
    inputs = [
        nodes.input(*["t", "b"][order], 3, dtype=dtype),
        nodes.weight(passes, rows, 3, dtype=dtype),
        nodes.weight(passes, rows, 5, dtype=dtype),
        nodes.weight(passes, 2 * rows, dtype=dtype) if is_full else "",
        nodes.input("b", dtype="int32", values=lengths) if lengths else "",
    ]
    if is_full:
        inputs += (nodes.input(*[passes, "b"][order], 5, dtype=dtype) for _ in states)
        inputs += [nodes.weight(passes, 15, dtype=dtype)] if kind == "LSTM" else []
    nodes.add(kind, *inputs, outputs="y" + states, hidden_size=5, **attributes)
    return nodes


def test_lstm():
    nodes = layer(Nodes(), "LSTM", uneven, direction="bidirectional", clip=0.8)
    named = {"activation_alpha": [0.3, 0.7], "activation_beta": [0.4, 1.5]}
    names = ["HardSigmoid", "Softsign", "ScaledTanh"]
    layer(nodes, "LSTM", is_full=False, input_forget=1, activations=names, **named).check(SIZES)


@pytest.mark.slow
def test_gru():
    nodes = layer(Nodes(7), "GRU", uneven, direction="reverse", clip=0.8, linear_before_reset=1)
    layer(nodes, "GRU", activations=["Sigmoid", "LeakyRelu"], activation_alpha=[0.2]).check(SIZES)


def test_rnn():
    nodes = layer(Nodes(), "RNN", uneven, direction="bidirectional", activations=["Relu", "Tanh"])
    compiled = nodes.check(SIZES)
    arrays = nodes.arrays(SIZES[0])
    for lengths, message in ([1, 6, 2], "sequence_lens .* not 6"), ([1, -1, 2], "from 0 .* not -1"):
        with pytest.raises(ArgumentError, match=message):
            compiled.run(arrays | {"x1": np.int32(lengths)})
    outputs, last = compiled.run(nodes.arrays({"t": 0, "b": 2})).values()
    assert outputs.shape == (0, 2, 2, 5)
    assert np.array_equal(last, np.zeros((2, 2, 5)))


@pytest.mark.slow
def test_batch_first_in_float16():
    nodes = layer(Nodes(), "GRU", is_full=False, dtype="float16", layout=1)
    nodes.check(SIZES, reference, 4e-3)


def test_weights_are_packed_and_the_length_keeps_its_name():
    text = show(layer(Nodes(), "LSTM", is_full=False).model, "fused")
    loop, main = text[text.index("def loop") :].split("def main")
    assert loop.count("unpack_panels_matmul") == main.count("unpack_panels_matmul") == 1
    assert 'R.Tensor(("t", 1, "b", 5)' in main


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ({"activations": ["Gelu"]}, UnsupportedError, "the activation 'Gelu'"),
        ({"activations": ["ScaledTanh"]}, ModelError, "needs its alpha and beta"),
        ({"activations": ["Tanh"] * 3}, ModelError, "activations, not 3"),
        ({"direction": "sideways"}, ModelError, "direction must be one of"),
    ],
)
def test_bad_attributes(attributes, error, message):
    with pytest.raises(error, match=message):
        layer(Nodes(), "RNN", **attributes).compile()
