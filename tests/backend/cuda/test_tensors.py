"""Tensors on the GPU: making them, and passing them in and out by DLPack."""

import gc
import os
import pickle
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from programs import graph, m, n, tensor

import tensel
from tensel import relax, relay
from tensel.error import AllocationError, ArgumentError, UnsupportedError
from tensel.relax import op
from tensel.runtime.cuda.device import current_gpu
from tensel.runtime.platform import cuda
from tensel.runtime.values import dlpack
from tensel.script import tir as T

GPU = tensel.cuda()
X = np.arange(24, dtype=np.float32).reshape(4, 6)
on_hardware = pytest.mark.skipif(not os.environ.get("TENSEL_TEST_GPU"), reason="needs a GPU")


def on_gpu(array):
    return tensel.runtime.tensor(array, GPU)


class Foreign:
    """Another library's tensor: `view(array)`, in a copy of `array` on the GPU."""

    def __init__(self, array, view=lambda whole: whole, *, number=0, is_read_only=False):
        self.whole, self.number, self.streams = on_gpu(array), number, []
        part = view(array)
        self.address = self.whole._address + part.ctypes.data - array.ctypes.data
        self.dtype = array.dtype
        self.interface = {"version": 3, "shape": part.shape, "strides": part.strides}
        self.interface |= {"typestr": f"<u{part.itemsize}", "data": (self.address, is_read_only)}

    def __dlpack_device__(self):
        return dlpack.CUDA, self.number

    def __dlpack__(self, *, stream, max_version=None):
        self.streams.append(stream)
        holder = SimpleNamespace(__array_interface__=self.interface, owner=self)
        capsule = np.asarray(holder).__dlpack__(max_version=max_version)
        dlpack.relabel(capsule, self.dtype, (dlpack.CUDA, self.number))
        return capsule


class Unversioned(Foreign):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream=stream)


@pytest.fixture(scope="module")
def double():
    return tensel.compile(graph(lambda x: op.add(x, x), x=tensor(n, m)), "cuda:sm_80")


@T.prim_func
def accumulate(a: T.Buffer((6,), "float32"), b: T.Buffer((6,), "float32")):
    for i in range(6):
        b[i] = b[i] + a[5 - i]


def test_results_are_where_the_arguments_are(gpu, double):
    assert type(double(X)) is np.ndarray
    for x in on_gpu(X), Foreign(X), Unversioned(X):
        result = double(x)
        assert result.device == GPU
        np.testing.assert_array_equal(result.numpy(), 2 * X)


def test_dlpack_copies_nothing_and_names_the_stream(simulator, double):
    double(x := Foreign(X))
    before = simulator.calls.copy()
    result = double(x)
    made = simulator.calls - before
    assert not made["cuMemcpyHtoDAsync_v2"] + made["cuMemcpyDtoDAsync_v2"]
    assert made["cuMemcpyDtoHAsync_v2"] == 1  # The error record.
    assert x.streams == [current_gpu().stream] * 2
    for version in None, (1, 0):
        found = dlpack.describe(result.__dlpack__(max_version=version))
        assert found == (result._address, (4, 6), (6, 1), "float32", False)


def test_a_capsule_keeps_its_memory_and_a_call_lets_go_of_its_arguments(gpu, double):
    x = Foreign(X)
    capsule, argument = double(x).__dlpack__(), weakref.ref(x)
    del x
    assert argument() is None
    others = [double(on_gpu(-X)) for _ in range(4)]
    assert dlpack.describe(capsule)[0] not in [each._address for each in others]


@pytest.mark.parametrize(("stream", "wait"), [(1, "cuStreamWaitEvent"), (64, "cuCtxSynchronize")])
def test_memory_that_a_consumer_had_waits_for_its_stream(simulator, double, stream, wait):
    result = double(on_gpu(X))
    result.__dlpack__(stream=stream)
    for count, use in enumerate([lambda y: y.numpy(), double], 1):
        use(result)
        assert simulator.calls[wait] == count
    del result
    double(X)
    assert simulator.calls[wait] == 3


VIEWS = {
    "transposed": lambda x: x.T,
    "gaps": lambda x: x[1::2, 1:5],
    "reversed": lambda x: x[::-1, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[1], (3, 6)),
    "misaligned": lambda x: x.reshape(-1)[1:17].reshape(2, 8),
    "empty": lambda x: x[:0, ::2],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_layout_is_read(gpu, double, view):
    np.testing.assert_array_equal(double(view(X)), 2 * view(X))
    np.testing.assert_array_equal(double(Foreign(X, view)).numpy(), 2 * view(X))
    np.testing.assert_array_equal(on_gpu(Foreign(X, view)).numpy(), view(X))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float64, np.int8, np.bool_])
def test_other_dtypes_pass_in_and_out(gpu, dtype):
    x, name = (X % 3).astype(dtype), np.dtype(dtype).name
    module = graph(lambda x: op.permute_dims(x), x=tensor(n, m, dtype=name))
    result = tensel.compile(module, "cuda")(Foreign(x))
    assert dlpack.describe(result.__dlpack__())[3] == name
    np.testing.assert_array_equal(result.numpy(), x.T)


def test_no_result_shares_memory_with_an_input_a_weight_or_another(gpu):
    def body(x):
        y = op.negative(x)
        return relax.Tuple([x, op.reshape(x, (6, 4)), relax.const(X + 1), y, y])

    model, x = tensel.compile(graph(body, x=tensor(4, 6)), "cuda"), on_gpu(X)
    for _ in range(2):
        for result, wanted in zip(model(x), [X, X, X + 1, -X, -X], strict=True):
            np.testing.assert_array_equal(result.numpy().reshape(4, 6), wanted)
            result.copyfrom(np.zeros(result.shape))
    np.testing.assert_array_equal(x.numpy(), X)


