"""A few of the random graphs. `make fuzz` tries others for twenty minutes."""

import pytest
from frontend.fuzz.trial import generate, judge

from tensel.frontend.onnx.converters import CONVERTERS


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph_gives_what_a_peer_gives(seed):
    trial = judge(*generate(seed))
    assert trial.verdict == "passed", trial.detail


def test_a_wrong_converter_is_found_and_named(monkeypatch):
    graphs = map(generate, range(100))
    graph, outputs = next(g for g in graphs if g[0].nodes[-1].op_type == "Sub" and g[1][-1].rank)
    monkeypatch.setitem(CONVERTERS, "Sub", CONVERTERS["Add"])
    trial = judge(graph, outputs)
    assert trial.verdict == "wrong"
    assert " = Sub (" in trial.detail
