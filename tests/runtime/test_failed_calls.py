"""A call that fails leaves the state as it was, in Python and in an exported library."""

import os
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from export.library import Failure, Library
from programs import graph, k, m, n, tensor

import tensel
from tensel import relax
from tensel.error import AllocationError, ArgumentError
from tensel.relax import op
from tensel.runtime import Model, undo_log
from tensel.runtime.rng_keys import Keys
from tensel.runtime.state import Stateful
from tensel.runtime.values.marshal import numpy_dtype

STORED = Path(__file__).with_name("stored_state")
ROWS, WIDTH = 300, 5


def initial(dtype="float32", rows=ROWS):
    return (np.arange(rows * WIDTH) % 7).reshape(rows, WIDTH).astype(numpy_dtype(dtype))


def stateful(body, inputs, state, target="host"):
    """`body` takes the inputs and the state, and gives its results and the new state."""
    module = graph(body, **inputs, **{s: tensor(*a.shape, dtype=a.dtype) for s, a in state.items()})
    names = [f"y{index}" for index in range(len(module["main"].ret_struct_info.fields))]
    module["main"] = module["main"].with_attrs({"state": list(state), "output_names": names})
    return Model(Stateful(tensel.compile(module, target)._executable, state), Keys(0))


def table(dtype="float32", rows=ROWS, target="host"):
    """Writes `new` to the rows `at`, and `new[:, 0]` to column 1 of the rows `again`. Then it reads
    the rows `seen`, and allocates `room` elements. It counts its calls."""

    def body(new, at, again, seen, room, cache, calls):
        written = op.index_put(cache, [at], new)
        column = op.take(new, relax.const(0, "int64"), axis=1)
        written = op.index_put(written, [again, op.ones_like(again)], column)
        count = op.add(calls, relax.const(1, "int64"))
        zeros = op.zeros(room, "int8")
        return relax.Tuple([op.take(written, seen, axis=0), count, zeros, written, count])

    inputs = {"new": tensor(n, WIDTH, dtype=dtype), "at": tensor(n, dtype="int64")}
    inputs |= {"again": tensor(n, dtype="int64"), "seen": tensor(m, dtype="int64")}
    inputs |= {"room": relax.ShapeStructInfo([k])}
    state = {"cache": initial(dtype, rows), "calls": np.array(0)}
    return stateful(body, inputs, state, target)


@pytest.fixture(scope="module")
def model():
    return table()


def arguments(at=(3, 4), seen=(3,), room=0):
    at = np.array(at)
    return np.full((len(at), WIDTH), 9, np.float32), at, at[::-1].copy(), np.array(seen), (room,)


def follows_numpy(call, dtype):
    """Makes calls of many sizes, of which most fail at one of the places where they can."""
    random, expected, count = np.random.default_rng(0), initial(dtype), 0
    for size in [1, 2, 20, 45, 60, 100, 250, 1000] * 5:
        new = random.integers(7, size=(size, WIDTH)).astype(expected.dtype)
        at, again = random.integers(-ROWS, ROWS, (2, size))
        seen, room = np.arange(ROWS), 0
        if (fault := random.integers(5)) < 3:
            (at, again, seen)[fault][-1] = ROWS
        elif fault == 3:
            room = 1 << 60
        if fault < 4:
            with pytest.raises((ArgumentError, AllocationError, Failure)):
                call(new, at, again, seen, room)
            new, at, again = new[:0], at[:0], again[:0]
        for row, values in zip(at, new, strict=True):
            expected[row] = values
        for row, values in zip(again, new, strict=True):
            expected[row, 1] = values[0]
        found, calls, _ = call(new, at, again, np.arange(ROWS), 0)
        assert (found.tobytes(), calls) == (expected.tobytes(), count := count + 1)


def in_python(model):
    return lambda *given: model(*given[:-1], given[-1:])