def test_a_loop_function_writes_its_arguments(gpu):
    model, wanted = tensel.compile(accumulate, "cuda"), X[1] + X[0, ::-1]
    for b in X[1].copy(), np.repeat(X[1], 2)[::2], on_gpu(X[1]):
        model(X[0], b)
        np.testing.assert_array_equal(np.asarray(b), wanted)
    model(on_gpu(X[0]), misaligned := Foreign(X, lambda x: x[1]))
    np.testing.assert_array_equal(misaligned.whole.numpy(), [X[0], wanted, X[2], X[3]])
    model(both := on_gpu(X[1]), both)
    np.testing.assert_array_equal(both.numpy(), X[1] + X[1, ::-1])
    for b in Foreign(X[1], is_read_only=True), Foreign(X, lambda x: x[0, ::-1]), X[1].tolist():
        with pytest.raises(ArgumentError, match="the function writes to 'b'"):
            model(X[0], b)


def test_unsuitable_tensors_are_refused(gpu, double):
    for x, message in [
        (on_gpu(X[0]), "must have rank 2"),
        (Foreign(X.astype(np.int32)), "must have dtype float32, not int32"),
        (Foreign(X, number=1), "it is on GPU 1"),
    ]:
        with pytest.raises(ArgumentError, match=f"input 'x'.*{message}"):
            double(x)
    on_cpu = tensel.compile(graph(lambda x: op.add(x, x), x=tensor(n, m)))
    for x in on_gpu(X), Foreign(X), [on_gpu(X[0])]:
        with pytest.raises(ArgumentError, match=r"input 'x'.*it is on a GPU"):
            on_cpu(x)


def test_tensors_have_tvms_methods(gpu):
    assert (GPU.exist, tensel.cpu().exist, tensel.cuda(1).exist) == (True, True, False)
    x = tensel.nd.empty((4, 6), "float32", GPU)
    assert (x.device, x.shape, x.dtype) == (GPU, (4, 6), "float32")
    for source in X.astype(">f8"), on_gpu(X), Foreign(X.T.copy(), lambda x: x.T), X.tolist():
        np.testing.assert_array_equal(x.copyfrom(0 * X).copyfrom(source).numpy(), X)
    back = tensel.nd.array(x, tensel.cpu())
    assert isinstance(back, tensel.nd.NDArray)
    assert back.device == tensel.cpu()
    for copy in back, pickle.loads(pickle.dumps(x)).numpy(), np.from_dlpack(x, device="cpu"):
        np.testing.assert_array_equal(copy, X)
    assert on_gpu(np.float32(3)).numpy().shape == ()
    with pytest.raises(ArgumentError, match="cannot copy shape"):
        x.copyfrom(X.T)
    with pytest.raises(ArgumentError, match="real or boolean dtype"):
        on_gpu(["text"])
    with pytest.raises(AllocationError, match="cannot allocate"):
        tensel.nd.empty((1 << 40, 1 << 30), "int8", GPU)
    with pytest.raises(UnsupportedError, match="CUDA_VISIBLE_DEVICES"):
        tensel.nd.array(X, tensel.cuda(1))


def test_tvms_executors_take_the_device(gpu, double):
    result = relax.VirtualMachine(double, GPU)["main"](tensel.nd.array(X, GPU))
    assert result.device == GPU
    x, w = relay.var("x", shape=(4, 6)), relay.var("w", shape=(4, 6))
    executor = relay.create_executor("vm", device=GPU, target="cuda", params={"w": result})
    run = executor.evaluate(relay.Function([x, w], x + w))
    for argument in X, on_gpu(X):
        np.testing.assert_array_equal(run(argument).numpy(), 3 * X)
    with pytest.raises(ArgumentError, match="pass target='cuda'"):
        relay.create_executor("vm", device=GPU)


def test_without_a_driver_the_error_says_so(monkeypatch, double):
    def load(name):
        raise OSError(name)

    monkeypatch.setattr(cuda, "DRIVERS", [])
    monkeypatch.setattr(cuda, "ctypes", SimpleNamespace(CDLL=load))
    assert not GPU.exist
    for action in lambda: on_gpu(X), lambda: double(X), lambda: relax.VirtualMachine(double, GPU):
        with pytest.raises(UnsupportedError, match="no NVIDIA driver"):
            action()


@on_hardware
@pytest.mark.parametrize("is_side_stream", [False, True])
def test_pytorchs_tensors_are_ordered_on_its_stream(double, is_side_stream):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream() if is_side_stream else None):
        x = torch.zeros(512, 512, device="cuda")
        torch.cuda._sleep(10**8)  # Without the ordering, the model would read the zeros.
        result = double(x.add_(1))
        y = torch.from_dlpack(result)
        assert y.data_ptr() == result._address
        torch.cuda._sleep(10**8)
        total = y.sum()
        del y, result
        gc.collect()
        double(np.zeros((512, 512), np.float32))  # It would overwrite what the sum has yet to read.
        assert total.item() == 2 * 512 * 512
        for view in x.normal_().T, x[1:, 1:], x.view(-1)[1:17].view(2, 8), x[:0]:
            assert torch.equal(torch.from_dlpack(double(view)), 2 * view)
