import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import assert_close, graph, n, normal, tensor

import tensel
from tensel import relax, tir
from tensel.backend.host import module as host_module
from tensel.backend.kernels import queue, workers
from tensel.driver import build, disk_cache, parallelism
from tensel.driver.inspection import show
from tensel.error import ArgumentError, UnsupportedError
from tensel.relax import op
from tensel.script import from_source
from tensel.testing import simulated_cuda

TABLE, FIRST, SECOND = normal(9, 24), normal(24, 64, seed=1), normal(64, 64, seed=2)
IDS = np.arange(500) % 9
EXPECTED = np.tanh(np.tanh(TABLE[IDS] @ FIRST) @ SECOND)


def layers(last=op.sin, name="ids", **unused):
    """Its matmuls share a micro-kernel and a formula, and one of its kernels can fail."""

    def body(*params):
        x = op.take(relax.const(TABLE), params[-1], axis=0)
        for weight in FIRST, SECOND:
            x = op.tanh(op.matmul(x, relax.const(weight)))
        return last(x)

    return graph(body, **unused, **{name: tensor(n, dtype="int64")})


def objects_of(model):
    return model._executable.artifact.objects


@pytest.fixture
def compiled_here(monkeypatch):
    """The names of the kernels that this process schedules and lowers."""
    names, write = [], queue.write_alone
    monkeypatch.setattr(
        queue, "write_alone", lambda job, *a: names.append(job.name) or write(job, *a)
    )
    return names


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSEL_CACHE_MB")
    return tmp_path / "cache"


@pytest.fixture
def processes(monkeypatch):
    """Gives every module two workers, which get all the jobs that they can do."""
    started, popen, finish = [], subprocess.Popen, queue.KernelQueue.finish

    def start(*args, **options):
        started.append(popen(*args, **options))
        return started[-1]

    def finish_after_workers(self):
        for thread in self._workers._threads:
            thread.join()
        return finish(self)

    monkeypatch.setenv("TENSEL_COMPILE_JOBS", "3")
    monkeypatch.setattr(parallelism, "_CALLS_PER_WORKER", 1)
    monkeypatch.setattr(subprocess, "Popen", start)
    monkeypatch.setattr(queue.KernelQueue, "finish", finish_after_workers)
    return started


def test_kernels_are_linked_into_one_model_which_is_saved_whole(tmp_path):
    model = tensel.compile(layers())
    assert len(objects_of(model)) > 3
    model.save(tmp_path / "layers.tsl")
    for each in model, tensel.load(tmp_path / "layers.tsl"), pickle.loads(pickle.dumps(model)):
        assert_close(each(IDS), np.sin(EXPECTED), 1e-4)
        with pytest.raises(ArgumentError, match=r"input 'ids'.*77"):
            each([77])


def test_a_micro_kernel_is_compiled_once_for_all_its_callers(compiled_here):
    tensel.compile(layers())
    assert sum("matmul" in name for name in compiled_here) == 2
    assert sum(name.startswith("tile") for name in compiled_here) == 1


def test_threads_and_forks_that_compile_at_once_get_the_same_code():
    expected = objects_of(tensel.compile(layers()))
    with ThreadPoolExecutor(3) as threads:
        others = [threads.submit(tensel.compile, layers()) for _ in range(3)]
        if not (child := os.fork()):
            try:
                os._exit(objects_of(tensel.compile(layers())) != expected)
            finally:
                os._exit(2)
    assert [objects_of(each.result()) for each in others] == [expected] * 3
    assert os.waitpid(child, 0)[1] == 0


def test_another_model_takes_the_kernels_from_the_cache_and_keeps_its_own_errors(
    cache, compiled_here
):
    tensel.compile(layers())
    compiled_here.clear()
    model = tensel.compile(layers(op.cos, "tokens", extra=tensor(3)))
    assert [name for name in compiled_here if "cos" not in name] == []
    assert_close(model(normal(3), IDS), np.cos(EXPECTED), 1e-4)
    with pytest.raises(ArgumentError, match=r"input 'tokens'.*77"):
        model(normal(3), [77])
    with pytest.raises(ArgumentError, match="'extra' must be 3, not 4"):
        model(normal(4), IDS)


def test_any_one_entry_may_be_missing(cache):
    passes = [relax.transform.DeadCodeElimination()]  # With a pass, only kernels are cached.
    tensel.compile(layers(), passes=passes)
    for entry in disk_cache.entries():
        entry.unlink()
        assert_close(tensel.compile(layers(), passes=passes)(IDS), np.sin(EXPECTED), 1e-4)


def test_a_cached_kernel_serves_only_its_own_target(cache, compiled_here):
    tensel.compile(layers())
    count = len(compiled_here)
    tensel.compile(layers(), "x86-64-v2")
    assert len(compiled_here) >= 2 * count