def in_python_and_in_c(model, folder):
    """Each way to call the model. Only Linux has exported libraries."""
    yield in_python(model.session())
    if sys.platform == "linux":
        model.export(folder)
        with Library(folder) as library:
            yield lambda *given: library(*given[:-1], np.array(given[-1:]), outputs=3)


@pytest.mark.parametrize("dtype", ["float32", "bool", "float16", "int64", "bfloat16", "int8"])
@pytest.mark.sampled
def test_the_state_follows_only_the_calls_that_succeed(dtype, tmp_path):
    model = table(dtype)
    assert list(undo_log.logs_of(model._executable.inner.signature("main"))) == [0]
    for call in in_python_and_in_c(model, tmp_path):
        follows_numpy(call, dtype)


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
@pytest.mark.linux
def test_so_does_that_of_what_each_release_wrote(path, tmp_path):
    """Each is `table()`. Before version 3 the code kept no log."""
    if "x86_64" not in tensel.target.Target().triple:
        pytest.skip("the stored code is for x86-64")
    model = tensel.load(path) if path.suffix == ".tsl" else pickle.loads(path.read_bytes())
    for call in in_python_and_in_c(model, tmp_path):
        follows_numpy(call, "float32")


def test_a_write_logs_only_what_it_writes():
    model = table(rows=1_000_000)
    model(*arguments())
    (log,) = model._executable._transaction.logs
    assert np.flatnonzero(log).max() < 50
    assert [array.size for array, _ in model._executable._transaction._copied] == [1]


def test_logs_go_on_working_after_their_pages_go_back(model, tmp_path):
    for call in in_python_and_in_c(model, tmp_path):
        for _ in range(undo_log.CALLS_PER_RELEASE + 1):
            with pytest.raises((ArgumentError, Failure)):
                call(*arguments(seen=[ROWS])[:-1], 0)
        follows_numpy(call, "float32")


def after_the_code(session, monkeypatch, action):
    """Has `action` happen between the native call's end and the renewal of the state."""
    inner, call = session._executable.inner, session._executable.inner.call
    monkeypatch.setattr(inner, "call", lambda *given: (call(*given), action())[0])


def is_untouched(session):
    return np.array_equal(session.state["cache"], initial()) and session.state["calls"] == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_exception_after_the_code_has_run_undoes_it(error, model, monkeypatch):
    def fail():
        raise error

    after_the_code(session := model.session(), monkeypatch, fail)
    with pytest.raises(error):
        session(*arguments())
    assert is_untouched(session)


@pytest.mark.linux
def test_a_child_forked_during_a_call_has_the_state_from_before_it(model, monkeypatch):
    session, meeting = model.session(), threading.Barrier(2)
    after_the_code(session, monkeypatch, lambda: (meeting.wait(60), meeting.wait(60)))
    (caller := threading.Thread(target=session, args=arguments())).start()
    meeting.wait(60)
    if not (child := os.fork()):
        os._exit(0 if is_untouched(session) else 1)
    meeting.wait(60)
    caller.join()
    assert os.waitpid(child, 0)[1] == 0
    assert session.state["cache"][3, 0] == 9 and session.state["calls"] == 1


@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.sampled
def test_updates_that_combine_with_the_old_values_are_in_place_too(reduction):
    def body(new, at, seen, cache):
        written = op.scatter_nd(cache, at, new, reduction)
        return relax.Tuple([op.take(written, seen, axis=0), written])

    inputs = {"new": tensor(n, WIDTH), "at": tensor(n, 1, dtype="int64")}
    model = stateful(body, inputs | {"seen": tensor(m, dtype="int64")}, {"cache": initial()})
    assert not model._executable.inner.signature("main").renewed
    new, at, expected = np.full((3, WIDTH), 4, np.float32), [[7], [2], [7]], initial()
    with pytest.raises(ArgumentError):
        model(new, at, [ROWS])
    {"add": np.add, "max": np.maximum}[reduction].at(expected, [7, 2, 7], new)
    assert np.array_equal(model(new, at, np.arange(ROWS))[0], expected)
