"""Special functions against eager PyTorch, at ordinary points, poles and the ends of the range."""

import math
from functools import partial

import mpmath
import pytest
import torch
from frontend.torch.routes import check_training, exported
from torch import special
from torch.testing import assert_close

EDGES = [
    0.0,
    -0.0,
    1,
    2,
    -1,
    -3,
    0.5,
    -2.5,
    1e-30,
    1 - 1e-7,
    80,
    1e9,
    math.inf,
    -math.inf,
    math.nan,
]
UNARY = (
    "gammaln digamma erfinv erfcx ndtri log_ndtr i0 i0e i1 i1e modified_bessel_k0 "
    "scaled_modified_bessel_k1 spherical_bessel_j0"
)
BINARY = (
    "zeta gammainc gammaincc chebyshev_polynomial_v shifted_chebyshev_polynomial_u "
    "hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p"
)


def check(names, *args, **tolerances):
    functions = [getattr(special, name) for name in names]
    model = exported(lambda *xs: [function(*xs) for function in functions], *args)
    found = dict(zip(names, map(torch.from_numpy, model(*args)), strict=True))
    wanted = {name: function(*args) for name, function in zip(names, functions, strict=True)}
    assert_close(found, wanted, equal_nan=True, **tolerances)


def points():
    spread = torch.linspace(-3.3, 3.4, 200, dtype=torch.float64).sinh()
    return torch.cat([spread, torch.tensor(EDGES, dtype=torch.float64)])


def test_functions_of_one_operand():
    check(UNARY.split(), points(), rtol=1e-12, atol=1e-14)


def test_oscillating_functions():
    """PyTorch's own have errors of 1e-6, so they are the reference only for NaN and infinities."""
    exact = {"airy_ai": mpmath.airyai}
    for order in 0, 1:
        exact[f"bessel_j{order}"] = partial(mpmath.besselj, order)
        exact[f"bessel_y{order}"] = partial(mpmath.bessely, order)
    x = torch.cat([points()[:200:5], points()[200:]])
    model = exported(lambda x: [getattr(special, name)(x) for name in exact], x)
    for (name, function), found in zip(exact.items(), model(x), strict=True):
        wanted = getattr(special, name)(x)
        for at in torch.nonzero(wanted.isfinite()).flatten():
            wanted[at] = float(function(x[at].item()))
        assert_close(torch.from_numpy(found), wanted, rtol=1e-13, atol=1e-14, equal_nan=True)


@pytest.mark.parametrize("names", [BINARY.split()[:3], BINARY.split()[3:]], ids=lambda x: x[0])
def test_functions_of_two_operands(names):
    first = [0, 1, -1, 2, 3, 0.01, 0.3, -0.7, 1.5, 9.5, 30, math.nan]
    second = [0, 1, -1, -2.5, 0.2, 1.4, 2, 5, 12, 41, math.nan]
    if "zeta" in names:
        first, second = [*first, 4e5], [*second, 400_500, math.inf]
    a, b = (torch.tensor(each, dtype=torch.float64) for each in (first, second))
    check(names, a[:, None], b, rtol=1e-8, atol=1e-12)


def test_gradients_of_the_gamma_family():
    def function(x):
        return torch.lgamma(x), torch.digamma(x), torch.polygamma(1, x)

    check_training(function, [torch.linspace(-4.3, 20.1, 9)], rtol=1e-4, atol=1e-5)
