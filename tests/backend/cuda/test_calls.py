"""Calls of GPU models: graphs and memory, failures, threads, the evaluator, state and files."""

import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from programs import graph, k, m, n, tensor

import tensel
from tensel import relax, relay
from tensel.error import AllocationError, ArgumentError, TenselError, UnsupportedError
from tensel.frontend import onnx as onnx_backend
from tensel.relax import op
from tensel.runtime.cuda import player
from tensel.runtime.platform import cuda
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.testing import simulated_cuda

X = np.arange(12, dtype=np.float32).reshape(3, 4) - 4
WEIGHT = np.arange(16, dtype=np.float32).reshape(4, 4) % 3
# Three kernels, with temporaries between them.
LAYERS = graph(
    lambda x: op.sum(op.cumsum(op.abs(op.matmul(x, relax.const(WEIGHT))), axis=1), axis=1),
    x=tensor(n, 4),
)
LOOKUP = graph(
    lambda x, at, room: relax.Tuple([op.cumsum(op.take(x, at, axis=0), 1), op.zeros(room, "int8")]),
    x=tensor(n, 4),
    at=tensor(m, dtype="int64"),
    room=relax.ShapeStructInfo([k]),
)


def on_gpu(array):
    return tensel.nd.array(array, tensel.cuda())


from_either_side = pytest.mark.parametrize("place", [np.asarray, on_gpu])


def check_layers(model, x=X, place=np.asarray):
    wanted = np.abs(x @ WEIGHT).cumsum(1).sum(1)
    np.testing.assert_array_equal(np.asarray(model(place(x))), wanted)


def parsed(signature, body):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> model {signature} {{ {body} }}'
    )


@pytest.fixture(scope="module")
def layers():
    return tensel.compile(LAYERS, "cuda:sm_80")


@pytest.fixture(scope="module")
def lookup():
    return tensel.compile(LOOKUP, "cuda:sm_80")


@from_either_side
def test_a_repeated_call_launches_one_graph_and_allocates_nothing(simulator, layers, place):
    x = place(X)
    layers(x)
    layers(x)
    before, kernels = simulator.calls.copy(), len(simulator.launches) // 2
    check_layers(layers, place=lambda _: x)
    made = simulator.calls - before
    assert [(name, count) for name, count in made.items() if "Graph" in name] == [
        ("cuGraphLaunch", 1)
    ]
    assert not made["cuMemAlloc_v2"] + made["cuMemFree_v2"] + made["cuLaunchKernel"]
    assert len(simulator.launches) == 3 * kernels > 3


def test_a_graph_follows_tensors_that_move(gpu, layers):
    inputs = [on_gpu(X + step) for step in range(4)]
    for step, result in enumerate([layers(x) for x in inputs]):
        check_layers(lambda _, result=result: result, X + step)


def test_a_tensor_that_comes_again_is_read_anew_and_not_kept(gpu, layers):
    x = on_gpu(X)
    for step in range(3):
        check_layers(layers, X + step, x.copyfrom)
    reference = weakref.ref(x)
    del x
    assert reference() is None
    with pytest.raises(ArgumentError):
        layers(None)
    with pytest.raises(ArgumentError):
        layers(on_gpu(X.astype(np.int32)))


def test_graphs_and_memory_are_bounded_and_end_with_the_model(simulator, monkeypatch, layers):
    monkeypatch.setattr(player, "_REMEMBERED_LOGS", 3)
    model, calls = pickle.loads(pickle.dumps(layers)), simulator.calls
    for rows in range(20, 220, 20):
        for _ in range(2):
            check_layers(model, np.ones((rows, 4), np.float32))
        assert calls["cuGraphInstantiateWithFlags"] - calls["cuGraphExecDestroy"] <= 3
    grown = simulator.allocated_bytes
    del model
    assert simulator.allocated_bytes == 0
    assert calls["cuGraphInstantiateWithFlags"] == calls["cuGraphExecDestroy"] == 10
    assert calls["cuLibraryLoadData"] == calls["cuLibraryUnload"]
    model = pickle.loads(pickle.dumps(layers))
    model(np.ones((rows, 4), np.float32))
    assert grown < 2 * simulator.allocated_bytes


