"""PyTorch's CUDA modules and tensors. Without hardware, `simulated_torch` provides the tensors."""

import copy
import os
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from simulated_torch import cuda_tensors
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import tensel
from benchmarks import suite
from benchmarks.gpu import Case, engines_for
from benchmarks.race import relative_error
from tensel.driver.inspection import show
from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend.torch.graph import Input, Output, import_graph, placeholders, results
from tensel.frontend.torch.schemas import decompositions
from tensel.runtime.cuda.code import CudaCode
from tensel.runtime.cuda.device import Gpu
from tensel.torch_backend import entry_point

pytestmark = pytest.mark.filterwarnings("error:Tensel leaves")

GPU, aten = "cuda:0", torch.ops.aten


@pytest.fixture(scope="module", autouse=True)
def tensors(gpu):
    with nullcontext() if os.environ.get("TENSEL_TEST_GPU") else cuda_tensors():
        yield
        torch.compiler.reset()


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The arguments of each call of code for the GPU."""
    seen, call = [], CudaCode.call

    def noted(self, name, args, key=0):
        seen.append(args)
        return call(self, name, args, key)

    monkeypatch.setattr(CudaCode, "call", noted)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield seen


def fast(function, dynamic=None, **options):
    return torch.compile(function, backend="tensel", dynamic=dynamic, options=options)


def normal(*shape):
    return torch.randn(shape).to(GPU)


def assert_same(found, wanted, **tolerances):
    """Devices, strides and values agree."""
    for a, b in zip(*(x if isinstance(x, tuple) else [x] for x in (found, wanted)), strict=True):
        assert (type(a), a.device, a.stride()) == (torch.Tensor, b.device, b.stride())
        assert_close(a.cpu(), b.cpu(), **tolerances)


def norm():
    module = nn.Sequential(nn.BatchNorm1d(8), nn.ReLU()).eval()
    nn.init.normal_(module[0].weight)
    return module.to(GPU)


def test_weights_and_inputs_are_passed_by_address(calls):
    compiled, x = fast(module := norm()), normal(3, 8)
    assert_same(compiled(x), module(x))
    module[0].weight.mul_(2)
    assert_same(result := compiled(x), module(x))
    given = [x, *module.parameters(), module[0].running_mean, module[0].running_var]
    assert {each._address for each in calls[0]} == {each.data_ptr() for each in given}
    assert all(a is b for a, b in zip(*calls, strict=True))
    assert result.data_ptr() not in {each._address for each in calls[0]}


def test_frozen_weights_are_copied_once(calls):
    compiled, x = fast(module := norm(), freezing=True), normal(3, 8)
    assert_same(compiled(x), wanted := module(x))
    module[0].weight.mul_(2)
    assert_same(compiled(x), wanted)
    assert [len(args) for args in calls] == [1, 1]


def test_cpu_tensors_run_on_the_gpu_if_the_target_says_so(calls):
    module, x = norm().cpu(), torch.randn(3, 8)
    assert_same(fast(module, target="cuda")(x), module(x))
    assert len(calls) == 1


def test_symbolic_sizes_and_any_strides():
    def function(a, b, c):
        return a * 2, (a + b + c).t()[1:]

    compiled = fast(function, dynamic=True)
    for rows in 3, 5:
        args = normal(4, rows).t(), normal(rows, 9)[:, 1::2], normal(4).expand(rows, 4)
        assert_same(compiled(*args), function(*args))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int64], ids=str)
@pytest.mark.sampled
def test_dtypes_scalars_empty_tensors_and_odd_offsets(dtype):
    def function(x, empty):
        return x * x, x[0].clone(), empty.clone()

    args = (normal(7) * 3).to(dtype)[1:], normal(0, 2).to(dtype)
    assert_same(fast(function)(*args), function(*args))


def test_a_result_that_repeats_its_elements():
    def function(x):
        return torch.empty_strided((3, 4), (0, 1), device=GPU), x + 1

    assert fast(function)(normal(2))[0].stride() == (0, 1)


def test_written_arguments_are_written_back_unless_they_overlap():
    def function(x, y):
        return x.add_(y * 2).sum()

    compiled, x, y = fast(function), normal(4, 3).t(), normal(3, 4)
    twin = x.clone()
    assert_same((compiled(x, y), x), (function(twin, y), twin))
    with pytest.warns(UserWarning, match="overlaps itself or another"):
        assert_same(compiled(x, x.t().view(3, 4)), function(twin, twin.t().view(3, 4)))


def test_a_graph_may_mix_devices():
    def function(x, scale, on_cpu):
        y = x * scale + torch.arange(4, device=GPU) + on_cpu.to(GPU)
        return y + torch.tensor([1.0, 2, 3, 4]).to(GPU), y.sum(0).cpu(), on_cpu + 1

    args = normal(3, 4), torch.tensor(2.0), torch.randn(4)
    assert_same(fast(function)(*args), function(*args))


def test_a_graph_that_is_given_no_cuda_tensor_may_return_one():
    def function(x):
        return x.to(GPU) + 1

    assert_same(fast(function)(x := torch.randn(3, 4).t()), function(x))


def test_a_channels_last_convolution():
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)).eval()
    x = torch.randn(1, 2, 5, 5).to(memory_format=torch.channels_last)
    wanted = module(x).to(GPU)
    assert_same(fast(module.to(GPU, memory_format=torch.channels_last))(x.to(GPU)), wanted)


def test_a_call_waits_for_pytorchs_stream_first(calls, monkeypatch):
    monkeypatch.setattr(Gpu, "wait_for", lambda _, stream: calls.append(stream))
    fast(lambda x: x + 1)(normal(2))
    assert calls[0] == 1  # The handle of the default stream.


def test_a_bad_index_is_an_error_and_the_gpu_stays_usable(monkeypatch):
    """PyTorch must not try the call too: its kernel would assert, which ends the CUDA context."""
    monkeypatch.delattr(entry_point._CallWithFallback, "_fall_back_once")
    compiled, table = fast(lambda table, at: table[at]), normal(4)
    at = torch.tensor([3, 0]).to(GPU)
    assert_same(compiled(table, at), table[at])
    with pytest.raises(ArgumentError):
        compiled(table, at + 9)
    assert_same(compiled(table, at), table[at])


def test_a_target_that_is_no_gpu_falls_back(calls):
    with pytest.warns(UserWarning, match="tensors on a GPU, and the target is host"):
        assert_same(fast(lambda x: x + 1, target="host")(x := normal(2)), x + 1)
    assert not calls


def test_a_call_during_a_capture_falls_back(calls, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.warns(UserWarning, match="capturing a CUDA graph"):
        assert_same(fast(lambda x: x + 1)(x := normal(2)), x + 1)
    assert not calls


def test_an_exported_cuda_module(calls):
    module, x = norm(), normal(3, 8)
    model = tensel.compile(torch.export.export(module, (x,)), "cuda")
    assert_close(torch.tensor(model(x.cpu())), module(x).cpu())
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (nn.functional.linear, [(64, 64), (64, 64), (64,)]),
        (nn.functional.conv2d, [(1, 32, 8, 8), (32, 32, 3, 3)]),
        (nn.functional.scaled_dot_product_attention, [(1, 2, 64, 32)] * 3),
    ],
    ids=["linear", "conv2d", "attention"],
)
def test_bfloat16_operators_use_tensor_cores(function, shapes):
    class Module(nn.Module):
        def forward(self, *args):
            return function(*args)

    examples = tuple(torch.ones(shape, dtype=torch.bfloat16) for shape in shapes)
    assert "mma.sync" in show(torch.export.export(Module(), examples), "asm", "cuda:sm_80")


def imported(function, *examples, device=GPU):
    """A function of ATen operators, traced as if its arguments were on a GPU."""
    with FakeTensorMode():
        fakes = [torch.empty(x.shape, dtype=x.dtype, device=device) for x in examples]
        graph = make_fx(function, decompositions())(*fakes)
    given = {node: Input(node.name) for node in placeholders(graph)}
    return import_graph(graph, given, [Output("y", results(graph)[0])], as_tuple=False)


def assert_computes(function, wanted, *args):
    """These operators exist only for GPUs. Their meaning is tested on the CPU, which is quicker."""
    assert_close(torch.tensor(tensel.compile(imported(function, *args))(*args)), wanted)


@pytest.mark.parametrize("kind", ["efficient", "cudnn"])
def test_attention_with_a_bias_and_a_causal_mask(kind):
    operator = getattr(aten, f"_scaled_dot_product_{kind}_attention")
    q, k, v, bias = (torch.randn(1, 2, *size) for size in ((3, 8), (5, 8), (5, 8), (3, 5)))
    mask = bias.masked_fill(~torch.ones(3, 5, dtype=bool).tril(), -np.inf)
    wanted = nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=0.5)
    assert_computes(lambda *x: operator(*x, False, 0.0, True, scale=0.5)[0], wanted, q, k, v, bias)


def test_flash_attention():
    def causal(*operands):
        return aten._scaled_dot_product_flash_attention(*operands, 0.0, True)[0]

    q, k, v = (torch.randn(1, heads, 3, 8) for heads in (4, 2, 2))
    wanted = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    assert_computes(causal, wanted, q, k, v)
    with pytest.raises(UnsupportedError, match="differ in number"):
        imported(causal, q[:, :, :2], k, v)


def test_cudnn_batch_norm():
    x, (weight, bias, mean, variance) = torch.randn(2, 3, 4, 4), torch.rand(4, 3)
    wanted = nn.functional.batch_norm(x, mean, variance, weight, bias)
    args = x, weight, bias, mean, variance
    assert_computes(lambda *x: aten.cudnn_batch_norm(*x, False, 0.1, 1e-5)[0], wanted, *args)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="PyTorch will not trace for another")
def test_a_second_gpu_is_refused():
    with pytest.raises(UnsupportedError, match="device cuda:1"):
        imported(lambda x: x + 1, torch.ones(2), device="cuda:1")


def test_random_draws_follow_the_seed():
    compiled, x = fast(lambda x: x + torch.rand_like(x)), normal(8)
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert_same(compiled(x), first)
    assert not torch.equal(first.cpu(), second.cpu())


def test_autocast(monkeypatch):
    if not torch.cuda.is_available():  # Or PyTorch would turn autocast off.
        monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    module, x = nn.Linear(8, 4).to(GPU), normal(3, 8)
    with torch.autocast("cuda"):
        assert_same(found := fast(module)(x), module(x), atol=2e-3, rtol=2e-3)
    assert found.dtype == torch.float16


@pytest.mark.hardware
def test_work_on_a_busy_side_stream_is_waited_for():
    compiled, x = fast(lambda x: x + 1), torch.zeros(4, device=GPU)
    compiled(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert compiled(x.fill_(2)).tolist() == [3] * 4


@pytest.mark.hardware
def test_a_graph_that_chooses_a_stream_falls_back():
    def function(x):
        with torch.cuda.stream(stream):
            return x + 1

    stream, x = torch.cuda.Stream(), normal(4)
    torch.cuda.synchronize()
    with pytest.warns(UserWarning, match="stream of its own"):
        found = fast(function)(x)
    torch.cuda.synchronize()
    assert_same(found, x + 1)


@pytest.mark.hardware
def test_a_call_can_be_captured_in_a_cuda_graph():
    compiled, x, graph = fast(lambda x: x + 1), normal(4), torch.cuda.CUDAGraph()
    compiled(x)
    with pytest.warns(UserWarning, match="capturing"), torch.cuda.graph(graph):
        found = compiled(x)
    x.fill_(2)
    graph.replay()
    assert found.tolist() == [3] * 4


@pytest.mark.hardware
def test_a_result_can_be_resized():
    assert fast(lambda x: x + 1)(normal(4)).resize_(4000).numel() == 4000


@pytest.mark.hardware
@pytest.mark.parametrize("kind", ["FLASH", "EFFICIENT", "CUDNN"])
def test_each_of_pytorchs_attention_kernels(kind):
    def function(*operands):
        heads_first = (each.transpose(1, 2) for each in operands)
        return nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True)

    args = [normal(2, 50, 4, 64).half() for _ in range(3)]
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, f"{kind}_ATTENTION")):
        assert_same(fast(function)(*args), function(*args), atol=4e-3, rtol=4e-3)


@pytest.mark.hardware
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("freezing", [False, True])
def test_a_network_that_pytorch_would_give_to_cudnn(layout, freezing, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    layers = nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    module = nn.Sequential(*layers).eval().to(GPU, memory_format=layout)
    x = normal(2, 8, 14, 14).to(memory_format=layout)
    assert_same(fast(module, freezing=freezing)(x), module(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("route", ["export", "backend"])
@pytest.mark.sampled
def test_the_engines_of_the_benchmark(route, calls, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    case = Case(None, lambda: suite.normal(("a", "b"), (8, 8)))
    loaded = [each.load(each.prepare(str(tmp_path)), 1) for each in engines_for(case, [route])]
    assert len(calls) == 1
    wanted, *others = (each({}) for each in loaded)
    assert all(0 < relative_error(each, wanted) < 2e-2 for each in others)
    assert len(loaded[-1].times({}, 0, at_least=2)) == 2 and len(calls) == 4


def test_an_exported_program_takes_cuda_tensors_and_writes_to_them():
    class Module(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = norm()

        def forward(self, x, total):
            return self.norm(x) + total.add_(x)

    module, x, total = Module(), normal(3, 8), normal(3, 8)
    model = tensel.compile(torch.export.export(module, (x, total.clone())), "cuda")
    twin = total.clone()
    assert_same((torch.from_dlpack(model(x, total)), total), (module(x, twin), twin))


@pytest.mark.skipif(not os.environ.get("TENSEL_TEST_GPU"), reason="autograd needs real streams")
def test_a_training_step(calls):
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)
    eager = nn.Sequential(*layers, nn.LayerNorm(4), nn.Linear(4, 3))
    module, x = copy.deepcopy(eager).to(GPU), torch.randn(3, 2, 6, 6)
    with torch.enable_grad():
        fast(lambda x: module(x).square().sum())(x.to(GPU)).backward()
        eager(x).square().sum().backward()
    assert len(calls) == 2
    found = [*(each.grad for each in module.parameters()), *module.buffers()]
    wanted = [*(each.grad for each in eager.parameters()), *eager.buffers()]
    assert all(each.is_cuda for each in found)
    assert_close([each.cpu() for each in found], wanted, rtol=1e-4, atol=1e-4)


def test_gradients_of_attention_for_tensors_on_the_host(calls):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), torch.randn(2, 5, 8)
    with torch.enable_grad():
        runs = fast(layer, target="cuda"), layer
        found = [torch.autograd.grad((run(x) * x).sum(), [*layer.parameters()]) for run in runs]
    assert len(calls) == 2
    assert_close(*found, rtol=1e-4, atol=1e-4)
