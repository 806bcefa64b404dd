"""What a profile counts and names. Nothing here depends on a speed."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tensel import tir
from tensel.cli.profiling import limits
from tensel.cli.profiling.calls import compile_traced, take_profile
from tensel.cli.profiling.work import work_of
from tensel.driver.inspection import show
from tensel.ir import IRModule
from tensel.script import from_source
from tensel.tir.builder import NestBuilder

ROWS = (TensorProto.FLOAT, ["n", 64])


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(sys.modules["tensel.cli.profile"], "_TIMED_SECONDS", 0)
    monkeypatch.setattr(limits, "_MEMORY_BYTES", 2**23)
    monkeypatch.setattr(limits, "measure", partial(limits.measure, seconds=0))


@pytest.fixture
def layers(save_model):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "first"),
        helper.make_node("Relu", ["a"], ["b"], "first\x1b[2J"),
        helper.make_node("MatMul", ["b", "w"], ["c"], "second"),
        helper.make_node("Relu", ["c"], ["y"], "last"),
    ]
    weight = numpy_helper.from_array(np.ones((64, 64), np.float32), "w")
    return save_model(nodes, {"x": ROWS}, {"y": ROWS}, [weight])


def test_calls_of_one_kernel_share_a_line_unless_each_is_asked_for(succeeds, layers):
    *_, line, total = succeeds("profile", layers, "--shape", "n=5").splitlines()
    assert line.endswith("first and 3 more")
    assert ", 5x64 -> 5x64 " in line
    assert line.split()[2:4] == total.split()[2:4] == ["100.0%", "2"]
    *_, first, second, _ = succeeds("profile", layers, "--shape", "n=5", "--calls").splitlines()
    assert first.endswith(r"first, 'first\x1b[2J'")
    assert second.endswith("second, last")


@pytest.mark.filterwarnings("ignore:the target .* has no")
def test_integer_kernels_have_a_limit_of_their_own(succeeds, layers):
    assert "GOP/s in int8" not in succeeds("profile", layers)
    assert "GOP/s in int8" in succeeds("profile", layers, "--precision", "int8")
    model, tracer = compile_traced(layers, precision="int8")
    profile = take_profile(tracer, partial(model, np.ones((5, 64), np.float32)), 0)
    assert [call.work.is_integer for call in profile.calls] == [False, True] * 2


def test_the_trace_has_each_call_with_its_work(succeeds, layers):
    np.save("x.npy", np.ones((5, 64), np.float32))
    succeeds("profile", layers, "x.npy", "--trace", "trace.json")
    first, second = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert (second["name"], second["ph"]) == ("second, last", "X")
    assert first["ts"] == 0 < first["dur"] <= second["ts"] + 1e-3
    assert second["args"]["operations"] == 5 * 64 * (2 * 64 + 1)
    assert second["args"]["bytes"] == 4 * (5 * 64 + 64 * 64 + 5 * 64)


def test_a_trace_that_cannot_be_written_is_an_error(fails, layers):
    assert "folder absent" in fails("profile", layers, "--trace", "absent/trace.json", status=2)
    assert "is the model itself" in fails("profile", layers, "--trace", layers, status=2)


def test_a_model_without_kernels_has_an_empty_profile(succeeds, save_model):
    model = save_model([helper.make_node("Identity", ["x"], ["y"])], {"x": ROWS}, {"y": ROWS})
    assert succeeds("profile", model).splitlines()[-1].split()[3] == "0"


def test_ordinary_code_reads_no_clock(layers):
    assert "clock" not in show(layers, "llvm")


def test_each_turn_of_a_long_loop_is_logged():
    source = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), left: R.Tensor((), "int64")) -> R.Tensor(("n",), "float32"):
        if R.greater(left, R.const(0, "int64")):
            y = Module.main(R.exp(R.negative(x)), R.subtract(left, R.const(1, "int64")))
        else:
            y = x
        return y
"""  # noqa: E501
    model, tracer = compile_traced(from_source(source))
    profile = take_profile(tracer, partial(model, np.ones(3, np.float32), np.array(7000)), 0)
    assert sum("exp" in call.kernel for call in profile.calls) == 7000


def test_work_follows_the_loops_and_leaves_out_what_is_not_read():
    n, nest = tir.Var("n", "int64"), NestBuilder()
    table, sums = tir.Buffer([1000], "float32", "table"), tir.Buffer([n], "float32", "sums")
    with nest.loop(n, "i") as i, nest.loop(i + 1, "j") as j:
        nest.store(sums, [i], sums[i] + tir.exp(table[j * 2 + 1]))
    module = IRModule({"prefixes": tir.PrimFunc([table, sums], nest.finish())})
    assert work_of(module, "prefixes", ((1000,), (9,))) == (2 * 45, 4 * (45 + 9), False)


def test_what_is_done_about_a_nan_is_not_counted():
    x, nest = tir.Buffer([10], "float32", "x"), NestBuilder()
    with nest.loop(10, "i") as i:
        nest.store(x, [i], x[i] + 1)
        with nest.when(tir.isnan(x[i])):
            nest.store(x, [i], x[0] * 2)
    module = IRModule({"rescued": tir.PrimFunc([x], nest.finish())})
    assert work_of(module, "rescued", ((10,),)).operations == 10


def test_the_probes_do_the_work_that_they_claim():
    probe = limits.memory(2)
    probe.run()
    assert 4 * probe.run.args[1].sum(dtype=float) == probe.amount
    probe = limits.arithmetic(2)
    factor, sums = probe.run.args
    factor[:] = 1
    probe.run()
    assert 2 * sums.sum(dtype=float) == probe.amount
