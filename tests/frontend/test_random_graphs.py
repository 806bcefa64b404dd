"""A few of the random graphs. `make fuzz` tries others for twenty minutes."""

import re

import numpy as np
import pytest
from frontend.fuzz.graph import Graph, Unsuitable
from frontend.fuzz.trial import generate, judge

from tensel.frontend.onnx.converters import CONVERTERS


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sampled
def test_a_random_graph_gives_what_a_peer_gives(seed):
    trial = judge(*generate(seed))
    assert trial.verdict == "passed", trial.detail


def test_a_wrong_converter_is_found_and_named(monkeypatch):
    g = Graph(np.random.default_rng(0), 21)
    x = g.fresh("int32", [(3, 0, 1, 17)])
    y = g.emit("Neg", g.emit("Sub", g.emit("Abs", x), g.constant(1, "int32")))
    monkeypatch.setitem(CONVERTERS, "Sub", CONVERTERS["Add"])
    trial = judge(g, [y])
    assert trial.verdict == "wrong"
    assert re.findall(r"= (\w+) \(", trial.detail) == ["Sub"]


def test_an_ill_conditioned_node_is_left_out():
    g = Graph(np.random.default_rng(0), 21)
    third = g.emit("Reciprocal", g.constant([3] * 8, "float32"), rounds=True)
    one = g.emit("Mul", third, g.constant(3, "float32"), rounds=True)
    g.emit("Round", one)
    with pytest.raises(Unsuitable, match="ill-conditioned"):
        g.emit("Floor", one)
