import itertools

import pytest

from tensel import ir, relax, tir
from tensel.error import ModelError
from tensel.relax import FuncStructInfo as Func
from tensel.relax import PrimStructInfo as Prim
from tensel.relax import ShapeStructInfo as Shape
from tensel.relax import TensorStructInfo as Tensor
from tensel.relax import TupleStructInfo as Tuple
from tensel.relax.analysis import (
    BaseCheckResult,
    derive_call_ret_struct_info,
    erase_to_well_defined,
    struct_info_base_check,
    struct_info_lca,
)

L0, L1, L2, PASS = BaseCheckResult
n, m = tir.Var("n", "int64"), tir.Var("m", "int64")
s = relax.Var("s", Shape(ndim=1))
OBJECT, GPU = relax.ObjectStructInfo(), ir.VDevice("cuda")
EXTERN = relax.ExternFunc("f").struct_info

BASE_CHECKS = [
    (OBJECT, Tensor(), PASS),
    (Tensor(), OBJECT, L1),
    (Tensor(), Shape(), L0),
    (Tensor(dtype=""), Tensor([n], "int8"), PASS),
    (Tensor(), Tensor(dtype=""), L1),
    (Tensor(), Tensor(dtype="int8"), L0),
    (Tensor(ndim=1), Tensor(), L1),
    (Tensor(ndim=1), Tensor([1, 1]), L0),
    (Tensor(ndim=1), Tensor(dtype="", ndim=2), L1),
    (Tensor(vdevice=GPU), Tensor(), L1),
    (Tensor(vdevice=GPU), Tensor(vdevice=ir.VDevice()), L0),
    (Tensor([2]), Tensor(ndim=1), L2),
    (Tensor([n, 2]), Tensor([m, 3]), L0),
    (Tensor([n]), Tensor([2]), L2),
    (Tensor([n * 2]), Tensor([n + n]), PASS),
    (Tensor(s), Tensor(s), PASS),
    (Tensor(s), Tensor([n]), L2),
    (Shape(ndim=1), Shape(), L1),
    (Shape([n]), Shape(ndim=1), L2),
    (Shape([1]), Shape([2]), L0),
    (Prim("int32"), Prim("int64"), L0),
    (Prim("int64"), Prim(value=n), PASS),
    (Prim(value=n), Prim("int64"), L2),
    (Prim(value=1), Prim(value=2), L0),
    (Tuple([OBJECT]), Tuple([]), L0),
    (Tuple([Tensor([n]), Tensor(ndim=1)]), Tuple([Tensor([m]), Tensor()]), L1),
    (Func([], OBJECT), Func([], OBJECT, purity=False), L0),
    (Func([Tensor([n])], Tensor([n]), purity=False), Func([Tensor([m])], Tensor([m])), PASS),
    (Func([Tensor(ndim=1)], OBJECT), Func([Tensor()], OBJECT), L2),
    (Func([OBJECT], OBJECT), Func([], OBJECT), L0),
    (Func([], OBJECT, purity=False), Func.opaque_func(), L2),
    (Func.opaque_func(ret=Tensor()), Func([], Shape()), L0),
    (EXTERN, Func.opaque_func(), L2),
]


@pytest.mark.parametrize(("base", "derived", "result"), BASE_CHECKS, ids=str)
def test_the_base_check_says_how_far_apart_two_are(base, derived, result):
    assert struct_info_base_check(base, derived) == result


@pytest.mark.parametrize(
    ("a", "b", "joined"),
    [
        (Tensor(), Shape(), OBJECT),
        (Tensor([n, 2]), Tensor([n, 3]), Tensor(ndim=2)),
        (Tensor([n]), Tensor([n], "int8", GPU), Tensor([n], "")),
        (Tensor([n]), Tensor([n, n]), Tensor()),
        (Shape([n]), Shape([m]), Shape(ndim=1)),
        (Prim(value=1), Prim(value=2), Prim("int64")),
        (Prim("int32"), Prim("int64"), OBJECT),
        (Tuple([Tensor([1])]), Tuple([Tensor([2])]), Tuple([Tensor(ndim=1)])),
        (Tuple([]), Tuple([OBJECT]), OBJECT),
        (Func([], Shape()), Func([], Tensor(), False), Func([], OBJECT, False)),
        (Func([], Shape()), Func([OBJECT], Shape()), Func.opaque_func(ret=Shape(), purity=True)),
    ],
    ids=str,
)
def test_the_join_keeps_what_both_share(a, b, joined):
    assert struct_info_lca(a, b) == struct_info_lca(b, a) == joined


def test_a_join_is_a_base_of_both_sides():
    infos = [info for base, derived, _ in BASE_CHECKS for info in (base, derived)]
    for a, b in itertools.product(infos, repeat=2):
        joined = struct_info_lca(a, b)
        assert struct_info_base_check(joined, a) == struct_info_base_check(joined, b) == PASS, (
            a,
            b,
        )


def test_erasing_substitutes_and_simplifies():
    erased = erase_to_well_defined(Tuple([Tensor([n + 1]), Prim(value=m * 2)]), {n: m - 1, m: 3})
    assert erased == Tuple([Tensor([m]), Prim(value=6)])


def test_one_unknown_symbol_drops_the_shape_and_keeps_the_rest():
    info = Tensor([n, m], "int8", GPU)
    assert erase_to_well_defined(info, {n: n}) == Tensor(None, "int8", GPU, 2)
    assert erase_to_well_defined(Tensor(s)) == Tensor(ndim=1)
    assert erase_to_well_defined(Tensor(s), var_map={s: relax.ShapeExpr([4])}) == Tensor([4])
    assert erase_to_well_defined(Func([info], info)) == Func([info], info)


def result_of(function, *infos, sinfo_args=()):
    arguments = [relax.Var("arg", info) for info in infos]
    call = relax.Call(relax.Var("f", function), arguments, sinfo_args=sinfo_args)
    return derive_call_ret_struct_info(function, call, relax.BlockBuilder())


def test_a_bare_symbol_binds_at_its_first_occurrence():
    function = Func([Tensor([n]), Tensor([n])], Tensor([n * 2]))
    assert result_of(function, Tensor([3]), Tensor([m])) == Tensor([6])


def test_a_compound_or_unknown_dimension_binds_nothing():
    assert result_of(Func([Tensor([n + 1])], Tensor([n])), Tensor([3])) == Tensor(ndim=1)
    assert result_of(Func([Tensor([n])], Tensor([n])), Tensor(ndim=1)) == Tensor(ndim=1)


@pytest.mark.parametrize(
    ("infos", "message"),
    [
        ([Tensor([3])], "takes 2 arguments, not 1"),
        ([Tensor([3]), Tensor([4])], r"argument 1 must be a float32 tensor of shape \(3\)"),
        ([Tensor(), Tensor([4])], "argument 0 must be"),
    ],
)
def test_arguments_that_cannot_fit_are_refused(infos, message):
    with pytest.raises(ModelError, match=message):
        result_of(Func([Tensor([n]), Tensor([n])], OBJECT), *infos)


def test_an_extern_function_returns_what_the_call_says():
    assert result_of(EXTERN) == OBJECT
    assert result_of(EXTERN, sinfo_args=[Shape()]) == Shape()
    assert result_of(EXTERN, sinfo_args=[Shape(), OBJECT]) == Tuple([Shape(), OBJECT])


def test_a_dimension_is_known_not_to_be_negative():
    assert Tensor([tir.max(n, 0)]).is_base_of(Tensor([n]))
    assert not Prim(value=tir.max(n, 0)).is_base_of(Prim(value=n))
