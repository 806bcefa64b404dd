"""`torch.linalg` against eager PyTorch. The OpInfo tests cover the options of each operator."""

import warnings

import numpy as np
import pytest
import torch
from frontend.torch.routes import check_exported, check_training, exported
from torch import linalg

import tensel
from tensel.error import ArgumentError


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).double()


@pytest.mark.slow
def test_a_gaussian_process_trains_at_any_size():
    def likelihood(a, y):
        factor = linalg.cholesky(a @ a.mT + torch.eye(a.shape[-1]))
        return torch.cholesky_solve(y, factor), linalg.solve(a, y), a.slogdet()[1], a.mT.det()

    calls = [(draw(b, n, n), draw(b, n, 2)) for b, n in [(3, 4), (2, 7)]]
    check_training(likelihood, *calls, dynamic=True)


def test_factorisations_have_the_pivots_and_signs_of_lapack():
    def factors(a):
        return linalg.lu(a), linalg.lu_factor(a.mT), linalg.qr(a, "complete"), linalg.qr(a.mT)

    a = draw(3, 5, 4)
    a[1, 0, 0], a[2] = 0, a[2] * 1e200
    check_exported(lambda a: [*map(tuple, factors(a))], a)


def test_spectra_of_matrices_without_full_rank():
    def spectra(a):
        square = a.mT @ a - 1
        values = linalg.svdvals(a), linalg.eigvalsh(square), linalg.matrix_rank(a)
        return *values, linalg.pinv(a), linalg.matrix_exp(-square)

    a = draw(3, 5, 4)
    a[1], a[2] = draw(5, 2) @ draw(2, 4), 0
    check_exported(spectra, a)


def test_failures_are_errors_or_info():
    good, bad = torch.eye(2).repeat(2, 1, 1), torch.tensor([[[2.0, 0], [0, 1]], [[1, 2], [2, 4]]])
    check_exported(lambda a: (linalg.inv_ex(a)[1], linalg.cholesky_ex(a)[1], linalg.det(a)), bad)
    for function, cause in (linalg.inv, "singular.* 2"), (linalg.cholesky, "positive-definite.* 2"):
        model = exported(function, good)
        with pytest.raises(ArgumentError, match=cause):
            model(bad)
        np.testing.assert_array_equal(model(good), good)


def test_pivots_from_outside_are_checked():
    args = draw(2, 2), torch.tensor([1, 2], dtype=torch.int32), draw(2, 1)
    with pytest.raises(ArgumentError, match="pivots must be from 1 to 2"):
        exported(linalg.lu_solve, *args)(args[0], args[1] + 1, args[2])


def test_on_a_simulated_gpu():
    def function(a):
        spectrum = torch.fft.rfft(linalg.inv(a)) * 1j
        return spectrum.real, linalg.qr(a)[0], linalg.svdvals(a), torch.special.zeta(2, a.lgamma())

    with tensel.testing.simulated_cuda():
        check_exported(function, draw(2, 3, 3), target="cuda:sm_80")


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_singular_matrix_raises_the_error_of_eager(in_parts):
    def invert(a):
        return linalg.inv(linalg.eig(a)[0].real.diag() if in_parts else a * 2)

    torch.compiler.reset()
    with warnings.catch_warnings(action="ignore"), pytest.raises(linalg.LinAlgError):
        torch.compile(invert, backend="tensel")(torch.zeros(2, 2))
