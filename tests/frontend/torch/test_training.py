"""Gradients under `torch.compile`."""

import copy

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tensel.error import ArgumentError
from tensel.runtime.model import Model
from tensel.torch_backend import cuts

pytestmark = pytest.mark.filterwarnings("error:Tensel leaves")


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def fast(function, **options):
    return torch.compile(function, backend="tensel", **options)


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def results_and_gradients(function, args, sources):
    results = function(*args)
    results = [results] if torch.is_tensor(results) else list(results)
    generator = torch.Generator().manual_seed(1)
    loss = sum((x * torch.randn(x.shape, generator=generator)).sum() for x in results)
    flags = [each.requires_grad for each in results]
    return results, flags, torch.autograd.grad(loss, sources, allow_unused=True)


def agrees(function, *args, compiled=None, **tolerances):
    sources = [x for x in args if torch.is_tensor(x) and x.requires_grad]
    sources += function.parameters() if isinstance(function, nn.Module) else []
    found = results_and_gradients(fast(function) if compiled is None else compiled, args, sources)
    tolerances = tolerances or {"rtol": 1e-4, "atol": 2e-5}
    assert_close(found, results_and_gradients(function, args, sources), **tolerances)


LAYERS = {
    "linear": (lambda: nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Linear(9, 2)), (3, 4, 6)),
    "convolution": (lambda: nn.Conv2d(4, 6, 3, padding=1), (3, 4, 7, 5)),
    "strided": (lambda: nn.Conv2d(4, 6, 3, 2, 1, groups=2), (3, 4, 8, 7)),
    "depthwise": (lambda: nn.Conv1d(4, 4, 3, dilation=2, groups=4), (3, 4, 9)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), (3, 4, 5, 4)),
    "layer_norm": (lambda: nn.LayerNorm((4, 6), eps=0.1), (3, 4, 6)),
    "bare_layer_norm": (lambda: nn.LayerNorm(6, elementwise_affine=False), (3, 6)),
    "group_norm": (lambda: nn.GroupNorm(2, 4), (3, 4, 5, 2)),
    "rms_norm": (lambda: nn.RMSNorm(6), (3, 6)),
    "batch_norm": (lambda: nn.BatchNorm2d(4), (3, 4, 5, 2)),
    "frozen_batch_norm": (lambda: nn.BatchNorm2d(4).eval(), (3, 4, 5, 2)),
    "max_pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (3, 2, 8, 7)),
    "unbatched_max_pool": (lambda: nn.MaxPool3d(2), (3, 4, 4, 4)),
    "average_pool": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), (3, 2, 8, 7)),
    "divided_pool": (lambda: nn.AvgPool2d(2, divisor_override=3), (3, 2, 6, 7)),
    "adaptive_average": (lambda: nn.AdaptiveAvgPool2d((3, 2)), (3, 2, 8, 7)),
    "adaptive_max": (lambda: nn.AdaptiveMaxPool2d((3, 2)), (3, 2, 8, 7)),
    "weight_norm": (lambda: weight_norm(nn.Conv1d(4, 6, 3), dim=2), (3, 4, 9)),
    "row_weight_norm": (lambda: weight_norm(nn.Linear(4, 6)), (3, 4)),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), (3, 5, 8)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.sampled
def test_a_layer_has_the_gradients_of_eager(name, dynamic):
    make, shape = LAYERS[name]
    compiled = fast(module := make(), dynamic=dynamic)
    for each in module.parameters():
        nn.init.normal_(each, std=0.5)
    for batch in (shape[0], 7)[: 1 + dynamic]:
        agrees(module, *leaves((batch, *shape[1:])), compiled=compiled)


def test_attention_of_one_tensor_and_a_query_that_sees_no_key():
    mask = torch.rand(2, 1, 150, 150) > 0.3
    mask[0, 0, 3] = False

    def attend(x, y):
        return functional.scaled_dot_product_attention(y.detach() * 2, x, x.clone(), mask)

    agrees(attend, *leaves((2, 2, 150, 8), (2, 2, 150, 8)))


