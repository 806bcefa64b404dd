"""Virtual devices decide where operators run, and where results are."""

import pickle

import numpy as np
import pytest

import tensel
from tensel import ir, relax
from tensel.driver.inspection import show
from tensel.error import ModelError, UnsupportedError
from tensel.script import from_source
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T

CPU, GPU = tensel.cpu(), tensel.cuda()
X = np.arange(12, dtype=np.float32).reshape(3, 4) / 8
WEIGHT = np.arange(16, dtype=np.float32).reshape(4, 4) / 16
either_target = pytest.mark.parametrize("home", ["host", "cuda"])


def device_of(tensor):
    return CPU if isinstance(tensor, np.ndarray) else tensor.device


def ran(simulator, operator):
    return any(operator in name for name in simulator.launches)


@I.ir_module
class Both:
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("cuda -arch=sm_80")]})

    @R.function
    def main(x: R.Tensor(("n", 4), "float32", "llvm")):
        with R.dataflow():
            a = R.tanh(R.matmul(x, R.const(WEIGHT)))
            b = R.exp(R.matmul(R.to_vdevice(a, "cuda"), R.const(WEIGHT)))
            c = R.sqrt(R.to_vdevice(b, "llvm"))
            R.output(b, c)
        return b, c


def check_both(model, x=X):
    b, c = model(x)
    assert (device_of(b), device_of(c)) == (GPU, CPU)
    wanted = np.exp(np.tanh(np.asarray(x) @ WEIGHT) @ WEIGHT)
    np.testing.assert_allclose(b.numpy(), wanted, rtol=1e-5)
    np.testing.assert_allclose(c, np.sqrt(wanted), rtol=1e-5)


@either_target
def test_results_are_where_their_struct_info_says(gpu, home):
    model = tensel.compile(Both, home)
    for x in X, X[:1], X[:0], tensel.nd.array(X, GPU):
        check_both(model, x)
    check_both(pickle.loads(pickle.dumps(model)))


@either_target
def test_each_operator_runs_on_the_device_of_its_tensors(simulator, home):
    check_both(tensel.compile(Both, home))
    assert [ran(simulator, name) for name in ("tanh", "exp", "sqrt")] == [False, True, False]


@pytest.mark.parametrize("stage", ["graph", "fused"])
def test_a_split_module_prints_as_a_script_that_compiles_again(gpu, stage):
    check_both(tensel.compile(from_source(show(Both, stage, "cuda")), "cuda"))


def test_saving_a_split_module_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"on a device other than the target.*pickled"):
        tensel.compile(Both).save(tmp_path / "both.tsl")


@I.ir_module
class Hinted:
    @R.function(private=True)
    def inner(x: R.Tensor(("n", 4), "float32")):
        return R.tanh(x)

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), y: R.Tensor(("n", 4), "float32")):
        before = Hinted.inner(x)
        after = R.exp(R.hint_on_device(before, tensel.cuda()))
        return after, R.sqrt(y)


def test_a_hint_places_what_comes_before_and_after_it_but_nothing_else(simulator):
    after, apart = tensel.compile(Hinted, "host")(X, X)
    assert [ran(simulator, name) for name in ("tanh", "exp", "sqrt")] == [True, True, False]
    np.testing.assert_allclose(after.numpy(), np.exp(np.tanh(X)), rtol=1e-5)
    assert device_of(apart) == CPU


def test_a_module_that_computes_on_its_target_alone_is_native(gpu, tmp_path):
    tensel.compile(Hinted, "cuda").save(tmp_path / "hinted.tsl")
    model = tensel.load(tmp_path / "hinted.tsl")
    assert list(map(device_of, model(X, X))) == [GPU, CPU]
    assert list(map(device_of, model(X, tensel.nd.array(X, GPU)))) == [GPU, GPU]

    @R.function
    def round_trip(x: R.Tensor((3, 4), "float32", "llvm")):
        return R.to_vdevice(R.negative(R.to_vdevice(x, "cuda")), "llvm")

    tensel.compile(round_trip, "cuda").save(tmp_path / "trip.tsl")
    result = tensel.load(tmp_path / "trip.tsl")(tensel.nd.array(X, GPU))
    assert device_of(result) == CPU
    np.testing.assert_array_equal(result, -X)


