import os
import subprocess
import sys

import numpy as np
import pytest

from tensel import ir, relax, te, tir
from tensel.ir.structural import exact_key, fingerprint
from tensel.tir.stmt import Allocate

x, y = tir.Var("x"), tir.Var("y")


def assert_same(a, b, **options):
    ir.assert_structural_equal(a, b, **options)
    ir.assert_structural_equal(b, a, **options)
    assert ir.structural_hash(a) == ir.structural_hash(b)


def assert_different(a, b, **options):
    assert not ir.structural_equal(a, b, **options)
    assert not ir.structural_equal(b, a, **options)


def loop(var, value, extent=4):
    return tir.For(var, 0, extent, tir.ForKind.SERIAL, tir.Evaluate(value))


def fill(name="A", size=None):
    size = tir.Var("n") if size is None else size
    buffer, i = tir.decl_buffer([size], name=name), tir.Var("i")
    return tir.PrimFunc([buffer], tir.For(i, 0, size, 0, tir.BufferStore(buffer, 1.0, [i])))


def test_bound_variables_may_be_renamed():
    assert_same(loop(x, x + 1), loop(y, y + 1))
    assert_same(fill("A"), fill("B"))


def test_free_variables_may_be_renamed_only_on_request():
    assert_different(x + 1, y + 1)
    assert_same(x + 1, y + 1, map_free_vars=True)


def test_a_renaming_is_one_to_one():
    assert_different(x + y, x + x, map_free_vars=True)
    assert_different(loop(x, x), loop(y, x))


def test_a_renaming_of_free_variables_holds_across_scopes():
    i = tir.Var("i")
    assert_different([loop(i, x), loop(i, x)], [loop(i, x), loop(i, y)], map_free_vars=True)


def test_a_variable_keeps_its_class_and_dtype():
    assert_different(x, tir.SizeVar("x"), map_free_vars=True)
    assert_different(x, tir.Var("x", "int64"), map_free_vars=True)


def test_a_loop_that_is_used_twice_equals_two_loops():
    shared, z = loop(x, x + 1), tir.Var("z")
    assert_same(tir.SeqStmt([shared, shared]), tir.SeqStmt([loop(y, y + 1), loop(z, z + 1)]))

    def nested(first, second):
        return tir.SeqStmt([first, tir.LetStmt(z, 0, second)])

    assert_same(nested(shared, shared), nested(loop(x, x + 1), loop(y, y + 1)))


def test_functions_that_share_variables_equal_functions_that_do_not():
    shared = fill()
    assert_same(ir.IRModule({"f": shared, "g": shared}), ir.IRModule({"g": fill(), "f": fill()}))


def test_a_definition_does_not_define_the_variables_of_its_size():
    def allocation(size):
        return Allocate(tir.decl_buffer([size]), tir.Evaluate(0))

    def total(size):
        k = te.reduce_axis((0, size))
        return te.sum(k, k)

    for build in allocation, total:
        assert_same(build(x), build(x))
        assert_different(build(x), build(y))


def test_match_cast_defines_its_symbols():
    data = relax.Var("data", relax.TensorStructInfo(ndim=1))

    def cast(name):
        size = tir.Var(name, "int64")
        info = relax.TensorStructInfo([size])
        block = relax.BindingBlock([relax.MatchCast(relax.Var(name, info), data, info)])
        return relax.SeqExpr([block], relax.ShapeExpr([size]))

    assert_same(cast("n"), cast("m"))


def test_floats_compare_by_their_bits():
    assert_different(tir.const(0.0), tir.const(-0.0))
    assert_same(tir.const(float("nan")), tir.const(float("nan")))
    assert_different(relax.const([0.0]), relax.const([-0.0]))


def test_constants_compare_by_dtype_shape_and_elements_in_any_layout():
    data = np.arange(6, dtype="int32").reshape(2, 3)
    assert_same(relax.Constant(data.T), relax.Constant(data.T.copy()))
    assert_different(relax.Constant(data), relax.Constant(data.reshape(3, 2)))
    assert_different(relax.Constant(data), relax.Constant(data.view("uint32")))


def test_spans_do_not_count():
    assert_same(tir.Add(x, 1, ir.Span("a.py", 1)), x + 1)


def test_the_error_shows_the_way_to_the_difference():
    with pytest.raises(ValueError, match=r"<root>\.body\.value\.b\.value:\n1\nagainst\n2"):
        ir.assert_structural_equal(loop(x, x + 1), loop(y, y + 2))


def test_the_hash_tells_the_order_of_variables():
    assert ir.structural_hash([x, y, x - y]) != ir.structural_hash([x, y, y - x])


def test_deep_and_much_shared_expressions_compare():
    def doubled():
        expr = x
        for _ in range(3000):
            expr = expr + expr
        return expr

    assert_same(doubled(), doubled())


def test_the_hash_is_the_same_in_every_process():
    program = (
        "from tensel import ir, tir; print(ir.structural_hash(tir.exp(tir.Var('x') * 0.5) + 1))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert int(printed) == ir.structural_hash(tir.exp(x * 0.5) + 1)


def test_an_exact_key_counts_variables_by_identity():
    assert exact_key(x + 1) == exact_key(x + 1)
    assert exact_key(x + 1) != exact_key(tir.Var("x") + 1)


def test_fingerprints_ignore_names_and_nothing_else():
    def kernel(name="x", size=4, factor=2.0, callee="f", transposed=False):
        data = te.placeholder([size, size], "float32", name)

        def element(i, j):
            value = data[j, i] if transposed else data[i, j]
            return tir.Call("float32", ir.GlobalVar(callee), [value * factor])

        return te.create_prim_func([data, te.compute([size, size], element)])

    assert fingerprint(kernel()) == fingerprint(kernel(name="y"))
    changes = [{}, {"size": 5}, {"callee": "g"}, {"transposed": True}]
    changes += [{"factor": each} for each in (3.0, 0.0, -0.0)]
    assert len({fingerprint(kernel(**each)) for each in changes}) == len(changes)