def test_causal_attention_with_grouped_heads():
    def attend(*heads):
        return functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)

    agrees(attend, *leaves((2, 4, 9, 8), (2, 2, 9, 8), (2, 2, 9, 8)))


def test_tied_embeddings_with_padding_and_an_ignored_class():
    ids, labels = torch.tensor([[0, 3, 3, 5], [1, 0, 2, 6]]), torch.tensor([3, -100, 1, 0] * 2)

    def loss(table):
        logits = functional.embedding(ids, table, padding_idx=0) @ table.T
        return functional.cross_entropy(logits.flatten(0, 1), labels, label_smoothing=0.1)

    agrees(loss, *leaves((7, 4)))


def test_views_and_detached_results():
    def function(x, w):
        y, z = x * w, x.exp()
        return y, y[1:].t(), y.detach(), z.detach()[0], x[0], w.expand(2, 3, 4), x.sin().t()

    agrees(function, *leaves((3, 4), (4,)))


@pytest.mark.filterwarnings("error:Tensel leaves")
def test_views_of_symbolic_size_keep_their_strides_and_offsets():
    def views(x):
        y, n = x.exp(), len(x)
        return x[n // 2 :, ::2], x[1].expand(n, -1), y[n - 2 :].t(), y[:, 1:n]

    compiled = fast(views, dynamic=True)
    for shape in (4, 6), (5, 9):
        agrees(views, *leaves(shape), compiled=compiled)


@pytest.mark.filterwarnings("error:Tensel leaves")
def test_a_symbolic_order_or_stride_is_traced_again_for_each_value():
    def function(x, w, order, stride):
        return torch.linalg.vector_norm(functional.conv1d(x, w, stride=stride), order)

    compiled = fast(function, dynamic=True)
    for order, stride in (2, 3), (3, 2):
        agrees(function, *leaves((2, 4, 9), (5, 4, 1)), order, stride, compiled=compiled)


@pytest.mark.filterwarnings("error:Tensel leaves")
def test_a_size_may_divide_by_a_symbol_that_no_shape_has():
    compiled = fast(functional.channel_shuffle, dynamic=True)
    agrees(functional.channel_shuffle, *leaves((2, 12, 5)), 3, compiled=compiled)


def test_a_function_of_the_user_that_returns_a_view():
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.view_as(x))
        backward = staticmethod(lambda _, adjoint: -3 * adjoint)

    agrees(lambda x: (Reversal.apply(x), Reversal.apply(x.sin())), *leaves((3, 4)))


def test_gradients_through_a_changed_argument():
    def function(total, weight):
        total.add_(weight * 2)

    total, (weight,) = torch.zeros(2), leaves(2)
    fast(function)(total, weight)
    total.sum().backward()
    assert weight.grad.tolist() == [2, 2]


def test_a_result_may_be_changed_before_the_backward_pass():
    (x,) = leaves(5)
    fast(lambda x: x.sin() * 2)(x).mul_(3).sum().backward()
    assert_close(x.grad, 6 * x.cos())


def test_an_argument_that_eager_does_not_save_may_change():
    def function(x, count, weight):
        with torch.no_grad():
            weight.clamp_(max=0.5)
        y = (x[1:] + 1).sin() * (count + 1) * weight
        count.add_(1)
        return y

    def gradients(function):
        torch.manual_seed(0)
        (leaf,), weight = leaves(4), nn.Parameter(torch.randn(3))
        y = function(x := leaf * 2, torch.ones(3), weight)
        x.zero_()
        return torch.autograd.grad(y.sum(), [leaf, weight])

    assert_close(gradients(fast(function)), gradients(function))


def test_gradients_accumulate_and_share_no_memory():
    a, b, c = leaves(4, 4, 4)
    compiled = fast(lambda a, b, c: ((a + b + c.view(2, 2).view(4)) * 2).sum())
    loss = compiled(a, b, c)
    loss.backward(retain_graph=True)
    loss.backward()
    compiled(a, b, c).backward()
    a.grad.zero_()
    assert [each.grad.tolist() for each in (a, b, c)] == [[0] * 4, [6] * 4, [6] * 4]


