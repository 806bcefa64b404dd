"""`torch.compile(model, backend="tensel")`."""

import gc
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensel.driver import build
from tensel.runtime.model import Model

pytestmark = pytest.mark.filterwarnings("error:Tensel leaves")


@pytest.fixture(autouse=True)
def models(monkeypatch):
    """Weak references to what has been compiled."""
    made, original = [], build.compile

    def noted(*args, **kwargs):
        made.append(weakref.ref(model := original(*args, **kwargs)))
        return model

    monkeypatch.setattr(build, "compile", noted)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def fast(function, **options):
    return torch.compile(function, backend="tensel", **options)


def net():
    module = nn.Sequential(nn.BatchNorm1d(40), nn.ReLU()).eval()
    nn.init.normal_(module[0].weight)
    return module


def test_pytorch_finds_the_backend_by_itself():
    program = """
import sys, transformers, torch
assert "tensel" not in sys.modules
assert torch.compile(lambda x: x * 2, backend="tensel")(torch.ones(2)).tolist() == [2, 2]
assert "tensel.driver.build" in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error:Tensel", "-c", program], check=True)


@pytest.mark.parametrize(("dynamic", "count"), [(True, 1), (None, 2), (False, 3)])
@pytest.mark.sampled
def test_compilations_for_three_sizes(models, dynamic, count):
    compiled = fast(module := net(), dynamic=dynamic)
    for rows in 2, 5, 17, 5:
        assert_close(compiled(x := torch.randn(rows, 40)), module(x))
    assert len(models) == count


def test_graph_breaks_pass_sizes_and_tensors_on(models):
    def function(x):
        y, size = x.sin(), x.shape[0] * 2
        torch._dynamo.graph_break()
        return y.repeat(2).reshape(size, 1) * (2 if y.sum() > 0 else 3)

    compiled = fast(function, dynamic=True)
    for x in torch.ones(3), -torch.ones(5):
        assert_close(compiled(x), function(x))
    assert len(models) >= 2


def test_python_numbers_are_arguments(models):
    def function(x, scale, count):
        return x * scale + count, count - 7

    compiled = fast(function, dynamic=True)
    for scale, count in (0.5, 3), (-2.25, 11), (1e-3, 4):
        assert_close(compiled(x := torch.randn(5), scale, count), function(x, scale, count))
    assert len(models) == 1


def test_tensors_made_from_lists_are_fresh_in_each_call():
    compiled = fast(lambda x: (torch.tensor([1.0, 2.0]), torch.cat([torch.tensor([]), x])))
    compiled(torch.ones(1))[0].add_(1)
    assert [each.tolist() for each in compiled(torch.ones(1))] == [[1, 2], [1]]


@pytest.mark.parametrize("dynamic", [False, True])
def test_dense_arguments_and_weights_pass_without_a_copy(monkeypatch, dynamic):
    seen, original = [], Model.__call__

    def noted(self, *args):
        seen.extend(args)
        return original(self, *args)

    monkeypatch.setattr(Model, "__call__", noted)
    module, x = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last), torch.randn(5, 6, 3).mT
    x = x.transpose(0, 1)
    assert_close(fast(module, dynamic=dynamic)(x), module(x))
    assert all(each.flags.c_contiguous for each in seen)
    assert {each.ctypes.data for each in seen} == {t.data_ptr() for t in (x, *module.parameters())}


@pytest.mark.parametrize("freezing", [False, True])
def test_arguments_weights_and_results_stay_resizable(freezing):
    module, x = nn.Linear(3, 2), torch.randn(4, 3)
    y = fast(module, options={"freezing": freezing})(x)
    assert all(each.untyped_storage().resizable() for each in (x, y, *module.parameters()))
    assert_close(y.resize_(5000, 2)[:4], module(x))


def test_results_have_the_strides_and_aliases_of_eager():
    def function(x, image):
        y = x * 2
        views = y, y.t(), y[1:, ::2], x[1], x.t(), (x + 1)[:, 1:], (x - 1)[0].expand(2, -1)
        return *views, x.t() + 1, image.relu(), x.exp(), x.exp()

    args = torch.randn(3, 4), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    found, wanted = fast(function)(*args), function(*args)
    assert_close(found, wanted)

    assert [each.stride() for each in found] == [each.stride() for each in wanted]

    def sharing(tensors):
        places = [each.untyped_storage().data_ptr() for each in (*args, *tensors)]
        return list(map(places.index, places))

    assert sharing(found) == sharing(wanted)


def test_views_with_symbolic_sizes():
    def function(x):
        y = x.t() * 2
        return y[1:], y[:, 1], (x + 1)[1:].t(), x[1:, 1:], *y.split([1, y.shape[0] - 1])

    compiled = fast(function, dynamic=True)
    for x in torch.randn(3, 4), torch.randn(6, 5):
        assert_close(compiled(x), function(x))


@pytest.mark.parametrize("freezing", [False, True])
def test_inputs_and_buffers_are_written_to(models, freezing):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.full((3,), 2.0))
            self.count, self.total = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.zeros(3))

        def forward(self, x):
            self.count += 1
            self.total = self.total + x * self.weight
            x[1:].mul_(2)
            return self.total * self.count

    compiled = fast(module := Counter(), options={"freezing": freezing})
    eager, x, y = Counter(), torch.ones(3), torch.ones(3)
    for _ in range(6):
        assert_close((compiled(x), x, module.state_dict()), (eager(y), y, eager.state_dict()))
    assert len(models) <= 3  # PyTorch traces again when the buffer is another.


def test_arguments_that_overlap():
    def function(a, b):
        a.add_(1)
        return a[:2] + b[:2]

    x, y = torch.arange(6.0), torch.arange(6.0)
    assert_close((fast(function)(x[:4], x[1:]), x), (function(y[:4], y[1:]), y))


def test_arguments_that_overlap_in_a_larger_storage_in_inference_mode():
    def function(part, whole):
        doubled = part * 2
        whole.add_(1)
        return doubled

    with torch.inference_mode(), pytest.warns(UserWarning, match="not traced whole"):
        x, y = torch.arange(20.0), torch.arange(20.0)
        assert_close((fast(function)(x[:4:2], x[:4]), x), (function(y[:4:2], y[:4]), y))


def fused_step(module):
    module.weight.grad = torch.zeros_like(module.weight)
    module.weight.grad[1, 1:3] = 1
    torch.optim.Adam([module.weight], lr=1.0, fused=True).step()


def test_each_call_reads_the_weights_as_they_are(models):
    changes = (
        lambda m: m.weight[3].add_(5),
        lambda m: m.weight.data[1, 1].add_(5),
        lambda m: m.weight.data.view(-1)[77:79].zero_(),
        lambda m: setattr(m.weight, "data", torch.randn(64, 64)),
        lambda m: m.load_state_dict({"bias": torch.randn(64)}, strict=False),
        lambda m: setattr(m, "bias", nn.Parameter(torch.randn(64))),
        lambda m: m.weight.detach().numpy().__setitem__((2, 5), 9),
        fused_step,
    )
    compiled, x = fast(module := nn.Linear(64, 64)), torch.ones(1, 64)
    compiled(x)
    for change in changes:
        change(module)
        assert_close(compiled(x), module(x))
    assert len(models) == 1


def test_a_weight_may_change_its_layout_and_dtype():
    module = nn.Sequential(nn.Linear(4, 4).requires_grad_(False))
    compiled, x = fast(lambda x: module(x.to(module[0].weight.dtype))), torch.randn(2, 4)
    for change in torch.clone, torch.clone, torch.t, torch.clone, torch.Tensor.double:
        for weight in module.parameters():
            weight.data = change(weight.data)
        assert_close(compiled(x), module(x.to(module[0].weight.dtype)))


def test_one_model_serves_all_instances_and_holds_none_of_their_weights(models):
    modules, x = [net(), net()], torch.randn(2, 40)
    assert_close([fast(each)(x) for each in modules], [each(x) for each in modules])
    storage = weakref.ref(modules[0][0].weight.untyped_storage())
    del modules[0]
    gc.collect()
    assert (storage(), len(models)) == (None, 1)


def frozen(module):
    return fast(module, options={"freezing": True})


def test_freezing_packs_each_instance_once_and_frees_it_with_its_module(models):
    modules, x = [net(), net()], torch.randn(2, 40)
    for _ in range(2):
        assert_close([frozen(each)(x) for each in modules], [each(x) for each in modules])
    assert [len(each().inputs) for each in models] == [1, 1]
    weight = weakref.ref(modules[0][0].weight)
    del modules[0]
    gc.collect()
    assert weight() is None
    assert [each() is None for each in models] == [True, False]


def test_inference_mode():
    with torch.inference_mode():
        compiled, x = fast(module := net()), torch.randn(2, 40)
        assert_close(compiled(x), module(x))
        module[0].weight.mul_(2)
        assert_close(compiled(x), module(x))


def test_autocast():
    module, x = nn.Linear(8, 4), torch.randn(1, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(fast(module)(x), module(x))


def test_the_seed_of_pytorch_decides_the_draws():
    compiled = fast(lambda x: x + torch.rand_like(x))

    def draws(seed):
        torch.manual_seed(seed)
        return [compiled(torch.zeros(8)).tolist() for _ in range(2)]

    first = draws(1)
    assert first == draws(1) != draws(2)
    assert first[0] != first[1]


def test_control_flow_and_sizes_from_data():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), x[x > 0] * 2

    compiled = fast(function, fullgraph=True)
    for x in torch.tensor([1.0, -0.5, 2]), -torch.ones(3):
        assert_close(compiled(x), (x.sin() if x.sum() > 0 else x.cos(), x[x > 0] * 2))


def left_to_pytorch(cause, call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [call() for _ in range(3)]
    (message,) = (str(each.message) for each in caught if "Tensel" in str(each.message))
    assert cause in message
    return results[-1]


def test_a_view_of_a_weight_needs_no_gradients(models):
    weight = nn.Parameter(torch.randn(2, 3))
    assert_close(fast(lambda x: (x @ weight, weight.t()))(torch.eye(2)), (weight, weight.t()))
    assert len(models) == 1


@pytest.mark.parametrize(
    ("cause", "function", "x"),
    [
        ("linalg_eigh", lambda x: torch.linalg.eigh(x + 1)[1], torch.eye(3)),
        ("meta", lambda x: x * 2, torch.ones(2, device="meta")),
    ],
)
def test_what_is_unsupported_runs_in_pytorch(cause, function, x):
    compiled = fast(function)
    assert_close(left_to_pytorch(cause, lambda: compiled(x)), function(x))


def test_a_bad_index_or_option_is_an_error():
    with pytest.raises(Exception, match="index"):
        fast(lambda x, at: x[at])(torch.ones(3), torch.tensor([3]))
    with pytest.raises(Exception, match="unknown option 'thread'"):
        fast(lambda x: x + 1, options={"thread": 1})(torch.ones(3))


@pytest.mark.filterwarnings("error:Tensel leaves")
def test_int8_without_freezing_says_that_it_quantises_nothing():
    module, x = net(), torch.randn(3, 40)
    with pytest.warns(UserWarning, match="only frozen weights"):
        assert_close(fast(module, options={"precision": "int8"})(x), module(x))


def test_arithmetic_on_a_python_float_is_compiled():
    def scaled(x, a):
        return x * (1 / a) + x * (a - 0.5) - x / (a * a)

    fast, x = torch.compile(scaled, backend="tensel", dynamic=True), torch.arange(5.0)
    for a in 2.5, 0.3:
        torch.testing.assert_close(fast(x, a), scaled(x, a))


def test_randint_draws_every_bit_of_any_range():
    ranges = (0, 2**62), (-(2**63), 2**63 - 1), (2**62, 2**62 + 4), (-(2**61), 2**62)
    drawn = fast(lambda: [torch.randint(*each, (4000,)) for each in ranges])()
    for numbers, (low, high) in zip(drawn, ranges, strict=True):
        steps = [each - low for each in numbers.tolist()]
        assert min(steps) >= 0
        assert max(steps) < high - low
        counts = [sum(2 * step >= high - low for step in steps)]
        bits = range(min((high - low).bit_length() - 1, 60))
        counts += (sum(step >> bit & 1 for step in steps) for bit in bits)
        assert all(1800 < count < 2200 for count in counts)