def test_memory_that_calls_no_longer_need_is_freed(simulator):
    tensel.nd.empty((1 << 20,), "int8", tensel.cuda())
    for _ in range(200):
        on_gpu(X)
    assert simulator.allocated_bytes < 1 << 10


@from_either_side
@pytest.mark.parametrize(("at", "room"), [(3, 1), (-4, 1), (0, 1 << 60)])
def test_a_failure_is_the_cpus_and_the_model_stays_usable(gpu, lookup, place, at, room):
    with pytest.raises((ArgumentError, AllocationError)) as on_cpu:
        tensel.compile(LOOKUP)(X, [1, at], (room,))
    for _ in range(3):  # The later calls launch a graph.
        with pytest.raises(on_cpu.type) as failure:
            lookup(place(X), [1, at], (room,))
        assert str(failure.value) == str(on_cpu.value)
        found, _ = lookup(place(X), [1, 2], (1,))
        np.testing.assert_array_equal(np.asarray(found), X[1:].cumsum(1))


def test_the_first_of_many_bad_indices_is_reported(gpu, lookup):
    at = np.concatenate([np.zeros(200, np.int64), np.arange(7, 400)])
    at[201::2] = 1
    with pytest.raises(ArgumentError, match="index 7 is out of range"):
        lookup(X, at, (1,))


def test_checking_indices_does_not_make_the_host_wait(simulator, lookup):
    x, at = on_gpu(X), on_gpu(np.zeros(5000, np.int64))
    lookup(x, at, (1,))
    simulator.calls.clear()
    lookup(x, at, (1,))
    assert simulator.calls["cuStreamSynchronize"] == 1


def test_a_bad_index_is_reported_before_a_later_check(gpu):
    @R.function
    def main(x: R.Tensor((3, 4), "float32"), at: R.Tensor(("m",), "int64")):
        rows = R.take(x, at, axis=0)
        pair = R.match_cast(rows, R.Tensor((2, 4), "float32"))
        return R.exp(pair)

    messages = set()
    for target in "host", "cuda":
        with pytest.raises(ArgumentError) as failure:
            tensel.compile(main, target)(X, [7])
        messages.add(str(failure.value))
    assert len(messages) == 1


def test_a_full_gpu_is_an_allocation_error(simulator, lookup):
    with pytest.raises(AllocationError, match=f"cannot allocate {1 << 27} bytes"):
        lookup(X, [1], (1 << 27,))
    # The pool keeps this memory until it is in the way.
    tensel.nd.empty((60 << 20,), "int8", tensel.cuda())
    assert tensel.nd.empty((10 << 20,), "int8", tensel.cuda()).size == 10 << 20
    np.testing.assert_array_equal(lookup(X, [1], (0,))[0], X[1:2].cumsum(1))


def test_an_interrupt_after_any_call_of_the_driver_leaves_the_model_usable(
    simulator, monkeypatch, layers
):
    call, names, countdown = simulator.driver.call, [], 0

    def interrupted(name, *args):
        nonlocal countdown
        call(name, *args)
        names.append(name)
        if (countdown := countdown - 1) == 0:
            raise KeyboardInterrupt

    check_layers(layers)
    monkeypatch.setattr(simulator.driver, "call", interrupted)
    for step in range(1, 100):
        countdown, x = step, np.tile(X, (2, 1))[::2] + step
        try:
            layers(x)
        except KeyboardInterrupt:
            assert "Async" not in " ".join(names).rpartition("cuStreamSynchronize")[2]
            check_layers(layers, x)
        else:
            break
    assert 5 < step < 99


def test_a_call_in_the_middle_of_another_is_refused(simulator, monkeypatch, layers):
    call, refused = simulator.driver.call, []

    def with_a_signals_handler(name, *args):
        call(name, *args)
        if name == "cuLaunchKernel":
            with pytest.raises(UnsupportedError, match="middle of its own call") as failure:
                layers(-X)
            refused.append(failure)

    monkeypatch.setattr(simulator.driver, "call", with_a_signals_handler)
    check_layers(layers)
    assert refused


