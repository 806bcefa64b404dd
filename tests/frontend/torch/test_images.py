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