def test_batch_norm_keeps_its_statistics_and_freezing_waits_for_inference():
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 2))
    eager, x = copy.deepcopy(module), torch.randn(3, 2, 6, 6)
    for run in fast(module, options={"freezing": True}), eager:
        optimizer = torch.optim.SGD(run.parameters(), 0.1)
        for _ in range(3):
            run(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_close(module.state_dict(), eager.state_dict())


@pytest.mark.parametrize("wrap", ["plain", "checkpoint inside", "checkpoint outside"])
def test_dropout_has_the_same_mask_in_both_passes(wrap):
    def drop(x):
        return functional.dropout(x.sin(), 0.25).tanh()

    run = {
        "plain": fast(drop),
        "checkpoint inside": fast(lambda x: checkpoint(drop, x, use_reentrant=False)),
        "checkpoint outside": lambda x: checkpoint(fast(drop), x, use_reentrant=False),
    }[wrap]
    (x,) = leaves(4000)
    (y := run(x)).sum().backward()
    assert 900 < (y == 0).sum() < 1100
    wanted = (x.sin() * (y != 0) / 0.75).tanh()
    assert_close((y, x.grad), (wanted, *torch.autograd.grad(wanted.sum(), x)))
    assert not torch.equal(y, run(x))


@pytest.mark.parametrize("budget", [1.0, 0.3])
def test_each_random_draw_is_its_own_and_the_same_in_both_passes(budget):
    def noisy(x):
        draws = torch.randn_like, lambda x: torch.empty_like(x).uniform_(), torch.rand_like
        return [x * draw(x) for draw in draws * 2]

    x = torch.ones(50, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        found = fast(noisy)(x)
    assert len({each.sum().item() for each in found}) == 6
    assert_close(torch.autograd.grad(sum(each.sum() for each in found), x)[0], sum(found))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: functional.binary_cross_entropy(x * 2, x), "input must be from 0 to 1"),
        (lambda x: functional.binary_cross_entropy(x, x * 255), "target must be from 0 to 1"),
        (lambda x: x * torch.bernoulli(x * 2), "probabilities"),
        (lambda x: torch.normal(x, 0.6 - x), "deviations"),
    ],
)
def test_values_that_eager_refuses_are_refused(function, cause):
    compiled = fast(function)
    for valid in [0, 1e-3], []:
        compiled(torch.tensor(valid, requires_grad=True))
    with pytest.raises(ArgumentError, match=cause):
        compiled(torch.tensor([0, 0.7], requires_grad=True))


def saved_bytes(function, *args):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), lambda x: x):
        function(*args)
    return sum(sizes)


def test_a_checkpoint_saves_only_its_inputs():
    def block(x, w):
        return functional.layer_norm((x @ w).relu() @ w, [8]).softmax(-1) @ w

    def checkpointed(x, w):
        return checkpoint(block, x, w, use_reentrant=False)

    x, w = leaves((64, 8), (8, 8))
    agrees(checkpointed, x, w)
    assert saved_bytes(fast(checkpointed), x, w) == x.nbytes + w.nbytes
    assert saved_bytes(fast(block), x, w) > 2 * x.nbytes


def test_an_activation_after_a_norm_is_computed_again_and_not_saved():
    module = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1))
    x = torch.randn(2, 4, 16, 16)
    assert 2 * x.nbytes < saved_bytes(fast(module), x) < 2.1 * x.nbytes


def test_hooks_may_change_the_layout_of_saved_tensors():
    def reversed_axes(x):
        return torch.empty_permuted(x.shape, [*range(x.ndim)][::-1], dtype=x.dtype).copy_(
            x.detach()
        )

    module = nn.Sequential(nn.Conv2d(2, 4, 2), nn.Tanh(), nn.Conv2d(4, 3, 2))
    with torch.autograd.graph.saved_tensors_hooks(reversed_axes, lambda x: x):
        agrees(module, *leaves((2, 2, 5, 4)))