def test_threads_share_a_model(gpu, layers):
    def work(step):
        check_layers(layers, X[: 1 + step % 2] + step, on_gpu if step % 3 else np.asarray)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_that_it_cannot_use_the_gpu(gpu, layers):
    check_layers(layers)
    if not (child := os.fork()):
        try:
            layers(X)
        except TenselError as error:
            os._exit(0 if "'spawn'" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    check_layers(layers)


@I.ir_module
class Control:
    @R.function
    def halve(x: R.Tensor(("n", 4), "float32")) -> R.Tensor(("n", 4), "float32"):
        if R.greater(R.max(x), R.const(1, "float32")):
            result = Control.halve(R.multiply(x, R.const(0.5, "float32")))
        else:
            result = x
        return result

    @R.function
    def distinct(x: R.Tensor(("n", 4), "float32")):
        return R.unique(R.abs(x)), R.nonzero(x)

    @R.function(pure=False)
    def evaluated(x: R.Tensor(("n", 4), "float32")):
        @R.function
        def shifted(y: R.Tensor(("n", 4), "float32")) -> R.Tensor(("n", 4), "float32"):
            return R.add(x, y)

        y = shifted(R.negative(R.abs(x)))
        R.print(R.min(y))
        R.assert_op(R.less(R.min(y), R.const(0, "float32")))
        R.call_packed("test.gpu.increment", y, sinfo_args=R.Tuple())
        z = R.call_dps_packed("test.gpu.copy", (y,), R.Tensor(("n", 4), "float32"))
        if R.greater(R.min(x), R.const(0, "float32")):
            w = z
        else:
            w = R.add(z, z)
        return w, x

    @R.function
    def generic(x: R.Tensor):
        return R.add(x, x)


@pytest.fixture(scope="module")
def control():
    tensel.register_global_func("test.gpu.increment", lambda y: y.copyfrom(y.numpy() + 1).shape[:0])
    tensel.register_global_func("test.gpu.copy", lambda y, out: out.copyfrom(y))
    return tensel.compile(Control, "cuda:sm_80")


@from_either_side
def test_branches_recursion_and_sizes_that_depend_on_data(gpu, control, place):
    np.testing.assert_array_equal(np.asarray(control["halve"](place(X))), X / 8)
    values, indices = map(np.asarray, control["distinct"](place(X)))
    np.testing.assert_array_equal(values, np.unique(np.abs(X)))
    np.testing.assert_array_equal(indices, np.nonzero(X))
    assert control["distinct"](place(0 * X))[1].shape == (2, 0)


@from_either_side
def test_the_evaluator_and_specialisation(gpu, control, place, capsys):
    w, same = control["evaluated"](x := place(X))
    assert capsys.readouterr().out == "-8.0\n"
    doubled = control["generic"](x)
    assert type(w) is type(same) is type(doubled) is type(x)
    assert same is not x
    np.testing.assert_array_equal(np.asarray(w), 2 * (X - np.abs(X) + 1))
    np.testing.assert_array_equal(np.asarray(doubled), 2 * X)


@from_either_side
def test_relays_closures_and_references(gpu, place):
    x, y = (relay.var(name, shape=(3, 4)) for name in "xy")
    cell = relay.var("cell")
    adder = relay.Let(cell, relay.RefCreate(x * x), relay.Function([y], relay.RefRead(cell) + y))
    executor = relay.create_executor("vm", device=tensel.cuda(), target="cuda")
    result = executor.evaluate(relay.Function([x], adder))(place(X))(place(X))
    np.testing.assert_array_equal(result.numpy(), X * X + X)


def test_seeds_give_the_cpus_draws(gpu):
    model = parsed("(float[n, 4] x) => (float[n, 4] y)", "y = RandomUniformLike(x)")
    on_cpu, model = (tensel.compile(model, target, seed=5) for target in ("host", "cuda"))
    wanted = [on_cpu(X) for _ in range(3)]
    assert not np.array_equal(wanted[1], wanted[2])
    np.testing.assert_array_equal([model(X) for _ in range(3)], wanted)
    np.testing.assert_array_equal(model.session()(X), wanted[0])
    model.seed(5)
    np.testing.assert_array_equal(model(X), wanted[0])


@from_either_side
def test_state_sessions_and_written_inputs_of_a_pytorch_program(gpu, place, tmp_path):
    import torch

    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", torch.zeros(5, 4))

        def forward(self, row, position):
            self.rows[position] = row.add_(1)
            return self.rows.sum()

    def step(model, position):
        total = model(row := place(np.zeros((1, 4), np.float32)), place(np.array([position])))
        assert np.asarray(row).all()
        return np.asarray(total)

    exported = torch.export.export(Cache(), (torch.ones(1, 4), torch.tensor([0])))
    model = tensel.compile(exported, "cuda")
    assert [step(model, position) for position in (0, 1)] == [4, 8]
    with pytest.raises(ArgumentError, match="5"):
        step(model, 5)
    assert model.state["rows"].sum() == 8
    model.save(tmp_path / "cache.tsl")
    others = model.session(), tensel.load(tmp_path / "cache.tsl"), pickle.loads(pickle.dumps(model))
    assert [step(each, 4) for each in others] == [4, 4, 12]


def test_files_need_no_driver_until_the_call(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(cuda, "driver", None)
        model = tensel.compile(LAYERS, "cuda:sm_90a")
        model.save(tmp_path / "layers.tsl")
        copies = [tensel.load(tmp_path / "layers.tsl", shared=each) for each in (False, True)]
        copies.append(pickle.loads(pickle.dumps(model)))
        with pytest.raises(UnsupportedError, match="cannot export a model for cuda:sm_90a"):
            model.export(tmp_path / "library")
    assert not (tmp_path / "library").exists()
    with simulated_cuda("sm_90a"):
        for copy in copies:
            check_layers(copy)
    with simulated_cuda("sm_80"), pytest.raises(UnsupportedError, match="compile for cuda:sm_80"):
        model(X)


def test_the_cache_tells_gpus_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSEL_CACHE_MB", "10")
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(parsed("(float[n, 4] x) => (float[n, 4] y)", "y = Neg(x)"), tmp_path / "neg.onnx")
    for is_hit in False, True:
        if is_hit:
            monkeypatch.setattr("tensel.driver.build.compile", None)
        for architecture in "sm_90a", "sm_80":
            with simulated_cuda(architecture):
                model = tensel.compile(tmp_path / "neg.onnx", "cuda")
                assert model._executable.artifact.gpu == architecture
                np.testing.assert_array_equal(model(X), -X)


@from_either_side
def test_onnx_sequences_and_variants(gpu, place):
    signature = "(seq(float[]) s, float[n, 4] x) => (seq(float[]) t, float[n, 4] y)"
    model = parsed(signature, "y = Neg(x) t = SequenceInsert(s, y)")
    items, y = onnx_backend.prepare(model, "CUDA").run([[place(X[0]), X], x := place(X)])
    assert type(y) is type(x)
    for found, wanted in zip(items, [X[0], X, -X], strict=True):
        np.testing.assert_array_equal(found, wanted)
    unranked = tensel.compile(parsed("(float[] x) => (float[] y)", "y = Neg(x)"), "cuda")
    np.testing.assert_array_equal(np.asarray(unranked(x)), -X)


def test_the_onnx_backend_takes_a_device_or_a_target(simulator):
    model = parsed("(float[n, 4] x) => (float[n, 4] y)", "y = Neg(x)")
    assert onnx_backend.supports_device("CUDA")
    for count, options in enumerate([{"device": "CUDA:0"}, {"target": "cuda:sm_80"}], 1):
        np.testing.assert_array_equal(onnx_backend.prepare(model, **options).run([X])[0], -X)
        assert len(simulator.launches) == count
    with pytest.raises(ArgumentError, match="cannot run the target host"):
        onnx_backend.prepare(model, "CUDA", target="host")
