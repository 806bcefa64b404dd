"""Programs with closures, effects, calls of Python, and unknown ranks."""

import numpy as np
import pytest
from programs import assert_close, normal

import tensel
from tensel import relax
from tensel.driver import build
from tensel.driver.inspection import show
from tensel.error import ArgumentError, ModelError
from tensel.script import from_source
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T


def registered(name):
    return tensel.register_global_func(f"test.{name}", override=True)


def test_python_runs_between_native_segments():
    registered("reverse")(lambda x, label, times: x.numpy()[::-1] * times * len(label))

    @R.function(pure=False)
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        y = R.exp(x)
        z = R.call_packed("test.reverse", y, "ab", n + 1, sinfo_args=R.Tensor((n,), "float32"))
        return R.add(z, y), R.shape([n * 2])

    x = normal(5)
    total, shape = tensel.compile(main)(x)
    assert_close(total, np.exp(x)[::-1] * 12 + np.exp(x))
    assert shape == (10,)


def test_what_python_returns_is_checked_and_what_it_raises_passes_through():
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        return R.call_pure_packed("test.any", x, sinfo_args=R.Tensor((n + 1,), "float32"))

    model = tensel.compile(main)
    for function, error, message in [
        (None, ArgumentError, "no function is registered as 'test.any'"),
        (lambda x: x, ArgumentError, r"of the result of 'test.any' must be n \+ 1 = 3, not 2"),
        (lambda x: np.zeros(3), ArgumentError, "must have dtype float32, not float64"),
        (lambda x: {}["key"], KeyError, "key"),
    ]:
        if function is not None:
            registered("any")(function)
        with pytest.raises(error, match=message):
            model([1.0, 2.0])
    registered("any")(lambda x: np.append(x, x[:1]))
    assert model([1.0, 2.0]).tolist() == [1, 2, 1]


def test_a_name_is_not_registered_twice_by_accident():
    registered("taken")(len)
    with pytest.raises(ArgumentError, match="override=True"):
        tensel.register_global_func("test.taken", abs)


def test_destination_passing():
    @registered("tile")
    def tile(x, wide, total):
        wide.copyfrom(np.tile(x.numpy(), 2))
        total[...] = x.sum()

    @R.function
    def main(x: R.Tensor(("n",), "int32")):
        n = T.int64()
        infos = R.call_dps_packed(
            "test.tile", (x,), [R.Tensor((n * 2,), "int32"), R.Tensor((), "int32")]
        )
        return R.add(infos[0], infos[1])

    assert tensel.compile(main)([1, 2]).tolist() == [4, 5, 4, 5]


def test_none_within_a_value_is_shown():
    assert repr(tensel.runtime.RefValue((None, 1))) == "ref((None, 1))"


def test_print_and_assert(capsys):
    @R.function(pure=False)
    def main(x: R.Tensor((), "int32")):
        R.print(x, (x, R.shape([2, 3])))
        R.assert_op(R.less(x, R.const(5)), [x], format="{} is too large")
        R.print(R.add(x, x), format="twice: {}")
        return x

    model = tensel.compile(main)
    assert model(3) == 3
    assert capsys.readouterr().out == "3 (3, (2, 3))\ntwice: 6\n"
    with pytest.raises(AssertionError, match="7 is too large"):
        model(7)


