"""A case for each converter, and the runner of ONNX's. `make conformance` runs all of those."""

import dataclasses
import functools
import os
from collections import Counter

import numpy as np
import pytest
from frontend import conformance
from frontend.conformance import CRASHED, PASSED, REFUSED, ROUNDED, WRONG, chosen, judge, node_cases
from frontend.other_cases import CHECKS
from frontend.workers import Died, Workers

from tensel.frontend.onnx.converters import CONVERTERS


def watch(name, monkeypatch):
    """A list that grows whenever a converter returns."""
    converter, returns = CONVERTERS[name], []

    @functools.wraps(converter)
    def watched(*inputs, **attributes):
        returns.append(converter(*inputs, **attributes))
        return returns[-1]

    monkeypatch.setitem(CONVERTERS, name, watched)
    return returns


def named(name):
    return next(case for case in node_cases() if case.name == name)


def test_every_converter_has_a_case():
    assert sorted(CONVERTERS.keys() - chosen().keys() - CHECKS.keys()) == []


@pytest.mark.parametrize("name", sorted(CONVERTERS))
@pytest.mark.sampled
def test_a_converter_runs_and_its_case_passes(name, monkeypatch):
    returns = watch(name, monkeypatch)
    if name in CHECKS:
        CHECKS[name](name)
    else:
        assert judge(chosen()[name]) == (PASSED, "")
    assert returns


def test_the_operators_that_are_functions_pass():
    cases = [case for name, case in chosen().items() if name not in CONVERTERS]
    assert {judge(case) for case in cases} == {(PASSED, "")}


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
