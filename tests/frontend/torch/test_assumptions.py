"""Where an export assumed what does not hold for a call, the model says so."""

import math
import pickle

import numpy as np
import pytest
import torch
from frontend.torch.test_exported import agree, export
from torch.export import Dim

import tensel
from tensel.error import ArgumentError, UnsupportedError

ROWS = ({0: Dim.AUTO},)


def saved(program, folder):
    torch.export.save(program, path := folder / "program.pt2")
    return path


@pytest.mark.parametrize(
    "test",
    [
        lambda n: (n & 1 == 0) and round(n / 3) != 6,
        lambda n: (n | 2) != 7 and (n ^ 3) != 8,
        lambda n: torch.sym_sqrt(n) < 3.5,
        lambda n: torch.sym_max(n, 6) * 2 % 3 != 0,
        lambda n: math.ceil(n / 4) << 1 != 8,
    ],
)
@pytest.mark.sampled
def test_a_guard_refuses_the_sizes_that_take_the_other_branch(tmp_path, test):
    def function(x):
        return x + 1 if test(x.shape[0]) else x - 1

    model = tensel.compile(saved(export(function, torch.zeros(10), dims=ROWS), tmp_path))
    for size in range(2, 20):
        if function(x := torch.zeros(size))[0] == 1:
            agree(model, function, x)
        else:
            with pytest.raises(ArgumentError, match="x_dim0"):
                model(x)


def test_a_guard_that_cannot_be_checked_is_an_error():
    def function(x):
        return x + 1 if round(x.shape[0] / 7, 1) > 0.5 else x - 1

    with pytest.raises(UnsupportedError, match=r"assumed .*round"):
        tensel.compile(export(function, torch.zeros(10), dims=ROWS))
    part, dims = torch.zeros(4, 9)[:, :3], ({0: Dim.AUTO, 1: Dim.AUTO},)
    with pytest.raises(UnsupportedError, match=r"assumed .* > 5"):
        tensel.compile(export(lambda x: x + 1 if x.stride(0) > 5 else x - 1, part, dims=dims))
    model = tensel.compile(export(lambda x: (x + x).reshape(-1), part, dims=dims))
    assert model(torch.ones(2, 2)).tolist() == [2] * 4


def test_an_integer_that_equalled_a_size_must_equal_it():
    def function(x, count):
        return x + 1 if x.shape[0] == count else x - 1

    model = tensel.compile(export(function, torch.zeros(4), 4, dims=(*ROWS, Dim.AUTO)))
    agree(model, function, torch.zeros(5), 5)
    with pytest.raises(ArgumentError, match="count"):
        model(torch.zeros(5), 6)


def write_to_a_copy(x):
    y = x + 1
    y.t().reshape(-1).zero_()
    return y


@pytest.mark.parametrize(
    ("function", "dim"),
    [
        (lambda x: x.squeeze().sum(-1), Dim.AUTO),
        (lambda x: x + x.squeeze(0).ndim, Dim.AUTO),
        (write_to_a_copy, Dim.AUTO),
        (lambda x: x + 1 if x.shape[0] > 1 else x, Dim("rows", min=2)),
    ],
)
@pytest.mark.sampled
def test_a_size_of_one_is_refused_where_it_would_decide_otherwise(function, dim):
    model = tensel.compile(export(function, torch.ones(4, 3), dims=({0: dim},)))
    agree(model, function, torch.ones(2, 3))
    with pytest.raises(ArgumentError, match=r"x_dim0|rows"):
        model(torch.ones(1, 3))


