# ruff: noqa: F841, RET504, RUF059  (A script is not read as Python is.)
"""What the statements of a graph function mean."""

import numpy as np
import pytest
from programs import normal

import tensel
from tensel import ir, relax, te, tir
from tensel.relax import op
from tensel.script import from_source
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T

VECTOR = R.Tensor(("n",), "float32")


def names(function):
    return [binding.var.name_hint for binding in function.body.bindings]


def test_a_function_is_what_the_builder_makes():
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), y: R.Tensor(("n * 2",), "float32")):
        """A docstring is passed over."""
        R.func_attr({"num_input": 1})
        n = T.int64()
        with R.dataflow():
            a = R.exp(x) + x
            a = R.reshape(a, (n * 4,))
            R.output(a)
        return a, y

    n, builder = tir.Var("n", "int64"), relax.BlockBuilder()
    x, y = relax.Var("x", R.Tensor((n, 4), "float32")), relax.Var("y", R.Tensor([n * 2], "float32"))
    with builder.function("main", [x, y], {"num_input": 1}):
        with builder.dataflow():
            a = builder.emit_output(op.reshape(builder.emit(op.exp(x) + x), [n * 4]))
        builder.emit_func_output([a, y])
    ir.assert_structural_equal(main, builder.get()["main"])


@pytest.mark.parametrize(
    ("text", "built"),
    {
        "-x ** y": lambda x, y: op.negative(op.power(x, y)),
        "x @ y // x": lambda x, y: op.floor_divide(op.matmul(x, y), x),
        "x == y": op.equal,
        "x < y <= x": lambda x, y: op.logical_and(x < y, y <= x),
        "not (x != y or x > y)": lambda x, y: op.logical_not(
            op.logical_or(op.not_equal(x, y), x > y)
        ),
        "~x & y << x": lambda x, y: op.bitwise_and(op.bitwise_not(x), op.left_shift(y, x)),
        "R.split(x, 2)[-1]": lambda x, y: op.split(x, 2)[1],
        'x.astype("int8") if 1 < 2 else y': lambda x, y: op.astype(x, "int8"),
    }.items(),
)
def test_operators(text, built):
    head = "@R.function(private=True)\ndef f(x: S, y: S):\n    return "
    info = R.Tensor((2, 2), "int32")
    x, y = relax.Var("x", info), relax.Var("y", info)
    expected = relax.BlockBuilder().normalize(relax.Function([x, y], built(x, y)))
    ir.assert_structural_equal(from_source(head + text, {"S": info}), expected)


def test_struct_info_is_a_value_too():
    assert R.Tensor() == relax.TensorStructInfo(dtype="")
    assert R.Tensor("int8", ndim=2) == relax.TensorStructInfo(None, "int8", ndim=2)
    assert R.Tensor([2], vdevice="cuda:1").vdevice == ir.VDevice("cuda", 1)
    assert R.Tuple([R.Object, R.Shape]) == R.Tuple(R.Object(), R.Shape(ndim=-1))
    assert R.Prim(value=0.5) == relax.PrimStructInfo("float32", tir.const(0.5))
    assert R.Callable() == relax.FuncStructInfo.opaque_func()
    assert R.Callable(R.Shape, R.Object) == relax.FuncStructInfo([R.Shape()], R.Object(), True)
    n, twice = R.Tensor(("n", "n * 2")).shape
    ir.assert_structural_equal(twice, n * 2)


def test_symbols_may_come_in_any_order_and_from_any_kind_of_parameter():
    width, m = 3, "not a symbol"

    @R.function
    def f(
        x: R.Tensor(("T.max(m, k) + width", "min(k, 4)")),
        s: R.Shape(["m"]),
        k: R.Prim(value="k"),
        scale: R.Prim("float32", value="scale"),
    ):
        m = T.int64(is_size_var=True)
        return R.shape([m + 1])

    x, s, k, scale = (param.struct_info for param in f.params)
    m, k = s.values[0], k.value
    ir.assert_structural_equal(x.shape.values, [tir.max(m, k) + 3, tir.min(k, 4)])
    assert (type(m), scale.value.dtype) == (tir.SizeVar, "float32")
    assert f.ret_struct_info == R.Shape([m + 1])


