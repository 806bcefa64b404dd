"""Programs that change tensors: in-place calls, memory of their own, and calls of Python."""

import pickle

import numpy as np
import pytest

import tensel
from tensel import relax
from tensel.error import ArgumentError, ModelError
from tensel.runtime import tensor
from tensel.script import from_source
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T

Vector = R.Tensor((4,), "float32")
X = np.arange(4, dtype="float32")


@I.ir_module
class Writes:
    @T.prim_func(private=True)
    def increment(a: T.Buffer((4,), "float32")):
        for i in range(4):
            with T.block("increment"):
                v = T.axis.spatial(4, i)
                a[v] = a[v] + T.float32(1)

    @T.prim_func(private=True)
    def add_reversed(
        a: T.Buffer((4,), "float32"),
        b: T.Buffer((4,), "float32"),
        old: T.Buffer((4,), "float32"),
        k: T.int64,
    ):
        for i in range(4):
            old[i] = a[i]
            a[i] = a[i] + b[3 - i] * T.Cast("float32", k)

    @R.function(private=True)
    def bump(x: Vector):
        return R.call_tir_inplace(Writes.increment, (x,), 0, Vector)

    @R.function
    def reads_around_a_write(x: Vector):
        with R.dataflow():
            before = R.multiply(x, x)
            negated = R.negative(x)
            _ = R.call_tir_inplace(Writes.increment, (x,), 0, Vector)
            result = before, R.multiply(x, x), R.negative(negated)
            R.output(result)
        return result

    @R.function
    def equal_calls(x: Vector):
        _a = Writes.bump(x)
        _b = Writes.bump(x)
        return Writes.bump(x)

    @R.function
    def equal_values(x: Vector):
        a, b = R.add(x, x), R.add(x, x)
        same = R.multiply(x, R.const(1, "float32"))
        _a = Writes.bump(a)
        _b = Writes.bump(same)
        return a, b, same

    @R.function
    def aliases(x: Vector):
        a = R.add(x, x)
        pair = a, x
        _a = Writes.bump(pair[0])
        _b = Writes.bump(pair[1])
        return R.subtract(a, x)

    @R.function
    def constants(x: Vector):
        zeros = R.zeros((4,), "float32")
        _ = Writes.bump(zeros)
        return zeros, Writes.bump(R.const([1.0, 2.0, 3.0, 4.0], "float32"))

    @R.function
    def with_a_new_result(x: Vector, y: Vector):
        return R.call_tir_inplace(Writes.add_reversed, (x, y), [0, -1], [Vector, Vector], [2])

    @R.function(pure=False)
    def own_memory(x: Vector):
        storage = R.memory.alloc_storage(R.shape([32]), 0, "global", "float32")
        second = R.memory.alloc_tensor(storage, 16, R.shape([4]), "float32")
        a = R.builtin.alloc_tensor(R.shape([4]), "float32", 0)
        b = R.builtin.alloc_tensor(R.shape([4]), "float32", 0)
        R.vm.call_tir_dyn(Writes.add_reversed, (second, x, b, R.shape([3])))
        Writes.increment(a)
        R.memory.kill_tensor(second)
        return R.vm.alloc_tensor(storage, 0, R.shape([8]), "float32"), a, b


def optimised(module):
    passes = relax.transform
    steps = [passes.EliminateCommonSubexpr(), passes.DeadCodeElimination(), relax.get_pipeline()]
    return tensel.transform.Sequential(steps)(module)


@pytest.fixture(scope="module", params=["as written", "after the public passes"])
def model(request):
    return tensel.compile(Writes if request.param == "as written" else optimised(Writes))


