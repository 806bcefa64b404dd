"""Layers and operators against PyTorch, with a symbolic first size."""

import math

import numpy as np
import pytest
import torch
from programs import assert_close
from torch.nn import functional as F

from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.frontend import nn
from tensel.relax.frontend.nn import op, spec


class Function(nn.Module):
    def __init__(self, function):
        self.forward = function


def check(module, reference, *shapes, sizes=(1, 3)):
    """In a shape, "n" takes each of `sizes`."""
    examples = [spec.Tensor(shape, "float32") for shape in shapes]
    method = spec.MethodSpec(module.forward, [f"x{i}" for i in range(len(shapes))], examples)
    compiled = module.jit({"forward": method})["forward"]
    for n in sizes:
        inputs = [torch.randn([n if dim == "n" else dim for dim in shape]) for shape in shapes]
        found, wanted = compiled(*inputs), reference(*inputs)
        if isinstance(wanted, torch.Tensor):
            found, wanted = [found], [wanted]
        for a, b in zip(found, wanted, strict=True):
            assert_close(a.numpy(), b.detach().numpy())


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Linear", (5, 3), (2, 5)),
        ("Conv1D", (4, 6, 3, 2, 1, 1, 2), (4, 9)),
        ("Conv2D", (4, 6, (3, 2), 2, 1, 2, 2), (4, 7, 6)),
        ("Conv3D", (4, 2, 2, 1, 0, 1, 2, False), (4, 3, 3, 3)),
        ("ConvTranspose1D", (4, 2, 3, 2, 1, 1), (4, 5)),
        ("ConvTranspose2D", (2, 3, 3, 2, 1, 1), (2, 3, 4)),
        ("LayerNorm", ((2, 5),), (2, 5)),
        ("LayerNorm", (5, 1e-3, False), (2, 5)),
        ("GroupNorm", (2, 4), (4, 3, 2)),
        ("GroupNorm", (2, 4, 1e-5, False), (4, 3)),
    ],
)
def test_a_layer_loads_pytorchs_weights_and_gives_its_result(name, arguments, shape):
    layer, reference = getattr(nn, name), getattr(torch.nn, name.replace("D", "d"))
    layer, reference = layer(*arguments), reference(*arguments)
    for weight in reference.parameters():
        torch.nn.init.normal_(weight)
    layer.load_state_dict(dict(reference.named_parameters()))
    check(layer, reference, ("n", *shape))


def randomized(module):
    weights = {name: torch.randn(param.shape) for name, param in module.named_parameters()}
    module.load_state_dict(weights)
    return weights


def test_a_channels_last_convolution_keeps_pytorchs_weights():
    w = randomized(layer := nn.Conv2D(3, 4, 2, data_layout="NHWC"))
    check(
        layer,
        lambda x: F.conv2d(x.permute(0, 3, 1, 2), w["weight"], w["bias"]).permute(0, 2, 3, 1),
        ("n", 4, 5, 3),
    )


def test_embedding_and_rms_norm():
    w = randomized(model := nn.ModuleList([nn.Embedding(7, 4), nn.RMSNorm(4, -1)]))
    compiled = model.jit({"forward": {"x": spec.Tensor(["batch", "length"], "int64")}})
    ids = torch.randint(7, (2, 3))
    wanted = F.rms_norm(w["0.weight"][ids], [4], w["1.weight"], 1e-5) + w["1.bias"]
    assert_close(compiled["forward"](ids).numpy(), wanted.numpy())


@pytest.mark.parametrize("scale_qk", [True, False])
def test_cross_attention(scale_qk):
    w = randomized(layer := nn.Attention(4, 3, heads=2, dim_head=3, scale_qk=scale_qk))

    def reference(x, context):
        sources = {"q": x, "k": context, "v": context}
        projected = (F.linear(each, w[f"to_{key}.weight"]) for key, each in sources.items())
        heads = (each.unflatten(2, (2, 3)).transpose(1, 2) for each in projected)
        mixed = F.scaled_dot_product_attention(*heads, scale=None if scale_qk else 1.0)
        return F.linear(mixed.transpose(1, 2).flatten(2), w["to_out.0.weight"], w["to_out.0.bias"])

    check(layer, reference, (2, "n", 4), (2, 5, 3))


def test_attention_is_causal_or_masked():
    def both(q, k):
        positions = op.arange(q.shape[1])
        mask = op.unsqueeze(positions, 1) >= positions
        attend = op.scaled_dot_product_attention
        return attend(q, k, k, is_causal=True), attend(q, k, k, mask)

    def reference(q, k):
        q, k = q.transpose(1, 2), k.transpose(1, 2)
        mixed = F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)
        return [mixed.transpose(1, 2)] * 2

    check(Function(both), reference, (1, "n", 4, 3), (1, "n", 2, 3))


