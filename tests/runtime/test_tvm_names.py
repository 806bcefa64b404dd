"""What programs for TVM use to build, store, call and time a module."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import tensel
from tensel import relax
from tensel.contrib import utils
from tensel.error import ArgumentError, ModelError
from tensel.relax.testing.vm import check_saved_func
from tensel.runtime import load_module, tensor
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T
from tensel.target import Target

Matrix = R.Tensor((2, 2), "float32")
X = np.float32([[1, 2], [3, 4]])


@I.ir_module
class Native:
    @T.prim_func(private=True)
    def twice(a: T.Buffer((2, 2), "float32"), b: T.Buffer((2, 2), "float32")):
        for i, j in T.grid(2, 2):
            b[i, j] = a[i, j] * T.float32(2)

    @R.function
    def main(x: Matrix):
        square = R.builtin.stop_lift_params(R.matmul(x, x))
        return R.call_tir_with_grad(Native.twice, (square,), Matrix, "gradient", {"k": 1})

    @R.function
    def pair(x: Matrix):
        return x, R.shape_of(x)


@R.function
def calls_python(x: Matrix):
    y = R.call_pure_packed("vm.builtin.reshape", x, R.shape([4]), sinfo_args=R.Tensor)
    return R.call_py_func("negate", (y,), R.Tensor((4,), "float32"))


@pytest.fixture(scope="module")
def built():
    return relax.build(Native, Target("llvm", host="llvm"))


@pytest.mark.parametrize(
    ("spelling", "name", "kind"),
    [
        ("llvm -num-cores 4", "host", "llvm"),
        ("llvm -mcpu=skylake -num-cores=4", "x86-64-v3", "llvm"),
        ({"kind": "llvm", "mcpu": "cascadelake"}, "x86-64-v4", "llvm"),
        ("cuda -arch=sm_80", "cuda:sm_80", "cuda"),
    ],
)
def test_targets_and_their_devices(spelling, name, kind):
    target = Target(spelling, host="llvm")
    assert (target, target.kind.name, target.host) == (Target(name), kind, Target())
    device = tensel.cuda if kind == "cuda" else tensel.cpu
    assert tensel.device(target) == device() == tensel.device(device().dlpack_device_type())
    assert tensel.device(f"{kind}:1") == device(1) == tensel.device(kind, 1)


def test_unknown_options_and_devices_are_refused():
    with pytest.raises(ArgumentError, match="no option 'mfloat-abi'"):
        Target("llvm -mfloat-abi=soft")
    with pytest.raises(ArgumentError, match="unknown device 'metal'"):
        tensel.device("metal")


def test_the_current_target_is_the_default_of_build():
    with Target("aarch64") as target:
        assert Target.current() is target
        assert tensel.tir.build(Native["twice"])._executable.artifact.triple == target.triple
    assert Target.current() is None


def test_a_registered_pipeline_runs():
    binding = relax.transform.BindParams("main", {"x": X})
    relax.register_pipeline("test.bind")(lambda: binding)
    model = tensel.compile(Native, relax_pipeline="test.bind")
    np.testing.assert_array_equal(model(), 2 * X @ X)


def test_the_machine_saves_calls_and_gives_arrays(built):
    vm = relax.VirtualMachine(built.jit(), tensel.cpu())
    np.testing.assert_array_equal(check_saved_func(vm, "main", tensor(X)), 2 * X @ X)
    vm.save_function("main", "silent", x=X, include_return=False)
    assert vm["silent"]() is None
    result = vm.module["pair"](X)
    assert isinstance(result, tensel.ir.Array) and not isinstance(result[1], tensel.ir.Array)


def test_a_time_evaluator_makes_the_calls_that_it_is_asked_for():
    calls = []
    tensel.register_func("test.count", calls.append, override=True)

    @R.function(pure=False)
    def main(x: Matrix):
        return R.call_packed("test.count", x)

    model = tensel.compile(main)
    result = model.time_evaluator("main", tensel.cpu(), number=3, repeat=2)(X)
    assert (len(calls), len(result.results)) == (1 + 3 * 2, 2)
    assert 0 < result.min <= result.mean <= result.max and "mean (ms)" in str(result)
    (vm := relax.VirtualMachine(model)).set_input("main", X)
    vm.time_evaluator("invoke_stateful", tensel.cpu(), number=2)("main")
    assert len(calls) == 7 + 3


def test_a_profile_lists_the_kernels(built):
    report = relax.VirtualMachine(built, tensel.cpu(), profile=True).profile("main", X)
    first, second = (call["Name"] for call in report.calls)
    assert "matmul" in first and second == "twice"
    assert sum(call["Percent"] for call in report.calls) == pytest.approx(100)
    assert "Duration (us)" in str(report) and len(report.csv().splitlines()) == 3


def test_a_model_does_not_keep_large_constants_for_the_profile():
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor((), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(x + relax.const(np.ones(2 << 20, "float32")))
    vm = relax.VirtualMachine(tensel.compile(builder.get()))
    assert [call["Name"] for call in vm.profile("main", 1.0).calls] == ["add"]
    del builder
    gc.collect()
    assert [call["Name"] for call in vm.profile("main", 1.0).calls] == ["main"]


def test_an_exported_library_runs_without_the_compiler(built):
    program = """if True:
        import sys, numpy, tensel
        vm = tensel.runtime.vm.VirtualMachine(tensel.runtime.load_module(sys.argv[1]), tensel.cpu())
        print(vm["main"](numpy.eye(2, dtype="float32")).numpy().sum(), "tensel.ir" in sys.modules)
    """
    with utils.tempdir() as folder:
        built.export_library(path := folder.relpath("model.so"))
        output = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert output.split() == ["4.0", "False"] and not os.path.exists(folder.path)


def test_a_module_that_calls_python_is_exported_too(tmp_path):
    tensel.get_global_func("vm.builtin.register_py_func")("negate", np.negative)
    tensel.compile(calls_python).export_library(path := tmp_path / "model.so")
    assert load_module(path)(X).tolist() == [-1, -2, -3, -4]
    for data, message in (path.read_bytes()[:-9], "damaged"), (b"\x7fELF", "not a saved Tensel"):
        path.write_bytes(data)
        with pytest.raises(ModelError, match=message):
            load_module(path)


def test_sampling_follows_the_running_totals():
    def builtin(name):
        return tensel.get_global_func(f"vm.builtin.{name}")

    prob = np.float32([[0.25, 0, 0.5, 0.25]])
    samples = np.float32([[0], [0.25], [0.8], [1]])
    drawn = builtin("multinomial_from_uniform")(prob.repeat(4, 0), samples)
    assert drawn.tolist() == [[0], [2], [3], [3]]
    top_p = builtin("sample_top_p_from_prob")
    assert [top_p(prob, p, 0.9) for p in (0.4, 0.7, 1)] == [2, 0, 3]
    assert builtin("sample_top_p_from_logits")(prob, 0, 1, 0.9) == 2
    logits = tensor(np.float32([[2, -2, 2]]))
    builtin("apply_repetition_penalty")(logits, np.int32([0, 1]), 2)
    assert logits.tolist() == [[1, -4, 2]]
    builtin("apply_softmax_with_temperature")(logits, 0.5)
    np.testing.assert_allclose(logits[0], np.exp([2, -8, 4]) / np.exp([2, -8, 4]).sum(), rtol=1e-6)
