"""The operators of OpInfo, and a seeded choice of their samples."""

import copy
import random
from functools import cache
from unittest import mock

import torch
from torch.utils import _pytree as pytree

# This import would freeze the settings of `torch.backends` for all other tests.
with mock.patch("torch.backends.disable_global_flags"):
    from torch.testing._internal import common_methods_invocations as database
    from torch.testing._internal.common_utils import noncontiguous_like

MODES = "plain", "dynamic", "strided"
_FOREACH = "unary", "binary", "pointwise", "reduce", "other"


def _call(function, *args, **kwargs):
    return function(*args, **kwargs)


# OpInfo wraps random operators in a function that sets the seed, which Dynamo cannot capture.
database.wrapper_set_seed = _call


@cache
def operators(foreach=False):
    """The entries that support float32 on the CPU, by name. Those of `_foreach_` stand apart."""
    lists = [f"foreach_{kind}_op_db" for kind in _FOREACH] if foreach else ["op_db"]
    entries = (each for name in lists for each in getattr(database, name))
    return {x.full_name: x for x in entries if torch.float32 in x.supported_dtypes("cpu")}


def entry_of(name):
    return operators(name.startswith("_foreach_"))[name]


def shuffled_samples(entry, mode, seed, has_gradients):
    """Yields each sample with its position in OpInfo's list."""
    torch.manual_seed(seed)
    sizes = {"num_input_tensors": [2]} if entry.name.startswith("_foreach_") else {}
    wants_gradients = has_gradients and entry.supports_autograd
    samples = list(enumerate(entry.sample_inputs("cpu", torch.float32, wants_gradients, **sizes)))
    rng = random.Random(f"{entry.full_name} {mode} {seed}")
    rng.shuffle(samples)
    # Many samples are scalars or empty, so one with several elements goes first.
    first = next((at for at, (_, each) in enumerate(samples) if _is_ample(each)), 0)
    for position, sample in samples[first:] + samples[:first]:
        yield (
            position,
            sample.transform(lambda x: _strided(x, rng)) if mode == "strided" else sample,
        )


def _is_ample(sample):
    return any(x.numel() > 1 for x in tensors_in(sample.input))


def _strided(x, rng):
    """The same values with gaps between them in memory, or with the axes in another order."""
    if not torch.is_tensor(x) or x.layout != torch.strided or not x.is_contiguous():
        return x
    if sum(size > 1 for size in x.shape) < 2 or rng.random() < 0.5:
        return noncontiguous_like(x)
    order = list(range(x.ndim))
    while (result := torch.empty_permuted(x.shape, order, dtype=x.dtype)).is_contiguous():
        if not x.numel():
            break
        rng.shuffle(order)
    return result.copy_(x).requires_grad_(x.requires_grad)


def tensors_in(value):
    return [each for each in pytree.tree_leaves(value) if torch.is_tensor(each)]


def arguments(sample, is_wide=False):
    """A private copy of a sample's arguments, in their layouts. `is_wide` makes float32 float64."""
    wider = {torch.float32: torch.float64, torch.complex64: torch.complex128} if is_wide else {}

    def copied(x):
        if not torch.is_tensor(x):
            return wider.get(x, x) if isinstance(x, torch.dtype) else x
        own = x.detach()
        own = copy.deepcopy(own) if x.layout == torch.strided else own.clone()
        return own.to(wider.get(x.dtype, x.dtype)).requires_grad_(x.requires_grad)

    given = (sample.input, *sample.args), sample.kwargs
    return pytree.tree_map(copied, given, is_leaf=lambda x: isinstance(x, torch.Size))
