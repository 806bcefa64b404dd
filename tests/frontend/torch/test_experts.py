"""The grouped matmuls of mixtures of experts, ATen's and those of `transformers`."""

import numpy as np
import pytest
import torch
from frontend.torch.tensors import as_tensor
from torch import nn
from torch.testing import assert_close
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

import tensel

pytestmark = pytest.mark.filterwarnings("error:Tensel leaves")


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def integers(*shape):
    """Their sums of products are exact in bfloat16, in any order."""
    return torch.randint(-2, 3, shape).bfloat16()


@pytest.mark.parametrize("is_transposed", [True, False])
@pytest.mark.parametrize("ranks", [(2, 3), (3, 2), (2, 2), (3, 3)], ids=str)
@pytest.mark.sampled
def test_each_form_of_grouped_mm_and_its_gradients(ranks, is_transposed):
    ends = None if ranks == (3, 3) else torch.tensor([8, 8, 24], dtype=torch.int32)

    def multiply(a, b):
        return torch._grouped_mm(*((x.mT for x in (a, b)) if is_transposed else (a, b)), ends)

    operands = [integers(*(3, 24, 24)[-rank:]).requires_grad_() for rank in ranks]
    found, expected = torch.compile(multiply, backend="tensel")(*operands), multiply(*operands)
    adjoint = integers(*expected.shape)
    assert_close(*((y, torch.autograd.grad(y, operands, adjoint)) for y in (found, expected)))


def experts(implementation, dtype):
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_local_experts": 4}
    module = MixtralExperts(MixtralConfig(**sizes, experts_implementation=implementation))
    for each in module.parameters():
        nn.init.normal_(each, std=0.2)
    return module.to(dtype)


def routed(tokens, dtype):
    weights, chosen = torch.rand(tokens, 4).topk(2)
    return torch.randn(tokens, 32, dtype=dtype), chosen, weights.to(dtype)


def assert_agree(found, expected):
    """Eager PyTorch rounds some intermediate results that compiled code does not."""
    precision = 1e-5 if expected.dtype == torch.float32 else 2**-6
    assert_close(found, expected, rtol=0, atol=precision * expected.abs().max().item())


each_implementation = pytest.mark.parametrize(
    ("implementation", "dtype"),
    [(x, y) for x in ("grouped_mm", "batched_mm") for y in (torch.bfloat16, torch.float32)],
    ids=str,
)


@each_implementation
@pytest.mark.sampled
def test_exported_experts_take_any_number_of_tokens(implementation, dtype):
    module, sizes = experts(implementation, dtype), [{0: torch.export.Dim("tokens")}] * 3
    model = tensel.compile(torch.export.export(module, routed(5, dtype), dynamic_shapes=sizes))
    for tokens in 1, 40:
        args = routed(tokens, dtype)
        assert_agree(as_tensor(model(*args)), module(*args).detach())


@each_implementation
@pytest.mark.slow
def test_the_gradients_of_experts(implementation, dtype):
    module = experts(implementation, dtype)
    fast = torch.compile(module, backend="tensel", dynamic=True, fullgraph=True)
    for tokens in 3, 40:
        x, _, weights = args = routed(tokens, dtype)
        sources = [x.requires_grad_(), weights.requires_grad_(), *module.parameters()]
        adjoint = torch.randn_like(x)
        results = (function(*args) for function in (fast, module))
        found, expected = ((y, *torch.autograd.grad(y, sources, adjoint)) for y in results)
        for pair in zip(found, expected, strict=True):
            assert_agree(*pair)


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
@pytest.mark.slow
def test_exported_experts_on_a_gpu(implementation):
    module, sizes = experts(implementation, torch.bfloat16), [{0: torch.export.Dim("tokens")}] * 3
    program = torch.export.export(module, routed(5, torch.bfloat16), dynamic_shapes=sizes)
    with tensel.testing.simulated_cuda():
        model = tensel.compile(program, "cuda:sm_80")
        for tokens in 1, 9:
            args = routed(tokens, torch.bfloat16)
            assert_agree(as_tensor(np.asarray(model(*args))), module(*args).detach())
