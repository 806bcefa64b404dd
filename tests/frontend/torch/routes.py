"""Runs a function by both of PyTorch's routes, and compares it with eager PyTorch."""

import warnings

import numpy as np
import torch
from frontend.torch.tensors import as_tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import tensel


def whole(function, **options):
    """The function under `torch.compile`. A call fails if anything is left to PyTorch."""
    torch.compiler.reset()
    compiled = torch.compile(function, backend="tensel", fullgraph=True, **options)

    def call(*args):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*Tensel")
            return compiled(*args)

    return call


def exported(function, *args, target="host"):
    class Module(torch.nn.Module):
        def forward(self, *xs):
            return function(*xs)

    return tensel.compile(torch.export.export(Module(), args), target)


def check_exported(function, *args, target="host", **tolerances):
    found = tree_leaves(exported(function, *args, target=target)(*args))
    wanted = tree_leaves(function(*args))
    assert_close([as_tensor(np.asarray(x)) for x in found], wanted, equal_nan=True, **tolerances)


def with_gradients(function, args, dynamic_axes=()):
    """The results, and the gradients of a seeded weighting of them."""
    leaves = [x.detach().requires_grad_(x.is_floating_point() or x.is_complex()) for x in args]
    for leaf in leaves:
        torch._dynamo.mark_dynamic(leaf, list(dynamic_axes))
    results = tree_leaves(function(*leaves))
    varying, random = [x for x in results if x.requires_grad], torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, dtype=x.dtype, generator=random) for x in varying]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Tensel")
        wanted = [x for x in leaves if x.requires_grad]
        return results, torch.autograd.grad(varying, wanted, weights)


def check_training(function, *calls, dynamic=None, dynamic_axes=(), **tolerances):
    """Compares results and gradients for each tuple of arguments. One compilation serves all."""
    compiled = whole(function, dynamic=dynamic)
    for number, args in enumerate(calls):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = with_gradients(compiled, args, dynamic_axes)
        assert_close(found, with_gradients(function, args), equal_nan=True, **tolerances)
