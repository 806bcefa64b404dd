"""Exported programs keep their way of being called, and their state, outside their process."""

import pickle
from collections import OrderedDict
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pytest
import torch
from export.library import Failure, Library
from programs import python

import tensel
from tensel.error import ArgumentError, UnsupportedError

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


def test_a_child_forked_amid_calls_with_state_does_not_wait_for_them(tmp_path):
    class Slow(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            return self.total.add_(x.sin().sum()) + 0

    tensel.compile(torch.export.export(Slow(), (torch.ones(10**6),))).export(tmp_path)
    code = """
        import os, pathlib, signal, sys, threading, numpy as np
        from export.library import Library
        model, x = Library(pathlib.Path(sys.argv[1])), np.ones(10**6, np.float32)
        threading.Thread(target=lambda: all(model(x) for _ in iter(int, 1)), daemon=True).start()
        for _ in range(5):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(not model(x)[0] > 0)
            print(os.waitpid(child, 0)[1], end="")
    """
    assert python(code, tmp_path, cwd=Path(__file__).parents[2]) == "00000"


def test_the_cache_keeps_nothing_whose_meaning_is_not_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TENSEL_CACHE_MB")

    class Gained(torch.nn.Module):
        def forward(self, x):
            return torch.ops.example.gain(x)

    library, gain, path = torch.library.Library("example", "DEF"), 2, tmp_path / "gained.pt2"
    library.define("gain(Tensor x) -> Tensor")
    library.impl("gain", lambda x: x * gain, "CompositeImplicitAutograd")
    torch.export.save(torch.export.export(Gained(), (torch.ones(2),)), path)
    for gain in 2, 3:
        assert tensel.compile(path)(X).tolist() == [gain, 2 * gain]


def test_keys_that_a_file_cannot_hold_are_named(tmp_path):
    class Keyed(torch.nn.Module):
        def forward(self, x):
            return {HTTPStatus.OK: x + 1}

    model = tensel.compile(torch.export.export(Keyed(), (torch.ones(2),)))
    with pytest.raises(UnsupportedError, match=r"cannot hold the keys \[<HTTPStatus"):
        model.save(tmp_path / "keyed.tsl")
    assert next(iter(pickle.loads(pickle.dumps(model))(X))) is HTTPStatus.OK
