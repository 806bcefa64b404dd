"""Graphs of which PyTorch runs some calls, between compiled parts."""

import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensel.runtime.model import Model


@torch.library.custom_op("tensel_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    """Its result has other strides than were traced."""
    return (x**3).mT.contiguous().mT


cube.register_fake(lambda x: x.new_empty(x.shape))
cube.register_autograd(
    lambda context, adjoint: 3 * (adjoint / (x := context.saved_tensors[0])) * cube(2 * x) / 8,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("tensel_tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("tensel_tests::positives", mutates_args=())
def positives(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x[x > 0], x.sum()


@positives.register_fake
def _(x):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size()), x.new_empty(())


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The model of each call of compiled code."""
    seen, original = [], Model.__call__

    def noted(self, *args):
        seen.append(self)
        return original(self, *args)

    monkeypatch.setattr(Model, "__call__", noted)
    torch.compiler.reset()
    torch.manual_seed(0)
    return seen


@pytest.fixture
def messages():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(each.message) for each in caught if "Tensel" in str(each.message)]


def fast(function, **options):
    return torch.compile(function, backend="tensel", fullgraph=True, **options)


def test_a_custom_operator_runs_between_parts_for_any_size(calls, messages):
    def function(x):
        return cube(cube((x + 1).view(x.shape[1], -1)).sin() * x.shape[0]).flatten() + x.flatten()

    compiled = fast(function, dynamic=True)
    for x in torch.randn(3, 4), torch.randn(5, 2):
        assert_close(compiled(x), function(x), rtol=1e-4, atol=1e-4)
    assert (len(calls), len(set(calls))) == (6, 3)
    (message,) = messages()
    assert "part of the graph" in message
    assert "tensel_tests.cube" in message


def test_one_warning_serves_both_passes(calls, messages):
    def function(x):
        return cube(x.exp()).log().sum()

    x = torch.randn(3, 4, requires_grad=True)
    fast(function)(x).backward()
    assert_close(x.grad, torch.full((3, 4), 3.0))
    assert len(calls) == 4
    assert len(messages()) == 1


def test_an_operator_that_writes_to_its_operand(messages):
    def function(x, y):
        z = x + 1
        double_(z)
        double_(y)
        return z * y

    x, y = torch.ones(3), torch.ones(3)
    assert (fast(function)(x, y).tolist(), y.tolist()) == ([8] * 3, [2] * 3)
    assert "tensel_tests.double_" in messages()[0]


def test_sizes_and_numbers_from_data_cross_between_parts(messages):
    def function(x):
        scale = x.max().item()
        kept, total = positives(x * 2)
        return kept.repeat(2) * scale + total + kept.shape[0]

    compiled = fast(function)
    for x in torch.tensor([1.0, -2, 3]), -torch.ones(3):
        assert_close(compiled(x), function(x))
    (message,) = messages()
    assert "part of the graph" in message


def test_values_that_tensel_cannot_hold_stay_in_pytorch(calls, messages):
    def function(x, shape_only):
        return (shape_only * 2).sin(), x.cos()

    args = torch.randn(3), torch.ones(2, device="meta")
    assert_close(fast(function)(*args), function(*args))
    assert len(calls) == 1
    assert "meta" in messages()[0]


def test_a_branch_with_such_an_operator(calls, messages):
    def function(x):
        return torch.cond(x.sum() > 0, lambda y: cube(y).contiguous(), torch.cos, (x * 2,)) + 1

    compiled = fast(function)
    assert_close(compiled(x := torch.ones(1, 2)), x * 9)
    assert_close(compiled(-x), (2 * x).cos() + 1)
    assert calls
    assert "tensel_tests.cube" in messages()[0]


def test_each_part_freezes_its_own_weights(calls, messages):
    first, second, x = nn.Linear(4, 4), nn.Linear(4, 2), torch.randn(3, 4)

    def function(x):
        return second(cube(first(x)))

    with torch.no_grad():
        assert_close(fast(function, options={"freezing": True})(x), function(x))
    assert [len(model.inputs) for model in calls] == [1, 1]
