"""What becomes of dimensions and of the conditions of shape rules."""

import numpy as np
import pytest

import tensel
from tensel import relax, te, tir, topi
from tensel.error import ModelError
from tensel.ir import assert_structural_equal


def ones(*shape):
    return np.ones(shape, "float32")


def test_int32_dimensions_give_the_function_that_one_would_write():
    x, y = (te.placeholder((te.var("n"), 4)),) * 2
    k = te.reduce_axis((0, 4))
    doubled = te.compute(x.shape, lambda i, j: x[i, j] + y[i, j])
    written = te.compute(x.shape[:1], lambda i: te.max(doubled[i, k], axis=k))
    assert_structural_equal(
        te.create_prim_func([x, topi.max(x + y, 1)]), te.create_prim_func([x, written])
    )


def test_shapes_that_cannot_fit_are_refused_at_once():
    with pytest.raises(ModelError, match="cannot broadcast 3 against 4"):
        te.placeholder((3,)) + te.placeholder((4,))


def test_a_loop_function_checks_what_was_not_proved():
    a, b = te.placeholder((2, te.var("n"))), te.placeholder((te.var("m"), 2))
    product = tensel.compile(te.create_prim_func([a, b, topi.matmul(a, b) + 1]))
    product(ones(2, 3), ones(3, 2), result := ones(2, 2))
    assert (result == 4).all()
    with pytest.raises(tensel.TenselError, match="must agree, but got n = 3 and m = 1"):
        product(ones(2, 3), ones(1, 2), result)


@pytest.mark.parametrize("in_graph", [True, False])
def test_a_graph_checks_what_was_not_proved(in_graph):
    x, y = (relax.Var(n, relax.TensorStructInfo([tir.Var(n, "int64")], "float32")) for n in "nm")
    builder = relax.BlockBuilder()
    with builder.function("main", [x, y]):
        with builder.dataflow():
            if in_graph:
                call = builder.call_te(topi.add, x, y)
            else:
                function, *rest = relax.utils.gen_call_tir_inputs(topi.add, x, y)
                call = relax.call_tir(builder.add_func(function, "add"), *rest)
            total = builder.emit_output(call)
        builder.emit_func_output(total)
    assert ("assert" in builder.get()["add"].script()) != in_graph
    add = tensel.compile(builder.get())
    assert add(ones(3), ones(1)).tolist() == [2, 2, 2]
    with pytest.raises(tensel.TenselError, match="cannot broadcast n = 3 against m = 2"):
        add(ones(3), ones(2))


def test_an_index_out_of_range_is_an_error():
    x, at = te.placeholder((3,)), te.placeholder((1,), "int32")
    take = tensel.compile(te.create_prim_func([x, at, topi.take(x, at)]))
    with pytest.raises(tensel.TenselError, match="index 3 is out of range"):
        take(ones(3), np.int32([3]), ones(1))


def test_scalar_operands_may_read_tensors():
    x = te.placeholder((3,))
    shifted = x - x[0]
    squares = te.compute((3,), lambda i: topi.multiply(shifted[i], shifted[i]))
    tensel.compile(te.create_prim_func([x, squares]))(np.float32([1, 3, 4]), result := ones(3))
    assert result.tolist() == [0, 4, 9]


def test_a_check_of_int32_sizes_tells_later_proofs_about_the_widened_ones():
    a, b = te.placeholder((2, te.var("n"))), te.placeholder((te.var("m"), 2))
    function = te.create_prim_func([a, b, topi.matmul(a, b)], "int64")
    assert_structural_equal(function.body.condition, tir.EQ(*function.shape_vars))


def test_views_and_transposes_add_no_division_and_no_block():
    x = te.placeholder((te.var("n"), 1, 4))
    rows = topi.squeeze(x)
    written = te.compute(rows.shape, lambda i, j: x[i, 0, j])
    assert_structural_equal(te.create_prim_func([x, rows]), te.create_prim_func([x, written]))
    assert topi.nn.dense(rows, rows).op.input_tensors == [rows]