def test_captured_struct_info_takes_the_symbols_of_each_function():
    @I.ir_module
    class Module:
        @R.function
        def f(x: VECTOR, y: R.Tensor(("n",), "float32")) -> VECTOR:
            return x + y

        @R.function
        def g(x: VECTOR):
            return x

    (first, second), (third,) = ([p.struct_info.shape[0] for p in Module[k].params] for k in "fg")
    assert first is second and first is not third


def test_a_captured_symbol_is_the_one_that_the_body_declares():
    n = T.int64()

    @R.function
    def f(x: R.Tensor((n,), "float32")):
        return R.reshape(x, [n, 1])

    assert f.ret_struct_info.shape[0] is n and n.name == "n"


def test_an_annotation_replaces_what_is_inferred_but_not_what_a_variable_is():
    @R.function
    def f(x: VECTOR):
        a: R.Tensor(ndim=1) = R.exp(x)
        b: R.Object = x
        c: R.Object
        c = x
        return a

    a, b, c = f.body.bindings
    assert a.var.struct_info == a.value.struct_info == f.ret_struct_info == R.Tensor(ndim=1)
    assert (b.var.struct_info, c.var.struct_info) == (f.params[0].struct_info, R.Object())


def test_match_cast_defines_symbols():
    @R.function
    def f(x: R.Tensor("float32")):
        m, n = T.int64(), T.int64()
        R.match_cast(R.shape_of(x), R.Shape([m, n]))
        y = R.match_cast(x, R.Tensor((m, n), "float32"))
        return R.reshape(R.match_cast(y, R.Tensor(("k", n), "float32")), [-1])

    kinds = [type(binding) for binding in f.body.bindings]
    assert kinds.count(relax.MatchCast) == 3 and f.ret_struct_info == R.Tensor("float32", ndim=1)
    np.testing.assert_array_equal(tensel.compile(f)(normal(2, 3)), normal(2, 3).ravel())


def test_unpacking_computes_a_call_once():
    @R.function
    def f(x: R.Tensor((6,), "float32")):
        a, *rest = R.split(x, 3)
        (b, c), d = rest, 1
        return c, b, d

    assert names(f) == ["gv", "a", "b", "c", "d"]
    c, b, d = tensel.compile(f)(np.arange(6, dtype="float32"))
    assert (b.tolist(), c.tolist(), d) == ([2, 3], [4, 5], 1)


def test_python_values_are_named_repeated_over_and_chosen_by():
    weights, use_relu = [relax.const(normal(4, 4, seed=seed)) for seed in range(3)], True

    @R.function
    def f(x: R.Tensor((2, 4), "float32")):
        axis, axes = T.meta_var((1, [1, 0]))
        for weight in weights:
            x = x @ weight
        if use_relu:
            x = R.nn.relu(x)
        x += x
        return R.concat([R.permute_dims(x, axes) for _ in range(2)], axis)

    expected = 2 * np.maximum(
        normal(2, 4) @ weights[0].array @ weights[1].array @ weights[2].array, 0
    )
    np.testing.assert_allclose(tensel.compile(f)(normal(2, 4)), np.tile(expected.T, 2), 1e-4, 1e-4)


def test_branches():
    @R.function
    def f(x: VECTOR, flag: R.Tensor((), "bool")):
        n = T.int64()
        if n > 2:
            y = x + x
        elif flag:
            y = R.concat([x, x])
        else:
            y = x
        if flag:
            return y
        else:  # noqa: RET505
            return -y

    model, one = tensel.compile(f), np.ones(1, "float32")
    assert f.ret_struct_info == R.Tensor("float32", ndim=1)
    assert model(np.ones(3, "float32"), np.array(False)).tolist() == [-2, -2, -2]
    assert model(one, np.array(True)).tolist() == [1, 1]
    assert model(one, np.array(False)).tolist() == [-1]