@I.ir_module
class Looping:
    @T.prim_func(private=True)
    def add(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
        for i in T.thread_binding(4, "threadIdx.x"):
            b[i] = a[i] + T.float32(1)

    @R.function
    def main(
        count: R.Tensor((), "int64", "llvm"), pair: R.Tuple(R.Tensor((4,), "float32", "cuda"))
    ) -> R.Tensor((4,), "float32", "cuda"):
        if R.greater(count, R.const(0, "int64")):
            more = R.call_tir(Looping.add, (pair[0],), R.Tensor((4,), "float32", "cuda"))
            result = Looping.main(R.add(count, R.const(-1, "int64")), (more,))
        else:
            result = pair[0]
        return result


@either_target
def test_a_loop_counts_on_the_cpu_and_runs_a_users_kernel_on_the_gpu(gpu, home):
    model, start = tensel.compile(Looping, home), tensel.nd.array(X[0], GPU)
    np.testing.assert_array_equal(model(3, (X[0],)).numpy(), X[0] + 3)
    model(0, (start,)).copyfrom(X[1])
    np.testing.assert_array_equal(start.numpy(), X[0])
    assert "threadIdx.x" in show(Looping, "loops", home)


@either_target
def test_tuples_closures_and_unknown_sizes_cross_between_devices(gpu, home):
    @R.function
    def main(x: R.Tensor((3, 4), "float32", "cuda"), y: R.Tensor((3, 4), "float32", "llvm")):
        @R.function
        def scaled(z: R.Tensor((3, 2), "float32", "cuda")):
            return R.add(z, z)

        left, right = R.split(x, 2, axis=1)
        first, second = R.split(y, 2, axis=1)
        distinct = R.unique(R.add(scaled(left), R.to_vdevice(second, "cuda")))
        m = T.int64()
        sized = R.match_cast(R.to_vdevice(distinct, "llvm"), R.Tensor((m,), "float32", "llvm"))
        return (right, first), R.reshape(sized, (m, 1))

    (right, first), column = tensel.compile(main, home)(X, X)
    assert list(map(device_of, (right, first, column))) == [GPU, CPU, CPU]
    np.testing.assert_array_equal(np.hstack([first, right.numpy()]), X)
    np.testing.assert_array_equal(column, np.unique(2 * X[:, :2] + X[:, 2:])[:, None])


def test_parameters_that_are_bound_become_weights_on_their_device(gpu):
    @R.function
    def main(x: R.Tensor((3, 4), "float32"), w: R.Tensor((4, 4), "float32")):
        return R.matmul(R.to_vdevice(x, "cuda"), R.to_vdevice(w, "cuda"))

    built = relax.build(ir.IRModule({"main": main}), "llvm", {"w": WEIGHT})
    result = relax.VirtualMachine(built, [CPU, GPU])["main"](tensel.nd.array(X, CPU))
    assert result.device == GPU
    np.testing.assert_allclose(result.numpy(), X @ WEIGHT, rtol=1e-6)


def test_an_annotation_alone_places_a_function(simulator):
    @R.function
    def main(x: R.Tensor((3, 4), "float32", "cuda")):
        return R.negative(x)

    np.testing.assert_array_equal(tensel.compile(main)(X).numpy(), -X)
    assert len(simulator.launches) == 1


def test_operators_in_casts_and_results_with_an_annotation_are_placed(simulator):
    @R.function
    def main(x: R.Tensor((3, 4), "float32")) -> R.Tensor(ndim=2, vdevice="cuda"):
        m = T.int64()
        y = R.match_cast(R.tanh(x), R.Tensor((m, 4), "float32"))
        return R.add(y, R.to_vdevice(R.const(X), "cuda"))

    np.testing.assert_allclose(tensel.compile(main)(X).numpy(), np.tanh(X) + X, rtol=1e-5)
    assert ran(simulator, "tanh")


def test_hints_that_contradict_each_other_are_refused():
    @R.function
    def main(x: R.Tensor((4,), "float32", "llvm")):
        y = R.hint_on_device(R.exp(x), "cuda")
        return R.exp(y)

    with pytest.raises(ModelError, match=r"'y' needs one tensor on both.*to_vdevice"):
        tensel.compile(main)


def test_a_second_gpu_is_refused_and_other_targets_are_the_host():
    def moved_to(device):
        @R.function
        def main(x: R.Tensor((3, 4), "float32")):
            return R.negative(R.to_vdevice(x, device))

        return tensel.compile(main)

    np.testing.assert_array_equal(moved_to("metal")(X), -X)
    with pytest.raises(UnsupportedError, match="on GPU 1"):
        moved_to("cuda:1")