def test_hooks_on_modules_and_tensors():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    module[0].register_forward_hook(lambda _, __, y: y * 2)
    module[1].register_full_backward_hook(lambda _, given, __: (given[0] * 3,))
    module[2].weight.register_hook(lambda gradient: gradient + 1)
    agrees(module, *leaves((3, 4)))

    def hooked(x):
        y = x.sin()
        y.register_hook(lambda gradient: gradient * 5)
        return y.cos()

    agrees(hooked, *leaves(3))


def test_autocast_leaves_a_float32_region_exact_in_both_passes():
    def function(x, w, v):
        with torch.autocast("cpu", enabled=False):
            exact = x @ v
        return x.detach() @ w, exact

    def run(function):
        with torch.autocast("cpu", torch.bfloat16):
            results = function(*args)
        return results, torch.autograd.grad(sum(each.sum() for each in results), args)

    args = leaves((3, 8), (8, 4), (8, 4))
    found, wanted = run(fast(function)), run(function)
    assert_close(found[0], wanted[0])
    assert_close(found[1], wanted[1])


def test_a_second_derivative_is_refused_and_works_as_the_error_says():
    compiled, (x,) = fast(lambda x: x.tanh().sum()), leaves(3)
    with pytest.raises(RuntimeError, match="force_eager"):
        torch.autograd.grad(compiled(x), x, create_graph=True)
    with torch.compiler.set_stance("force_eager"):
        y = compiled(x)
    torch.autograd.grad(y, x, create_graph=True)[0].sum().backward()
    assert_close(x.grad, -2 * x.tanh() / x.cosh() ** 2)


OPTIMIZERS = {
    "AdamW": {"amsgrad": True},
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    "Adam": {},
    "RMSprop": {"centered": True},
    "Adagrad": {},
    "Adamax": {},
    "NAdam": {},
}


@pytest.mark.parametrize(("in_parts", "foreach"), [(True, None), (False, True), (True, True)])
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.sampled
def test_a_compiled_optimizer_step(name, in_parts, foreach, monkeypatch):
    if in_parts:
        monkeypatch.setattr(cuts, "_LEAST_BYTES_TO_FREE", 1)

    def train(wrap):
        torch.manual_seed(0)
        weights = leaves((3, 5), 7, ())
        optimizer = getattr(torch.optim, name)(weights, 0.05, foreach=foreach, **OPTIMIZERS[name])
        step = wrap(optimizer.step)
        for _ in range(3):
            for each in weights:
                each.grad = torch.randn_like(each)
            wrap(nn.utils.clip_grad_norm_)(weights, 1.0, foreach=True)
            step()
        return weights

    assert_close(train(fast), train(lambda function: function))


def test_a_large_backward_pass_lets_go_of_saved_tensors_on_its_way(monkeypatch):
    monkeypatch.setattr(cuts, "_LEAST_BYTES_TO_FREE", 0)
    module = nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(6)))
    compiled, (x,) = fast(module, dynamic=True), leaves((20, 16))
    agrees(module, x, compiled=compiled)
    saved, alive, original = [], [], Model.__call__

    def noted(self, *args):
        alive.append(sum(not each.expired() for each in saved))
        return original(self, *args)

    def pack(tensor):
        saved.append(StorageWeakRef(tensor.untyped_storage()))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        loss = compiled(x).sum()
    monkeypatch.setattr(Model, "__call__", noted)
    loss.backward()
    assert alive[-1] <= alive[0] - 3


def test_results_that_are_equal_share_no_memory():
    def function(x):
        return x.exp(), x.exp(), x.exp().view(-1) * 1, x * 1

    args = leaves((3, 4))
    assert len({each.data_ptr() for each in (*fast(function)(*args), *args)}) == 5


def test_an_update_in_parts_overwrites_no_argument_that_is_still_needed(monkeypatch):
    def update(a, b, c):
        first, turned = a.clone(), b.t().clone()
        a.copy_(b)
        b.mul_(c)
        c.copy_(first.add(turned))

    monkeypatch.setattr(cuts, "_LEAST_BYTES_TO_FREE", 1)
    found = [torch.randn(3, 3) for _ in range(3)]
    update(*(wanted := copy.deepcopy(found)))
    fast(update)(*found)
    assert_close(found, wanted)
