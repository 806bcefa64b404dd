"""Resizing bytes, the gradients of resizing and sampling, and convolutions with symbolic groups."""

import pytest
import torch
import torch.nn.functional as F
from frontend.torch.routes import check_exported, check_training


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_bytes_are_resized_to_the_bit():
    def resize(x):
        return [
            F.interpolate(x, (7, 40), mode="bicubic"),
            F.interpolate(x, (31, 9), mode="bilinear", align_corners=True),
            F.interpolate(x, scale_factor=0.3, mode="bicubic", antialias=True),
        ]

    check_exported(resize, torch.randint(256, (2, 3, 23, 29), dtype=torch.uint8))


def test_gradients_of_resizing():
    def resize(x):
        return [
            F.interpolate(x, scale_factor=2),
            F.interpolate(x[0], size=9, mode="nearest-exact"),
            F.interpolate(x, scale_factor=1.7, mode="bicubic"),
            F.interpolate(x, (3, 2), mode="bilinear", antialias=True, align_corners=True),
            F.interpolate(x, (4, 9), mode="lanczos", antialias=True),
        ]

    check_training(resize, [torch.randn(2, 3, 5, 7, dtype=torch.float64)])


def test_gradients_of_sampling_at_and_between_pixels():
    def sample(x, grid):
        modes = ("bilinear", "reflection"), ("bilinear", "zeros"), ("bicubic", "border")
        return [F.grid_sample(x, grid, *each, align_corners=True) for each in modes]

    grid = torch.randint(-12, 13, (2, 6, 7, 2), dtype=torch.float64) / 8
    check_training(sample, [torch.randn(2, 3, 5, 3, dtype=torch.float64), grid])


@pytest.mark.slow
def test_a_modulated_convolution_trains_at_any_batch_size():
    def modulated(x, filters):
        groups, images = len(x), x.flatten(0, 1)[None]
        same = F.conv2d(images, filters.flatten(0, 1), padding=1, groups=groups)
        return F.conv_transpose2d(same, filters.flatten(0, 1), None, 2, 1, 1, groups)

    calls = [(torch.randn(n, 2, 5, 4), torch.randn(n, 6, 2, 3, 3)) for n in (3, 7)]
    check_training(modulated, *calls, dynamic_axes=[0], rtol=1e-4, atol=1e-4)


def test_torch_compile_resizes_bytes_to_the_bit_and_leaves_pytorch_as_it_was():
    def resize(x):
        return F.interpolate(x, (31, 9), mode="bilinear"), F.interpolate(x, scale_factor=2)

    x = torch.randint(256, (2, 3, 23, 29), dtype=torch.uint8)
    before = dict(torch.ops.aten.upsample_bilinear2d.default.py_kernels)
    torch.testing.assert_close(torch.compile(resize, backend="tensel", dynamic=True)(x), resize(x))
    assert torch.ops.aten.upsample_bilinear2d.default.py_kernels == before


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_large_image_is_sampled_where_pytorch_samples_it(mode):
    def resize(x):
        return [
            F.interpolate(x, (3, 1237), mode=mode),
            F.interpolate(x, (3, 701), mode=mode, align_corners=True),
            F.interpolate(x, scale_factor=1.3, mode=mode),
        ]

    x = torch.randn(1, 2, 4, 1000, requires_grad=True)
    torch.compiler.reset()
    results = torch.compile(resize, backend="tensel")(x), resize(x)
    gradients = (torch.autograd.grad(sum(y.sin().sum() for y in each), x) for each in results)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=2e-5)
