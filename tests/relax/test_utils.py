import numpy as np

import tensel
from tensel import relax, tir, topi
from tensel.ir import assert_structural_equal


def vector(name):
    return relax.Var(name, relax.TensorStructInfo([tir.Var("n", "int64")], "float32"))


def test_a_copy_has_new_parameters_and_the_same_free_variables():
    x, free = vector("x"), vector("free")
    function = relax.BlockBuilder().normalize(relax.Function([x], relax.Tuple([x, free])))
    copy = relax.utils.copy_with_new_vars(function)
    assert_structural_equal(copy, function)
    assert copy.params[0] is not x and list(copy.body.body) == [copy.params[0], free]


def test_an_empty_function_has_its_signature():
    x = vector("x")
    function = relax.Function.create_empty([x], x.struct_info, is_pure=False)
    expected = relax.FuncStructInfo([x.struct_info], x.struct_info, False)
    assert_structural_equal(function.struct_info, expected)


def test_a_tensor_expression_can_name_its_gradient():
    builder, x = relax.BlockBuilder(), vector("x")
    with builder.function("main", [x]):
        gradient = {"te_grad_name": "scaled", "te_grad_kwargs": {"k": 3}}
        call = builder.call_te_with_grad(topi.multiply, x, rhs=3, **gradient)
        builder.emit_func_output(call)
    assert (call.op.name, call.attrs.te_grad_name) == ("relax.call_tir_with_grad", "scaled")
    assert tensel.compile(builder.get())(np.float32([1, 2])).tolist() == [3, 6]


def test_a_private_function_does_not_replace_another_of_its_name():
    builder = relax.BlockBuilder()
    with builder.function("step", [], private=True):
        first = builder.emit_func_output(relax.const(1))
    with builder.function("step", [], private=True):
        second = builder.emit_func_output(first() + first())
    with builder.function("main", []):
        builder.emit_func_output(second())
    assert tensel.compile(builder.finalize())() == 2