def test_a_buffer_and_an_argument_may_share_a_name():
    class Difference(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.x = torch.nn.Buffer(torch.zeros(2))

        def forward(self, x, y):
            step = x - self.x
            self.x.copy_(x)
            return step * y

    model = tensel.compile(torch.export.export(Difference(), (torch.ones(2), torch.ones(2))))
    assert model(torch.ones(2), torch.full((2,), 3.0)).tolist() == [3, 3]
    assert model.run({"x": torch.full((2,), 5.0), "y": torch.ones(2)})["output"].tolist() == [4, 4]
    assert model.state["x"].tolist() == [5, 5]


def test_keywords_of_the_export_have_no_position():
    def function(a, b=None, c=None):
        return a - 2 * b + 10 * c

    a, b, c = (torch.randn(2) for _ in range(3))
    model = pickle.loads(pickle.dumps(tensel.compile(export(function, a, c=c, b=b))))
    agree(model, function, b=b, a=a, c=c)
    with pytest.raises(ArgumentError, match=r"takes \(a, \*, c, b\)"):
        model(a, b, c)


def test_arguments_with_one_example_must_be_equal():
    model = tensel.compile(export(lambda a, b: a - 2 * b, x := torch.ones(2), x))
    assert model(x, x.clone()).tolist() == [-1, -1]
    with pytest.raises(ArgumentError, match="one tensor at the export"):
        model(x, x + 1)


@pytest.mark.parametrize("at_export", [torch.float32, torch.float64])
def test_autocast_and_the_default_dtype_around_compile_change_nothing(at_export):
    def function(x, count):
        return x @ x, count / 3, torch.full((2,), 0.1), count > 2**24 + 0.5

    args = torch.randn(2, 2), torch.tensor([1, 2**24 + 1])
    try:
        torch.set_default_dtype(at_export)
        program, wanted = export(function, *args), function(*args)
        torch.set_default_dtype(torch.float16)
        with torch.autocast("cpu"):
            model = tensel.compile(program)
        assert torch.get_default_dtype() == torch.float16
    finally:
        torch.set_default_dtype(torch.float32)
    agree(model, lambda *_: wanted, *args)


def test_written_arguments_may_interleave_but_not_overlap():
    def function(a, b):
        return a.add_(1) * b

    model, x = tensel.compile(export(function, torch.ones(3), torch.ones(3))), torch.arange(6.0)
    assert model(x[::2], x[1::2]).tolist() == [1, 9, 25]
    for args in (x[:3], x[2:5]), (x[3:], x[3:]), (x[0].expand(3), torch.ones(3)):
        with pytest.raises(ArgumentError, match="writes to 'a'"):
            model(*args)
    assert x.tolist() == [1, 1, 3, 3, 5, 5]
    assert x.untyped_storage().resizable()


def test_as_strided_follows_the_storage_of_the_export(tmp_path):
    def function(x, other):
        window = x.masked_fill(x > 9, 0).t()[1:].as_strided((2, 3), (1, 4), 2)
        return window + (x * 2)[1:].as_strided((2, 3), (1, 4)), other + 1

    x, other = torch.arange(20.0).reshape(5, 4).t(), torch.ones(2, 2)
    tensel.compile(saved(export(function, x, other), tmp_path)).save(tmp_path / "model.tsl")
    agree(model := tensel.load(tmp_path / "model.tsl"), function, x + 1, other.t())
    with pytest.raises(ArgumentError, match=r"'x' lies in memory.*\[1, 0\]"):
        model(np.ones((4, 5), np.float32), other)


def test_a_layout_that_decides_a_write_is_followed_through_results_and_their_views():
    def function(x):
        y = x.flip(0)
        y[0:].flatten().neg_()  # A view of `y` if that is contiguous, and otherwise a copy.
        return y

    x = torch.arange(6.0).reshape(2, 3)
    agree(model := tensel.compile(export(function, x)), function, x + 1)
    with pytest.raises(ArgumentError, match="'x' lies in memory"):
        model(x.t().contiguous().t())


def test_a_write_through_a_view_that_repeats_is_refused(tmp_path):
    def function(x):
        y = x.clone()
        y.expand(2, 3)[1].zero_()
        return y

    with pytest.raises(UnsupportedError, match="write through a view that expand made"):
        tensel.compile(saved(export(function, torch.ones(3)), tmp_path))


@pytest.mark.slow
def test_a_loaded_program_writes_through_slices_whose_size_is_data(tmp_path):
    def function(x, count):
        torch._check((n := count.item()) >= 0)
        torch._check(n <= 4)
        x[:n].add_(1)
        (kept := x[x > 2]).neg_()
        return x[:n].t().reshape(-1), kept[1:][None]

    model = tensel.compile(saved(export(function, torch.ones(4, 3), torch.tensor(2)), tmp_path))
    x, count = torch.arange(12.0).reshape(4, 3), torch.tensor(3)
    wanted = function(x.clone(), count)
    agree(model, lambda *_: wanted, x, count)