def test_an_odd_timestep_embedding_ends_with_zero():
    def reference(steps):
        angles = steps[:, None] * torch.exp(-math.log(10000) * torch.arange(3) / 2)
        return F.pad(torch.cat([angles.cos(), angles.sin()], 1), (0, 1))

    check(nn.Timesteps(7, flip_sin_to_cos=True), reference, ("n",))


CASES = [
    (lambda x: np.float32(2) * (1 - x) / (3 / x), lambda x: 2 * (1 - x) / (3 / x)),
    (lambda x: -x.maximum(0.5) / x.shape[0], lambda x: -x.clamp(min=0.5) / len(x)),
    (lambda x: op.where(x > 0, x, 2), lambda x: torch.where(x > 0, x, 2)),
    (lambda x: op.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    (lambda x: op.softplus(op.relu6(x * 9), 2), lambda x: F.softplus(F.relu6(x * 9), 2)),
    (lambda x: op.concat(op.chunk(x, 2, 3)[::-1], 3), lambda x: x.roll(2, 3)),
    (lambda x: op.topk(op.softmax(x), 2)[0], lambda x: x.softmax(-1).topk(2)[0]),
    (lambda x: op.triu(op.cumsum(x, 2), 1), lambda x: x.cumsum(2).triu(1)),
    (lambda x: op.pad(x, [0] * 6 + [1, 2], value=3), lambda x: F.pad(x, (1, 2), value=3)),
    (lambda x: op.sum(x, [1, 2]) + op.full([4], 2), lambda x: x.sum((1, 2)) + 2),
    (
        lambda x: op.interpolate(x.permute_dims(1, 2, 0, 3), scale_factor=2, mode="bilinear"),
        lambda x: F.interpolate(x.permute(1, 2, 0, 3), scale_factor=2, mode="bilinear"),
    ),
    (lambda x: op.relax_op(R.nn.max_pool2d, x, 2, strides=2), lambda x: F.max_pool2d(x, 2)),
]


def test_operators():
    module = Function(lambda x: [ours(x) for ours, _ in CASES])
    check(module, lambda x: [theirs(x) for _, theirs in CASES], ("n", 2, 3, 4))


def test_a_fraction_is_not_truncated_to_fit_an_integer_tensor():
    with pytest.raises(ModelError, match=r"0\.5 is not an integer"):
        Function(lambda x: x * 0.5).export_tvm({"forward": {"x": spec.Tensor([2], "int32")}})


def sample(function, **arrays):
    specs = {name: spec.Tensor(["n" + name, x.shape[1]], x.dtype) for name, x in arrays.items()}
    method = spec.MethodSpec(function, list(specs), list(specs.values()))
    return nn.Module().jit({"run": method}, out_format="numpy")["run"](*arrays.values())


def column(values, dtype="float32"):
    return np.array(values, dtype)[:, None]


def test_sampling_never_draws_a_token_of_probability_zero():
    tokens = sample(
        op.multinomial_from_uniform,
        prob=np.float32([[0, 0.25, 0, 0.75, 0], [0.5, 0.5, 0, 0, 0]]),
        uniform=column([0, 0.2, 0.25, 1, 0.4, 0.6]),
        rows=column([0, 0, 0, 0, 1, 1], "int32"),
    )
    assert tokens.tolist() == [[1], [1], [3], [3], [0], [1]]


SORTED = np.float32([[0.5, 0.25, 0.125, 0.125]] * 4)
LIMITS = {"top_p": column([0.7, 1, 0, 0.8]), "top_k": column([4, 1, 4, 4], "int64")}


def test_top_p_and_top_k_limit_the_draw():
    tokens = sample(
        op.sample_top_p_top_k_from_sorted_prob,
        prob=SORTED,
        index=np.int64([[7, 5, 3, 1]] * 4),
        **LIMITS,
        uniform=column([0.99] * 4),
    )
    assert tokens.tolist() == [[5], [7], [7], [3]]


def test_renormalising_keeps_ties_with_the_last_token():
    found = sample(op.renormalize_top_p_top_k_prob, prob=SORTED[:, ::-1], falling=SORTED, **LIMITS)
    wanted = [[0, 0, 1 / 3, 2 / 3], [0, 0, 0, 1], [0, 0, 0, 1], SORTED[0, ::-1]]
    assert_close(found, np.float32(wanted))
