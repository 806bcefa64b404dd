"""A fixed share of ONNX's node cases, and the runner itself. `make conformance` runs them all."""

import dataclasses
import os
import re
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from frontend import conformance
from frontend.conformance import CRASHED, PASSED, REFUSED, ROUNDED, WRONG, judge, node_cases
from frontend.operator_table import is_refused
from frontend.workers import Died, Workers
from onnx import TensorProto

from tensel.frontend.onnx.converters import CONVERTERS
from tensel.frontend.onnx.schemas import full_name

PARTS = 4


def operators_of(graph):
    for node in graph.node:
        yield full_name(node.domain, node.op_type)
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def importable():
    """The cases that have neither strings nor an operator that is refused."""
    for case in node_cases():
        graph = case.model.graph
        types = (value.type.tensor_type.elem_type for value in (*graph.input, *graph.output))
        if TensorProto.STRING not in types and not any(map(is_refused, graph.node)):
            yield case


def share():
    """A case for every second operator, picked by a hash of its name."""
    chosen = {}
    for case in sorted(importable(), key=lambda case: zlib.crc32(case.name.encode())):
        if len(nodes := case.model.graph.node) == 1:
            chosen.setdefault(nodes[0].op_type, case)
    return [chosen[name] for name in sorted(chosen)[::2]]


def named(name):
    return next(case for case in node_cases() if case.name == name)


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.sampled
def test_the_share_passes(part):
    verdicts = {case.name: judge(case) for case in share()[part::PARTS]}
    assert len(verdicts) > 15
    assert {name: each for name, each in verdicts.items() if each[0] not in (PASSED, ROUNDED)} == {}


def test_every_converter_is_exercised():
    """By one of the node cases, or by a node that a test of the importer writes."""
    exercised = {name for case in importable() for name in operators_of(case.model.graph)}
    text = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py"))
    written = set(re.findall(r"(?:= |\")(?:[a-z.]+\.)?([A-Z]\w+)(?=\s*[<(\"])", text))
    missing = [name for name in CONVERTERS.keys() - exercised if name.split(".")[-1] not in written]
    assert not missing, " ".join(sorted(missing))


def test_the_runner_tells_the_verdicts_apart(monkeypatch):
    case = named("test_abs")
    ([x], [y]), with_data = case.data_sets[0], lambda *s: dataclasses.replace(case, data_sets=[s])
    assert judge(with_data([x], [y * np.float32(1.002)]))[0] == WRONG
    assert judge(with_data([x], [y.astype(np.float64)]))[0] == WRONG
    assert judge(with_data([x[0]], [y]))[0] == CRASHED
    assert judge(named("test_string_concat"))[0] == REFUSED

    monkeypatch.setitem(conformance.ROUNDING, case.name, "a cause")
    near = dataclasses.replace(with_data([x], [np.nextafter(y, 9)]), rtol=0, atol=0)
    assert judge(near) == (ROUNDED, "a cause")
    assert judge(with_data([x], [y * np.float32(1.002)]))[0] == WRONG


@pytest.mark.parametrize(
    ("name", "operator", "converter"),
    [
        ("test_bernoulli", "Bernoulli", lambda x, **_: CONVERTERS["Round"](x)),
        ("test_training_dropout", "Dropout", lambda x, *_, **attributes: x),
    ],
)
def test_draws_are_judged_by_their_distribution(name, operator, converter, monkeypatch):
    assert judge(named(name))[0] == PASSED
    monkeypatch.setitem(CONVERTERS, operator, converter)
    assert judge(named(name))[0] == WRONG


def test_a_run_fails_on_one_fault_or_on_too_few_passes():
    assert conformance.is_success(Counter({PASSED: 95, REFUSED: 5}))
    for other in ({WRONG: 1}, {CRASHED: 1}, {REFUSED: 5, ROUNDED: 1}):
        assert not conformance.is_success(Counter({PASSED: 95, **other}))


def test_a_worker_that_dies_is_replaced():
    in_worker = Workers()
    with pytest.raises(Died):
        in_worker(os._exit, 1)
    assert in_worker(abs, -2) == 2