def test_a_module_is_cached_whole_with_its_names_and_constants(cache, monkeypatch):
    def scaled(factor, name):
        return graph(lambda x: x * relax.const(np.full(3, factor, "float32")), **{name: tensor(3)})

    compilations, compile = [], build.compile
    monkeypatch.setattr(
        build, "compile", lambda *a, **k: compilations.append(1) or compile(*a, **k)
    )
    for factor, name in (2, "x"), (2, "x"), (3, "x"), (3, "y"):
        model = tensel.compile(scaled(factor, name))
        assert model.inputs[0].name == name
        assert model(np.ones(3, "float32")).tolist() == [factor] * 3
    assert len(compilations) == 3


def test_workers_give_the_same_code_and_end_with_the_compilation(
    processes, compiled_here, monkeypatch
):
    model = tensel.compile(layers())
    assert compiled_here == []
    assert [each.poll() is not None for each in processes] == [True, True]
    monkeypatch.setenv("TENSEL_COMPILE_JOBS", "1")
    assert objects_of(tensel.compile(layers())) == objects_of(model)
    assert len(processes) == 2


@pytest.mark.parametrize("when", ["at once", "at its first job"])
def test_the_jobs_of_a_worker_that_dies_are_done_here(processes, monkeypatch, when):
    ending = "import os; w.write_alone = lambda *_: os._exit(9); w.main("
    program = "print('noise')" if when == "at once" else workers._PROGRAM.replace("w.main(", ending)
    monkeypatch.setattr(workers, "_PROGRAM", program)
    assert_close(tensel.compile(layers())(IDS), np.sin(EXPECTED), 1e-4)
    assert [each.poll() is not None for each in processes] == [True, True]


def test_a_write_to_a_dead_worker_does_not_end_a_process_that_heeds_sigpipe(processes, monkeypatch):
    compile = workers.Worker.compile

    def compile_when_dead(worker, *args):
        worker.kill()
        worker._process.wait()
        return compile(worker, *args)

    monkeypatch.setattr(workers.Worker, "compile", compile_when_dead)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            tensel.compile(layers())
            os._exit(0)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_worker_imports_nothing_from_the_current_folder(
    processes, compiled_here, tmp_path, monkeypatch
):
    for name in "random", "pickle", "numpy", "sitecustomize":
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    monkeypatch.setenv("PYTHONPATH", ".")
    tensel.compile(layers())
    assert compiled_here == [] and not (tmp_path / "ran").exists()


def test_an_error_in_a_worker_is_raised_here(processes):
    module = from_source("""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def bound(x: T.Buffer((4,), "float32"), y: T.Buffer((4,), "float32")):
        for i in T.thread_binding(4, thread="threadIdx.x"):
            y[i] = x[i]

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        y = R.call_tir(Module.bound, (x,), R.Tensor((4,), "float32"))
        return y
""")
    with pytest.raises(UnsupportedError, match="a CPU has no threads to bind"):
        tensel.compile(module)
    assert [each.poll() is not None for each in processes] == [True]


def test_an_application_that_is_not_python_itself_is_never_started(processes, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    tensel.compile(layers())
    assert processes == []


def test_a_bad_number_of_jobs_is_refused(monkeypatch):
    monkeypatch.setenv("TENSEL_COMPILE_JOBS", "0")
    with pytest.raises(ArgumentError, match="TENSEL_COMPILE_JOBS must be a positive whole number"):
        tensel.compile(layers())


def test_a_long_host_function_runs_and_reports_errors_without_optimisation():
    inputs = {f"x{i}": tensor(tir.SizeVar(f"n{i}", "int64"), 2) for i in range(60)}
    module = graph(lambda *xs: relax.Tuple([op.negative(x) for x in xs]), **inputs)
    assert len(show(module, "llvm")) > 2 * host_module._LONG_HOST_BYTES
    model, arrays = tensel.compile(module), [normal(i, 2) for i in range(60)]
    assert all(np.array_equal(y, -x) for x, y in zip(arrays, model(*arrays), strict=True))
    with pytest.raises(ArgumentError, match="'x59' must be 2, not 3"):
        model(*arrays[:-1], normal(1, 3))


def test_a_gpus_cached_kernel_reports_its_error_in_another_model(cache, compiled_here):
    tensel.compile(layers(), "cuda:sm_80")
    compiled_here.clear()
    model = tensel.compile(layers(op.cos, "rows", unused=tensor(3, n)), "cuda:sm_80")
    assert len(compiled_here) == 1
    with simulated_cuda(), pytest.raises(ArgumentError, match="index 999 is out of range"):
        model(np.zeros((3, 1), np.float32), [999])
