"""The command line with a GPU as the target."""

import html
import json
import re
import sys
import time
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner

from tensel.cli import main
from tensel.cli.profiling.calls import compile_traced
from tensel.runtime.cuda.code import CudaCode
from tensel.testing.cuda import scheduler

LAYER = """
    <ir_version: 8, opset_import: ["" : 17]>
    layer (float[n] x) => (float[n] y, float[1] total) {
        y = Relu(x)
        total = ReduceSum(y)
    }
"""
RECURRENCE = """
@I.ir_module
class Module:
    @T.prim_func
    def decay(x: T.Buffer((10000,), "float32"), y: T.Buffer((10000,), "float32")):
        y[0] = x[0]
        for i in range(1, 10000):
            y[i] = y[i - 1] * T.float32(0.5) + x[i]

    @R.function
    def main(x: R.Tensor((10000,), "float32")):
        return R.call_tir(Module.decay, (x,), R.Tensor((10000,), "float32"))
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(LAYER), "layer.onnx")
    np.save("x.npy", np.float32([-1, 2, 3]))
    monkeypatch.setattr(sys.modules["tensel.cli.profile"], "_TIMED_SECONDS", 0)
    monkeypatch.setattr(sys.modules["tensel.cli.bench"], "_TIMED_SECONDS", 0)


@pytest.fixture
def calls(monkeypatch):
    """The names of the functions that are called on the GPU."""
    seen, call = [], CudaCode.call
    monkeypatch.setattr(CudaCode, "call", lambda *args: seen.append(args[1]) or call(*args))
    return seen


def tensel(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_model_is_compiled_saved_and_run(gpu, calls):
    tensel("compile layer.onnx --target cuda:sm_80")
    assert "[0. 2. 3.]" in tensel("run layer.tsl x.npy")
    assert len(calls) == 1


def test_run_checks_the_gpus_results(gpu, calls):
    assert "The outputs agree" in tensel("run layer.onnx x.npy --target cuda --check")
    assert len(calls) == 1


def test_bench_times_calls_on_the_gpu(gpu, calls):
    printed = tensel("bench layer.onnx --shape n=5 --target cuda")
    assert "target   cuda\n" in printed and "threads" not in printed
    assert len(calls) > int(re.search(r"over (\d+) calls", printed)[1]) >= 5


def test_the_assembly_is_the_ptx_of_each_kernel():
    listing = tensel("show layer.onnx --stage asm --target cuda:sm_90a")
    assert ".target sm_90a" in listing and "tensel_record" not in listing
    entries = re.findall(r"\.entry (\w+)_\d+\(", listing)
    page = html.unescape(tensel("show layer.onnx --html --target cuda:sm_90a"))
    sections = re.findall(r"<section[^>]*><h3>(\w+)(.*?)</section>", page, re.S)
    shown = {name: re.findall(r"\.entry (\w+)_\d+\(", text) for name, text in sections}
    assert len(shown) == 2 and all(shown.values())
    assert all(each == name for name, own in shown.items() for each in own)
    assert sorted(each for own in shown.values() for each in own) == sorted(entries)


def test_a_profile_has_no_limits_of_the_cpu(gpu):
    printed = tensel("profile layer.onnx --shape n=5 --target cuda --trace trace.json")
    assert "limit" not in printed and "on the host" not in printed
    assert re.search(r"^launch   [\d.]+ [um]s", printed, re.M)
    trace = json.loads(Path("trace.json").read_text())
    assert (len(trace["traceEvents"]), trace["otherData"]) == (2, {})


def test_a_kernel_is_launched_between_its_two_readings_of_the_clock(simulator, monkeypatch):

    moments, run = {}, scheduler.run

    def noted(kernel, *args):
        moments[kernel.function.name] = time.monotonic_ns()
        run(kernel, *args)

    monkeypatch.setattr(scheduler, "run", noted)
    model, tracer = compile_traced("layer.onnx", "cuda")
    events = tracer.record(lambda: model(np.ones(5, np.float32)))
    assert len(events) == 2 <= len(moments)
    for name, moment in moments.items():
        (event,) = (each for each in events if name.startswith(tracer.sites[each.site].kernel))
        assert event.start <= moment <= event.end


def test_a_profile_says_what_ran_on_the_host(gpu):
    header = "from tensel.script import ir as I, relax as R, tir as T"
    Path("decay.py").write_text(header + RECURRENCE)
    printed = tensel("profile decay.py --target cuda --trace trace.json")
    # Both buffers go to the host, and one comes back.
    assert re.search(r"decay .*\(on the host, 120,000 bytes copied\)", printed)
    (event,) = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert event["args"]["bytes copied to run on the host"] == 120_000