def test_calls_with_effects_stand_alone(capsys):
    @R.function(pure=False)
    def f(x: R.Tensor((), "int32")):
        if x > R.const(0):
            R.print(x, format="got {}")
        assert x < R.const(9), "too {large}"
        return x

    model = tensel.compile(f)
    assert [model(np.int32(value)) for value in (0, 3)] == [0, 3]
    assert capsys.readouterr().out == "got 3\n"
    with pytest.raises(AssertionError, match=r"too \{large\}"):
        model(np.int32(9))


def test_a_dataflow_variable_hides_an_outer_one_only_in_its_block():
    @R.function
    def f(x: VECTOR):
        with R.dataflow():
            x = R.exp(x)
            y = R.emit(-x)
            R.output(y)
        return x, y

    assert f.body.body[0] is f.params[0]
    kinds = [type(binding.var) for binding in f.body.bindings]
    assert kinds == [relax.DataflowVar, relax.DataflowVar, relax.Var]


@pytest.mark.parametrize(
    "ending", ["return y", "R.output(y)\n  return y", "R.output(y)\n return y"]
)
def test_a_return_in_a_dataflow_block_makes_an_output(ending):
    head = "@R.function\ndef f(x: R.Tensor):\n with R.dataflow():\n  y = R.exp(-x)\n  "
    kinds = [type(binding.var) for binding in from_source(head + ending).body.bindings]
    assert kinds == [relax.DataflowVar, relax.Var]


def test_a_local_function_captures_and_recurses():
    @R.function
    def f(count: R.Tensor((), "int32"), step: R.Tensor((), "int32")):
        @R.function
        def loop(i: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
            if i < count:
                r = loop(i + step)
            else:
                r = i
            return r

        return loop(R.const(0))

    assert "global_symbol" not in f.body.bindings[0].value.attrs
    assert tensel.compile(f)(np.int32(10), np.int32(4)) == 12


def test_a_lone_function_may_call_itself():
    @R.function
    def halve(x: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        return halve(x // R.const(2)) if x > R.const(9) else x

    assert tensel.compile(halve)["halve"](np.int32(100)) == 6


def test_a_macro_is_parsed_where_it_is_called():
    factor = 2.0

    @R.macro
    def scaled(x, power=1):
        y = x * R.const(factor**power)
        return y

    @R.macro(hygienic=False)
    def shifted():
        return x + y  # noqa: F821

    @R.function
    def f(x: VECTOR):
        factor = T.meta_var(5.0)
        y = scaled(scaled(x), power=3)
        return shifted()

    assert tensel.compile(f)(np.ones(1, "float32")).tolist() == [17]


def test_nodes_know_their_place():
    function = from_source("@R.function\ndef f(é: R.Tensor):\n    y = é + R.exp(é)\n    return y")
    inner, outer = function.body.bindings
    places = [function, function.params[0], inner.value, outer.value, outer.var]
    found = [(each.span.line, each.span.column, each.span.end_column) for each in places]
    assert found == [(2, 1, 13), (2, 7, 18), (3, 13, 21), (3, 9, 21), (3, 5, 21)]


def test_emit_te_adds_a_loop_function():
    @I.ir_module
    class Module:
        @R.function
        def main(x: VECTOR):
            return R.emit_te(
                lambda a: te.compute(a.shape, lambda i: a[i] + 1), x, primfunc_name_hint="main"
            )

    assert [var.name_hint for var in Module.get_global_vars()] == ["main", "main1"]
    assert tensel.compile(Module)(np.zeros(2, "float32")).tolist() == [1, 1]
