import numpy as np
import pytest

from tensel import relax, tir
from tensel.error import ModelError
from tensel.relax import FuncStructInfo as Func
from tensel.relax import PrimStructInfo as Prim
from tensel.relax import ShapeStructInfo as Shape
from tensel.relax import TensorStructInfo as Tensor

n = tir.Var("n", "int64")


def test_a_tensor_is_float32_of_unknown_rank_by_default():
    assert (Tensor().dtype, Tensor().ndim, Tensor().get_shape()) == ("float32", -1, None)
    assert Tensor().is_unknown_ndim() and Tensor(dtype=None).is_unknown_dtype()


def test_literal_dimensions_become_int64():
    assert {dim.dtype for dim in Tensor([1, np.int32(2), tir.const(3), n]).shape} == {"int64"}


def test_a_shape_variable_gives_its_rank_and_values():
    info = Tensor(relax.Var("s", Shape([n, 2])))
    assert info.ndim == 2 and info.get_shape()[0] is n


def test_struct_info_compares_by_structure_and_symbols_by_identity():
    assert len({Tensor([n, 2]), Tensor([n, 2])}) == 1
    assert Tensor([n]) != Tensor([tir.Var("n", "int64")])


def test_struct_info_is_written_once():
    var = relax.Var("x")
    with pytest.raises(ModelError, match="has no struct info"):
        relax.get_struct_info(var)
    relax.update_struct_info(var, relax.TupleStructInfo([]))
    assert relax.has_void_struct_info(var)
    assert relax.match_struct_info(var, Tensor) is None
    with pytest.raises(ModelError, match="already has struct info"):
        relax.update_struct_info(var, Tensor())


def test_const_copies_and_narrows_unless_given_a_dtype():
    data = np.ones(2)
    constant, wide = relax.const(data), relax.const(data, "float64")
    data[0] = 5
    assert constant.struct_info == Tensor([2], "float32")
    assert wide.array.dtype == np.float64 and wide.array.tolist() == [1, 1]


def test_python_numbers_as_prim_values():
    assert relax.PrimValue(True).struct_info == Prim("int64", 1)
    assert relax.PrimValue(0.1).value.dtype == "float32"
    assert relax.Tuple([0.1])[0].value.value == 0.1


def test_the_body_refines_the_declared_return():
    x = relax.Var("x", Tensor([n]))
    assert relax.Function([x], x, Tensor(ndim=1)).struct_info == Func([Tensor([n])], Tensor([n]))


def test_the_return_mentions_only_symbols_of_the_parameters():
    assert relax.Function([], relax.ShapeExpr([n])).ret_struct_info == Shape(ndim=1)


def test_the_shape_of_a_tensor_is_read_only_when_it_is_unknown():
    known = relax.Var("x", Tensor([n]))
    assert relax.get_shape_of(known) is known.struct_info.shape
    assert relax.get_shape_of(relax.Var("y", Tensor())).op.name == "relax.shape_of"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Tensor([2], ndim=1), "either a shape or ndim"),
        (lambda: Shape(ndim=-2), "cannot be -2"),
        (lambda: Tensor([tir.Var("i")]), "must be int64, not int32"),
        (lambda: Tensor(relax.Var("x", Tensor())), "a variable that holds a shape"),
        (lambda: Prim(), "needs a dtype or a value"),
        (lambda: Prim("int32", n), "the value is int64"),
        (lambda: relax.TupleStructInfo([3]), "expected struct info, not int"),
        (lambda: Func.opaque_func(ret=Tensor(), derive_func="f"), "not both"),
        (lambda: relax.const(2**31), "does not fit in int32"),
        (lambda: relax.Function([relax.Var("x")], relax.const(1)), "'x' needs struct info"),
        (lambda: relax.TupleGetItem(relax.Tuple([relax.const(1)]), 1), "outside the tuple of 1"),
        (lambda: relax.const(1)(), "only an operator or a function can be called"),
        (lambda: relax.const(1) + 1, "wrap 1 in const"),
    ],
)
def test_a_bad_node_is_refused(build, message):
    with pytest.raises(ModelError, match=message):
        build()
