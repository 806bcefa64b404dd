"""A seeded share of PyTorch's OpInfo database. `make opinfo` runs all of it."""

import os
import random

import pytest
import torch
from frontend.torch.opinfo import trial
from frontend.torch.opinfo.comparison import difference
from frontend.torch.opinfo.samples import MODES, operators
from frontend.torch.opinfo.workers import trials

from tensel.frontend.torch.converters import CONVERTERS
from tensel.frontend.torch.schemas import decompositions

_PER_MODE, _ONE_SAMPLE = 12, trial.Settings(samples=1)


@pytest.mark.parametrize("mode", MODES)
def test_a_share_of_the_operators_agrees_with_eager(mode):
    names = random.Random(mode).sample(sorted(operators()), _PER_MODE)
    found = [trial.judge(name, mode, _ONE_SAMPLE) for name in names]
    assert [each for each in found if each.verdict in (trial.WRONG, trial.CRASHED)] == []
    assert sum(each.verdict == trial.WHOLE for each in found) >= _PER_MODE - 2, found


@pytest.mark.parametrize(
    ("name", "converter", "verdict", "detail"),
    [
        ("sin", CONVERTERS["tan"], trial.WRONG, "result 0"),
        ("cos", CONVERTERS["tan"], trial.WRONG, "gradient 0"),
        ("cos", lambda site, x: 1 / 0, trial.CRASHED, "ZeroDivisionError"),
        ("cos", None, trial.FALLS_BACK, "aten.cos"),
    ],
)
def test_a_broken_converter_is_found(monkeypatch, name, converter, verdict, detail):
    decompositions()  # The decompositions are chosen once, so before the change.
    monkeypatch.setitem(CONVERTERS, name, converter)
    found = trial.judge("sin", "plain", _ONE_SAMPLE)
    assert found.verdict == verdict and detail in found.detail


def test_only_an_error_of_eager_excuses_a_difference():
    found, wanted = torch.tensor([1.01]), torch.tensor([1.0])
    assert difference(found, wanted, lambda: wanted.double(), True)
    assert not difference(found, wanted, lambda: wanted.double() + 0.005, True)


def _die_of_abs(name, mode, settings):
    return os._exit(1) if name == "abs" else trial.Trial(name, mode, trial.WHOLE)


@pytest.mark.slow
def test_a_crash_costs_one_trial():
    found = trials([("abs", "plain"), ("neg", "plain")], _ONE_SAMPLE, 1, _die_of_abs)
    assert [each.verdict for each in found] == [trial.CRASHED, trial.WHOLE]
