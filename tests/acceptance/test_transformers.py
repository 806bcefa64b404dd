"""Tiny models of `transformers` compile whole by both routes, and agree with eager PyTorch."""

import copy

import pytest
import torch
from acceptance.tiny_transformers import ARCHITECTURES
from torch.utils import _pytree as pytree

import tensel

pytestmark = pytest.mark.filterwarnings("error:Tensel leaves")

# Where Dynamo itself breaks the graph. Tensel compiles each of the pieces whole.
BREAKS = {"segformer": "the lock under which its first call installs hooks"}
BREAKS_IN_TRAINING = BREAKS | {
    "wav2vec2": "an assignment to `requires_grad`",
    **dict.fromkeys(["detr", "deformable_detr"], "a test that the hidden states are finite"),
}
IN_CI = "mixtral", "vit"
each_architecture = pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[] if x in IN_CI else [pytest.mark.models]) for x in ARCHITECTURES],
)


@pytest.fixture(autouse=True)
def _fresh(monkeypatch, tmp_path_factory):
    """The models share many kernels, so the tests share a cache."""
    monkeypatch.delenv("TENSEL_CACHE_MB")
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "transformers"))
    torch.compiler.reset()


def calls(architecture):
    """The inputs of two calls, whose batch sizes and, if the model allows, lengths differ."""
    return architecture.inputs(3, 7), architecture.inputs(2, 11 if architecture.any_length else 7)


def varying_axes(first, second):
    return {
        name: [axis for axis in range(x.ndim) if x.shape[axis] != second[name].shape[axis]]
        for name, x in first.items()
    }


def compiled_for_all(model, inputs, fullgraph):
    """A size that the model's code fixed would be an error."""
    for name, axes in varying_axes(*inputs).items():
        torch._dynamo.mark_dynamic(inputs[0][name], axes)
    return torch.compile(model, backend="tensel", fullgraph=fullgraph)


def floats(result):
    leaves = map(torch.as_tensor, pytree.tree_leaves(result))
    return [each for each in leaves if each.is_floating_point()]


def assert_agree(found, expected, floor=0.0):
    """Each tensor, to a part in 10,000 of its largest element."""
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        scale = max(theirs.abs().max().item(), floor)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * scale)


@each_architecture
@torch.no_grad()
def test_inference_under_torch_compile(name):
    model, inputs = ARCHITECTURES[name].build().eval(), calls(ARCHITECTURES[name])
    fast = compiled_for_all(model, inputs, fullgraph=name not in BREAKS)
    for each in inputs:
        assert_agree(floats(fast(**each)), floats(model(**each)))


@each_architecture
@torch.no_grad()
def test_an_exported_program(name):
    model, inputs = ARCHITECTURES[name].build().eval(), calls(ARCHITECTURES[name])
    sizes = {
        key: dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        for key, axes in varying_axes(*inputs).items()
    }
    fast = tensel.compile(torch.export.export(model, (), inputs[0], dynamic_shapes=sizes))
    for each in inputs:
        assert_agree(floats(fast(**each)), floats(model(**each)))


def step(function, model, inputs):
    """The results, and the gradient of each parameter that has one."""
    model.zero_grad()
    results, generator = floats(function(**inputs)), torch.Generator().manual_seed(1)
    sum((x * torch.randn(x.shape, generator=generator)).sum() for x in results).backward()
    return results, {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


@each_architecture
def test_gradients_under_torch_compile(name):
    architecture = ARCHITECTURES[name]
    model, inputs = architecture.build().train(), calls(architecture)
    eager = copy.deepcopy(model)
    fast = compiled_for_all(model, inputs, fullgraph=name not in BREAKS_IN_TRAINING)
    for each in inputs:
        (results, gradients), (wanted, expected) = step(fast, model, each), step(eager, eager, each)
        assert_agree(results, wanted)
        assert gradients.keys() == expected.keys()
        # Some gradients, such as that of the keys' bias, are zero but for rounding.
        floor = 0.01 * max(each.abs().max().item() for each in expected.values())
        assert_agree(gradients.values(), expected.values(), floor)
    torch.testing.assert_close(dict(model.named_buffers()), dict(eager.named_buffers()))
