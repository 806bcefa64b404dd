"""float8, float16 and bfloat16 are rounded where eager PyTorch rounds them, and nowhere else."""

import math

import pytest
import torch
import torch.nn.functional as F
from frontend.torch.tensors import as_tensor
from torch.testing import assert_close

import tensel

KINDS = "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
FLOAT8 = [getattr(torch, f"float8_{kind}") for kind in KINDS]


def compiled_results(function, *args):
    module = torch.nn.Module()
    module.forward = function
    return list(map(as_tensor, tensel.compile(torch.export.export(module, args), threads=1)(*args)))


def assert_same(function, *args):
    pairs = zip(compiled_results(function, *args), function(*args), strict=True)
    for place, (found, wanted) in enumerate(pairs):
        assert found.dtype == wanted.dtype
        exact = {"rtol": 0, "atol": 0, "equal_nan": True}
        assert_close(found.double(), wanted.double(), **exact, msg=f"result {place}: {{}}".format)


def test_casts_to_float8_round_and_saturate_as_in_pytorch():
    def casts(x, double):
        stored = torch.zeros(x.shape, dtype=FLOAT8[0]).copy_(x)
        return [stored, double.half(), *(y.to(kind) for kind in FLOAT8 for y in (x, double))]

    tops = torch.arange(1 << 16, dtype=torch.int32) << 16  # Every tie is among these.
    x = torch.cat([tops - 1, tops, tops + 1]).view(torch.float32)
    assert_same(casts, x, x.double() * (1 + 2**-40))


def test_a_float8_is_not_taken_for_an_integer():
    x = torch.tensor([1.5, math.nan, math.inf]).to(torch.float8_e5m2)
    assert_same(lambda x: [x.isnan(), x.isinf(), torch.ones(1) * x[0].item()], x)


def test_ldexp_is_exact_where_the_power_alone_is_out_of_range():
    def scaled(x, exponents):
        floats = torch.half, torch.bfloat16, torch.float32, torch.float64
        whole = [torch.ldexp(x.to(kind), exponents) for kind in floats]
        few = exponents.clamp(-30, 30)
        return [*whole, torch.ldexp(few, few), *(x.half().ldexp(few.to(kind)) for kind in floats)]

    x = torch.tensor(
        [0, 1.5, -3e-5, 6e4, 1e-40, 3e38, 5e-324, 1.7e308, math.inf], dtype=torch.double
    )
    sizes = torch.tensor([0, 3, 17, 24, 40, 130, 150, 270, 1030, 1074, 1075, 2090, 5000])
    pairs = torch.broadcast_tensors(x[:, None], torch.cat([sizes, -sizes]).int())
    assert_same(scaled, *(each.contiguous() for each in pairs))


def composites(x, y):
    classes = torch.arange(8)
    return [
        torch._weight_norm(x, y[:, :1], 0),
        F.softshrink(x, 0.3),
        torch.linalg.cross(x[:, :3], y[:, :3]),
        F.nll_loss(x.abs(), classes, y[0].abs()),
        torch.addcmul(x, x, y, value=2**-12),
        x.abs().std(1),
        x.norm(dim=1),
        F.hardswish(x),
        F.avg_pool1d(x.abs(), 16),
        F.interpolate(x[None], scale_factor=2, mode="linear"),
    ]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.sampled
def test_an_operator_of_several_steps_rounds_once(dtype):
    torch.manual_seed(0)
    x, y = (torch.randn(2, 8, 32) * 10 ** (torch.rand(2, 8, 32) * 5 - 1)).to(dtype)
    pairs = zip(compiled_results(composites, x, y), composites(x.double(), y.double()), strict=True)
    limits = torch.finfo(dtype)
    for place, (found, exact) in enumerate(pairs):
        # Half of the last place, and a little for float32's own rounding.
        error = (found.double() - exact).abs() / (limits.eps * (exact.abs() + limits.tiny))
        assert ((error < 0.51) | (found == exact.to(dtype))).all(), f"result {place}"
