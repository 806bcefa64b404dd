"""Complex tensors at a model's boundary, and in its operators and gradients."""

import numpy as np
import pytest
import torch
from frontend.torch.routes import check_exported, check_training, exported, whole
from torch.testing import assert_close

import tensel
from tensel.error import ArgumentError, UnsupportedError


def draw(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def test_elementary_functions_keep_to_their_branch_cuts():
    names = "acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p sin sqrt tan tanh"
    parts = torch.tensor([-30, -2, -0.5, -1e-9, -0.0, 0.0, 0.75, 3], dtype=torch.float64)
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij"))
    model = exported(lambda z: [getattr(torch, name)(z) for name in names.split()], z)
    for name, found in zip(names.split(), model(z), strict=True):
        numpy_name = name.replace("a", "arc", 1) if name.startswith("a") else name
        with np.errstate(divide="ignore"):
            wanted = getattr(np, numpy_name)(z.numpy())
        np.testing.assert_allclose(found, wanted, 1e-13, 1e-15, err_msg=name)


def test_movement_arithmetic_and_reductions():
    def function(z, x, at):
        written = z.clone()
        written[at] = 2 - 1j
        written.imag[:, 0] += x[:, 0]
        moved = torch.cat([z.mH.flip(0).T, written, x]).split([5, 4])
        return [
            *(moved, torch.where(x > 0, z, 1j), z[at, 1:], z.view(torch.float32), z.sgn()),
            *(z * 1e30 / (z.flip(1) * 1e30), z**z, z**-2, torch.add(x, z, alpha=2j), z @ z.mH),
            *(
                z.sum(0),
                z.prod(1),
                z.cumprod(0),
                z.std(),
                torch.var_mean(z, 0),
                z.norm(),
                z == z[0],
                z.bool(),
            ),
        ]

    check_exported(function, draw(3, 4), draw(3, 4, dtype=torch.float32), torch.tensor([2, 0]))


@pytest.mark.slow
def test_a_spectral_layer_trains_at_any_size():
    def layer(x, weight):
        spectrum = torch.fft.rfft(x, norm="ortho")
        mixed = torch.einsum("bif,io->bof", spectrum, weight.conj())
        return torch.fft.irfft(mixed, x.shape[-1]), mixed[:, 0], mixed.abs()

    calls = [(draw(b, 3, n, dtype=torch.float32), draw(3, 5)) for b, n in [(2, 8), (4, 14)]]
    check_training(layer, *calls, dynamic=True, rtol=1e-4, atol=1e-5)


def test_a_short_time_transform_and_its_inverse():
    def function(x, window):
        spectrum = torch.stft(x, 8, 2, window=window, return_complex=True)
        return spectrum, torch.istft(spectrum * 1j, 8, 2, window=window)

    check_exported(function, draw(2, 20, dtype=torch.float32), torch.hann_window(8))


def test_results_keep_their_aliases_and_lazy_signs():
    def function(z):
        new = z * 2
        return new, new.conj(), new.conj().imag, z.imag, z.mH

    for z in draw(3, 4).T, draw(3, 4).conj():
        found, wanted = whole(function)(z), function(z)
        assert_close(found, wanted, check_stride=True)
        assert [(x.is_conj(), x.is_neg()) for x in found] == [
            (x.is_conj(), x.is_neg()) for x in wanted
        ]
        assert found[1].data_ptr() == found[0].data_ptr()


def test_complex_values_pass_between_the_parts_of_a_graph():
    def function(z):
        return torch.linalg.det(z.conj() * 2).conj().imag * z

    torch.compiler.reset()
    with pytest.warns(UserWarning, match="part of the graph.*det"):
        assert_close(torch.compile(function, backend="tensel")(draw(3, 3)), function(draw(3, 3)))


def test_an_exported_model_takes_and_gives_complex_arrays(tmp_path):
    weight, z = draw(4), draw(3, 4)
    exported(lambda z: z.mul_(weight).sum(), z.clone()).save(tmp_path / "model.tsl")
    model, array = tensel.load(tmp_path / "model.tsl"), z.numpy().copy(order="F")
    total = model(array)
    assert (total.dtype, total.shape, model.inputs[0].shape) == (np.complex64, (), (3, 4, 2))
    assert_close((total, array), ((z * weight).sum().numpy(), (z * weight).numpy()))
    with pytest.raises(ArgumentError, match="must be complex"):
        model(torch.view_as_real(z))
    with pytest.raises(ArgumentError, match="conjugated"):
        model(z.conj())


def test_an_operator_without_a_complex_form_is_refused():
    with pytest.raises(UnsupportedError, match=r"logcumsumexp\.default with complex numbers"):
        exported(lambda z: z.logcumsumexp(0), draw(3))
