import random

import pytest

from tensel import ir, relax, tir
from tensel.relax import FuncStructInfo as Func
from tensel.relax import PrimStructInfo as Prim
from tensel.relax import ShapeStructInfo as Shape
from tensel.relax import TensorStructInfo as Tensor
from tensel.relax import TupleStructInfo as Tuple
from tensel.relax import analysis
from tensel.script import from_source

n, m = tir.Var("n", "int64"), tir.Var("m", "int64")
s = relax.Var("s", Shape(ndim=1))

MAIN = from_source("""
@R.function(pure=False)
def main(x: R.Tensor(("n",), "float32"), w: R.Tensor(("k",), "float32")):
    R.func_attr({"num_input": 1})
    n, m = T.int64(), T.int64()
    with R.dataflow():
        a = R.exp(w)
        b = R.multiply(a, a)
        dead = R.add(b, x)
        R.output(b)

    @R.function(pure=False)
    def inner(y: R.Tensor((n,), "float32")):
        shown = R.print(y, b)
        return y

    b = R.match_cast(x, R.Tensor((m,), "float32"))
    size = R.shape([m])
    result = inner(x)
    return result
""")
INNER = MAIN.body.bindings[3].value


def names(variables):
    return " ".join(each.name_hint for each in variables)


def test_variables_are_listed_in_order():
    assert names(analysis.bound_vars(MAIN)) == "x w a b dead y shown inner b size result"
    assert names(analysis.free_vars(MAIN)) == ""
    assert names(analysis.free_vars(MAIN.body)) == "w x"
    assert names(analysis.free_vars(INNER)) == "b"
    assert names(analysis.all_vars(INNER)) == "y b shown"


def test_symbols_are_free_outside_their_scope():
    assert names(analysis.defined_symbolic_vars(MAIN)) == "n k m"
    assert names(analysis.free_symbolic_vars(MAIN)) == ""
    assert names(analysis.free_symbolic_vars(MAIN.body)) == "k n"
    info = Tuple([Tensor([n + 1, m, 2, m]), Prim(value=n * 2)])
    assert names(analysis.tir_vars_in_struct_info(info)) == "n m"
    assert names(analysis.definable_tir_vars_in_struct_info(info)) == "m"
    ir.assert_structural_equal(analysis.collect_non_negative_expressions(info), [n + 1, m])


def test_bindings_are_found_by_name_by_variable_and_by_use():
    assert len(analysis.name_to_binding(MAIN)["b"]) == 2
    assert names(analysis.get_var2val(MAIN)) == "a b dead inner shown size result"
    chain = analysis.udchain(MAIN.body.blocks[0])
    found = {var.name_hint: names(users) for var, users in chain.items()}
    assert found == {"w": "a", "a": "b", "b": "dead", "x": "dead", "dead": ""}


def test_operands_are_visited_first():
    seen = []
    analysis.post_order_visit(INNER, lambda expr: seen.append(type(expr).__name__))
    assert seen == ["Op", "StringImm", "Var", "Var", "Call", "Var", "SeqExpr", "Function"]


def test_to_define_an_impure_function_is_pure():
    assert analysis.contains_impure_call(MAIN) and analysis.contains_impure_call(INNER)
    assert not analysis.contains_impure_call(MAIN, own_name=MAIN.body.bindings[3].var)


def test_unused_bindings_go_but_effects_and_checks_stay():
    pruned = analysis.remove_all_unused(MAIN)
    assert names(analysis.bound_vars(pruned)) == "x w a b y shown inner b result"


def test_what_needs_only_weights_is_computable_at_compile_time():
    assert names(analysis.computable_at_compile_time(MAIN)) == "w a b"


def test_recursion_is_found_in_groups():
    calls = {"a": "b", "b": "ce", "c": "a", "d": "da", "e": ""}
    module = ir.IRModule(
        {
            name: relax.Function([], [*map(relax.GlobalVar, callees)])
            for name, callees in calls.items()
        }
    )
    assert sorted(map(names, analysis.detect_recursion(module))) == ["a b c", "d"]


def test_static_types_forget_dimensions():
    info = Func([Tensor([n], "int8"), Shape([n, 2]), Prim(value=n)], Tuple([Func.opaque_func()]))
    assert analysis.get_static_type(info) == relax.FuncType(
        [relax.TensorType(1, "int8"), relax.ShapeType(2), ir.PrimType("int64")],
        relax.TupleType([relax.PackedFuncType()]),
    )


def random_info(rng, depth=2):
    def dims():
        return [rng.choice([1, 2, n, m, n + n, n * 2]) for _ in range(rng.randrange(3))]

    def several():
        return [random_info(rng, depth - 1) for _ in range(rng.randrange(3))]

    dtype, device = rng.choice(["", "int8", "float32"]), rng.choice([None, None, ir.VDevice()])
    makers = [
        relax.ObjectStructInfo,
        lambda: Prim(rng.choice(["int32", "int64"])),
        lambda: Prim(value=rng.choice([1, 2, n])),
        lambda: Shape(dims()),
        lambda: Shape(ndim=rng.randrange(-1, 2)),
        lambda: Tensor(rng.choice([dims(), dims(), s]), dtype, device),
        lambda: Tensor(None, dtype, device, rng.randrange(-1, 2)),
    ]
    composite = [
        lambda: Tuple(several()),
        lambda: Func(several(), random_info(rng, depth - 1), rng.random() < 0.5),
        lambda: Func.opaque_func(ret=random_info(rng, depth - 1), purity=rng.random() < 0.5),
        lambda: relax.ExternFunc("f").struct_info,
    ]
    return rng.choice(makers + composite * 2 * depth)()


@pytest.mark.parametrize("seed", range(4))
def test_a_join_is_a_base_of_both_sides_in_either_order(seed):
    rng = random.Random(seed)
    infos = [random_info(rng) for _ in range(50)]
    for a in infos:
        assert analysis.struct_info_lca(a, a) == a
        assert analysis.erase_to_well_defined(a).is_base_of(a)
        for b in infos:
            joined = analysis.struct_info_lca(a, b)
            assert joined.is_base_of(a) and joined.is_base_of(b), (a, b, joined)
