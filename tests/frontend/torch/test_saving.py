"""Exported programs keep their way of being called, and their state, outside their process."""

import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from export.library import Failure, Library
from programs import python

import tensel
from tensel.error import ArgumentError

X = np.array([1, 2], np.float32)


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(8, 2))
        self.register_buffer("calls", torch.ones(1, dtype=torch.int64))

    def forward(self, pair, *, options):
        self.seen.index_copy_(0, self.calls, (pair[0] * pair[1] * options["scale"])[None])
        self.calls += 1
        return {"sums": OrderedDict(total=self.seen.sum(0), calls=self.calls + 0), "none": None}


def call(model):
    return model([X, X], options={"scale": 3})["sums"]


@pytest.fixture(scope="module")
def tally():
    pair = [torch.ones(2), torch.ones(2)]
    return tensel.compile(torch.export.export(Tally(), (pair,), {"options": {"scale": 3}}))


def test_a_file_starts_afresh_and_needs_no_pytorch(tally, tmp_path):
    call(session := tally.session())
    session.save(tmp_path / "tally.tsl")
    code = """
        import sys, numpy as np, tensel
        model, x = tensel.load(sys.argv[1]), np.array([1, 2], np.float32)
        for each in model, model, model.session():
            result = each([x, x], options={"scale": 3})
            print(result["sums"].total, result["sums"]["calls"], result["none"], end="; ")
        assert "torch" not in sys.modules
    """
    first = "[ 3. 12.] [2] None;"
    assert python(code, tmp_path / "tally.tsl") == f"{first} [ 6. 24.] [3] None; {first}"
    loaded = tensel.load(tmp_path / "tally.tsl")
    assert loaded([torch.ones(2, requires_grad=True), X], options={"scale": 3})["sums"][0][1] == 6
    with pytest.raises(ArgumentError, match="exported as 3, not 4"):
        loaded([X, X], options={"scale": 4})
    with pytest.raises(ArgumentError, match="not nested as they were exported"):
        loaded([X], options={"scale": 3})


def test_a_pickle_goes_on_from_the_state_and_keeps_the_classes(tally):
    call(session := tally.session())
    twin = pickle.loads(pickle.dumps(session))
    assert type(result := call(twin)) is OrderedDict
    assert result["total"].tolist() == call(session)["total"].tolist() == [6, 24]
    assert call(twin.session())["calls"] == 2


def test_each_instance_in_c_has_state_of_its_own(tally, tmp_path):
    tally.export(tmp_path)
    with Library(tmp_path) as first, Library(tmp_path) as second:
        for count in range(1, 8):
            total, calls = first(X, X, outputs=2)
            assert (total.tolist(), calls) == ([3 * count, 12 * count], count + 1)
        with pytest.raises(Failure, match="8"):
            first(X, X, outputs=2)
        assert second(X, X, outputs=2)[0].tolist() == [3, 12]