@I.ir_module
class Closures:
    @R.function
    def adder(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        square = R.multiply(x, x)

        @R.function
        def add(y: R.Tensor((n,), "float32")) -> R.Tensor((n,), "float32"):
            return R.add(square, y)

        return add

    @R.function
    def twice(
        f: R.Callable((R.Tensor((2,), "float32"),), R.Tensor((2,), "float32")),
        x: R.Tensor((2,), "float32"),
    ):
        return f(f(x))

    @R.function
    def scale(x: R.Tensor((2,), "float32"), by: R.Tensor((), "float32")):
        return R.multiply(x, by)

    @R.function
    def tripled(x: R.Tensor((2,), "float32")):
        triple = R.make_closure(Closures.scale, (R.const(3.0),))
        return R.invoke_pure_closure(triple, (x,), sinfo_args=R.Tensor((2,), "float32"))

    @R.function
    def triangle(top: R.Tensor((), "int64")):
        one = R.const(1, "int64")

        @R.function
        def total(i: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
            if R.less(i, top):
                result = R.add(i, total(R.add(i, one)))
            else:
                result = i
            return result

        return total(one)


def test_closures_capture_and_cross_into_python():
    model = tensel.compile(Closures)
    add = model["adder"]([2.0, 3.0])
    assert add([1.0, 1.0]).tolist() == [5, 10]
    assert model["twice"](add, [0.0, 0.0]).tolist() == [8, 18]
    assert model["twice"](lambda x: x * 2, [1.0, 2.0]).tolist() == [4, 8]
    assert model["tripled"]([1.0, 2.0]).tolist() == [3, 6]
    with pytest.raises(ArgumentError, match="input 'y' must be n = 2, not 3"):
        add([1.0, 1.0, 1.0])


def test_recursion_does_not_depend_on_pythons_stack():
    assert tensel.compile(Closures)["triangle"](3000) == 3000 * 3001 // 2


def test_unknown_ranks_and_dtypes_compile_once_each_and_sizes_never(monkeypatch):
    @R.function
    def main(x: R.Tensor, y: R.Tensor):
        return R.sum(R.multiply(x, y), axis=-1)

    compiled, specialize = [], build.specialize
    monkeypatch.setattr(build, "specialize", lambda *a: compiled.append(a[2]) or specialize(*a))
    model = tensel.compile(main)
    for shape, dtype in ((3,), "f"), ((8,), "f"), ((2, 3), "f"), ((1, 1), "f"), ((4,), "i"):
        x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        np.testing.assert_array_equal(model(x, x), (x * x).sum(-1, dtype), strict=True)
    assert len(compiled) == 3
    with pytest.raises(ArgumentError, match="one dtype"):
        model(np.ones(2, "f"), np.ones(2, "i"))


def test_loose_annotations_leave_a_function_native():
    @R.function
    def main(x: R.Tensor(("n",), "float32")) -> R.Object:
        y: R.Tensor = R.exp(x)
        z: R.Object = R.add(y, y)
        return z

    assert "segment" not in show(main, "fused")
    assert tensel.compile(main)([0.0]).tolist() == [2]


def test_branches_of_different_rank():
    @R.function
    def main(flag: R.Prim("bool"), x: R.Tensor((2, 2), "float32")):
        if flag:
            y = R.sum(x)
        else:
            y = x
        return R.negative(y), y

    model, x = tensel.compile(main), np.ones((2, 2), np.float32)
    assert model(True, x)[0] == -4
    negated, same = model(False, x)
    assert negated.tolist() == [[-1, -1], [-1, -1]]
    assert not np.shares_memory(same, x)


def test_a_shape_from_data():
    @R.function
    def main(x: R.Tensor((6,), "int32"), sizes: R.Tensor(("rank",), "int64")):
        return R.reshape(x, R.tensor_to_shape(sizes))

    model = tensel.compile(main)
    assert model(list(range(6)), [3, 1, 2]).shape == (3, 1, 2)
    with pytest.raises(ArgumentError, match="numbers of elements"):
        model(list(range(6)), [4, 2])


def test_the_virtual_machine_gives_tensors():
    @R.function
    def main(x: R.Tensor((2,), "float32"), w: R.Tensor((2,), "float32")):
        return R.add(x, w), (x,)

    built = relax.build(tensel.IRModule({"main": main}), "llvm", {"w": np.float32([1, 2])})
    vm, x = (
        relax.VirtualMachine(built, tensel.cpu()),
        tensel.runtime.tensor(np.float32([3, 4])),
    )
    assert vm["main"](x)[0].numpy().tolist() == [4, 6]
    vm.set_input("main", x=x)
    vm.invoke_stateful("main")
    assert vm.get_outputs("main")[1][0].numpy().tolist() == [3, 4]


def test_a_program_that_is_not_well_formed_is_refused():
    stray = relax.Var("stray", R.Tensor((2,), "float32"))
    with pytest.raises(ModelError, match=r"not well formed.*stray"):
        tensel.compile(relax.Function([], relax.op.exp(stray)))


def test_a_closure_passes_on_the_variables_and_symbols_that_only_its_own_closure_names():
    source = """
@R.function
def main(x: R.Tensor(("n",), "float32"), y: R.Tensor("float32", ndim=1)):
    n = T.int64()

    @R.function
    def outer(a: R.Tensor("float32", ndim=1)):
        @R.function
        def inner(b: R.Tensor("float32", ndim=1)):
            c = R.match_cast(b, R.Tensor((n,), "float32"))
            return R.add(c, x)

        return inner(a)

    return outer(y)
"""
    model, x = tensel.compile(from_source(source)), np.arange(3, dtype=np.float32)
    assert model(x, x).tolist() == [0, 2, 4]
    with pytest.raises(ArgumentError, match="must be n = 3, not 2"):
        model(x, x[:2])