@pytest.mark.parametrize(
    ("name", "result", "x_afterwards"),
    [
        ("reads_around_a_write", [X * X, (X + 1) ** 2, X], X + 1),
        ("equal_calls", X + 3, X + 3),
        ("equal_values", [2 * X + 1, 2 * X, X + 1], X),
        ("aliases", X, X + 1),
        ("constants", [np.ones(4), X + 2], X),
    ],
)
def test_writes_happen_as_written_on_every_call(model, name, result, x_afterwards):
    for _ in range(2):
        x = X.copy()
        np.testing.assert_array_equal(model[name](x), result)
        np.testing.assert_array_equal(x, x_afterwards)


def test_the_result_is_the_callers_tensor(model):
    x, y = tensor(X), tensor(X)
    same, old = relax.VirtualMachine(model)["with_a_new_result"](x, y)
    assert same == x and old != y
    assert (old == y).all() and x.tolist() == (X + 2 * X[::-1]).tolist()


def test_strided_overlapping_and_read_only_arguments(model):
    whole = np.repeat(X, 2)
    model["with_a_new_result"](whole[::2], whole[::2])
    assert whole.reshape(4, 2).T.tolist() == [(X + 2 * X[::-1]).tolist(), X.tolist()]
    frozen = np.broadcast_to(X, 4)
    assert model["with_a_new_result"](frozen, X)[0].tolist() == [6, 5, 4, 3]
    assert frozen.tolist() == [0, 1, 2, 3]


def test_a_program_manages_its_own_memory(model):
    whole, a, b = model["own_memory"](X)
    assert whole.tolist() == [0, 0, 0, 0, 9, 6, 3, 0]
    assert (a.tolist(), b.tolist()) == ([1] * 4, [0] * 4)


def test_such_programs_are_printed_and_pickled(model):
    tensel.ir.assert_structural_equal(from_source(Writes.script(show_meta=True)), Writes)
    assert "R.Call" not in Writes.script()
    x = X.copy()
    assert np.shares_memory(pickle.loads(pickle.dumps(model))["equal_calls"](x), x)


@pytest.mark.parametrize(
    ("indices", "results", "message"),
    [
        ([0], [Vector, Vector], "2 results, but 1"),
        ([0, 0], [Vector, Vector], "each just once"),
        ([-1], [Vector], "must name arguments"),
        ([1], [Vector], "not that of an argument"),
        ([0], [R.Tensor((5,), "float32")], "so it cannot be"),
    ],
)
def test_wrong_indices_are_refused(indices, results, message):
    callee, x = Writes.get_global_var("increment"), relax.Var("x", Vector)
    with pytest.raises(ModelError, match=message):
        relax.BlockBuilder().normalize(relax.call_tir_inplace(callee, [x], indices, results))


def test_every_call_of_python_is_made_in_order():
    seen = []

    @tensel.register_global_func("test.double", override=True)
    def double(x):
        x *= 2
        return x

    @R.function
    def main(x: R.Tensor(dtype="float32"), note: R.Callable([R.Tensor], R.Tuple([]))):
        _a = note(R.add(x, x))
        _b = R.call_pure_packed("test.double", x, sinfo_args=R.Tensor)
        _c = note(R.add(x, x))
        y = R.add(x, R.const(0, "float32"))
        return R.call_inplace_packed("test.double", y, inplace_indices=0, sinfo_args=R.Tensor)

    x = X.copy()
    assert tensel.compile(main)(x, seen.append).tolist() == (4 * X).tolist()
    np.testing.assert_array_equal([*seen, x], [2 * X, 4 * X, 2 * X])


def test_a_view_reads_the_same_bytes_and_stays_inside_them():
    @R.function
    def main(x: Vector, offset: R.Prim("int64")):
        return R.memory.view(x, R.shape([2]), "int32", offset)

    view = tensel.compile(main)
    assert view(X, 8).tolist() == X[2:].view("int32").tolist()
    for offset in 12, -4:
        with pytest.raises(ArgumentError, match="does not fit in 16 bytes"):
            view(X, offset)
    with pytest.raises(ModelError, match="exceeds"):
        relax.BlockBuilder().normalize(R.memory.view(relax.Var("x", Vector), dtype="int64"))
