"""`vmap`, `torch.func.grad` and associative scans under `torch.compile`."""

import pytest
import torch
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error:Tensel leaves")


def recurrence(a, b, next_a, next_b):
    return a * next_a, next_a * b + next_b


def scaled_in_place(x):
    y = x.T * 2
    torch.vmap(lambda row: row[1:].mul_(3))(y)
    return y


FUNCTIONS = {
    "vmap": lambda x: torch.vmap(torch.outer, in_dims=1)(x, x.sin()),
    "write_in_vmap": scaled_in_place,
    "grad": lambda x: torch.func.grad(lambda y: (y.T @ y).sin().sum())(x),
    "generic_scan": lambda x: associative_scan(
        lambda a, b: recurrence(*a, *b), (x, x.cos()), 1, combine_mode="generic"
    ),
}


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_transformed_function_compiles(name):
    function, x = FUNCTIONS[name], torch.randn(3, 5)
    assert_close(torch.compile(function, backend="tensel", fullgraph=True)(x), function(x))


def test_the_pointwise_scan_that_gpus_use_takes_any_length():
    def scan(a, b):
        return associative_scan_op(recurrence, (a, b), ())

    fast = torch.compile(scan, backend="tensel", fullgraph=True, dynamic=True)
    for length in 4, 7, 1:
        a, b = torch.randn(length, 3), torch.randn(length, 3)
        states = [b[0]]
        for factor, term in zip(a[1:], b[1:], strict=True):
            states.append(factor * states[-1] + term)
        assert_close(list(fast(a, b)), [a.cumprod(0), torch.stack(states)])
