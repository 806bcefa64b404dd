import pytest

from tensel import ir, relax, te, tir
from tensel.error import ModelError
from tensel.relax import BlockBuilder, op
from tensel.relax import TensorStructInfo as Tensor
from tensel.relax.analysis import well_formed

n, m = tir.Var("n", "int64"), tir.Var("m", "int64")
x, flag = relax.Var("x", Tensor([n, 4])), relax.Var("flag", Tensor([], "bool"))


def build(body, params=(x,)):
    builder = BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(body(builder))
    assert well_formed(builder.get())
    return builder.get()


def operators(function):
    return [each.value.op.name.removeprefix("relax.") for each in function.body.bindings]


def test_nested_calls_are_bound_in_order_and_a_shared_one_once():
    shared = op.exp(x)
    main = build(lambda _: op.log(shared) + shared)["main"]
    assert operators(main) == ["exp", "log", "add"]
    assert main.ret_struct_info == Tensor([n, 4])
    assert main.attrs["global_symbol"] == "main"


def test_a_chain_of_calls_may_be_as_long_as_a_graph():
    chain = x
    for _ in range(2000):
        chain = -chain
    assert len(build(lambda _: chain)["main"].body.bindings) == 2000


def test_only_outputs_outlive_a_dataflow_block():
    def body(builder):
        with builder.dataflow():
            inner = op.exp(x)
            output = builder.emit_output(inner + x)
        return inner + output

    dataflow, rest = build(body)["main"].body.blocks
    assert [type(each.var) for each in dataflow.bindings] == [relax.DataflowVar, relax.Var]
    assert len(rest.bindings) == 2  # `inner` is computed again.


def test_neighbouring_blocks_merge_and_empty_ones_go():
    def body(builder):
        result = x
        for _ in range(2):
            with builder.dataflow():
                result = builder.emit_output(-result)
        return result

    assert [len(block.bindings) for block in build(body)["main"].body.blocks] == [2]


def test_a_symbol_from_match_cast_does_not_reach_the_result():
    main = build(lambda builder: builder.match_cast(x, Tensor([m, 4])))["main"]
    assert main.body.body.struct_info == Tensor([m, 4])
    assert main.body.struct_info == main.ret_struct_info == Tensor(ndim=2)


def test_branches_keep_their_calls_and_join_their_results():
    main = build(lambda _: relax.If(flag, op.exp(x), op.permute_dims(x)), [x, flag])["main"]
    (binding,) = main.body.bindings
    assert len(binding.value.true_branch.bindings) == 1
    assert binding.var.struct_info == Tensor(ndim=2)


def test_a_branch_forgets_its_own_symbols_but_not_those_from_outside():
    def cast(size):
        var = relax.Var("cast", Tensor([size, 4]))
        return relax.SeqExpr([relax.BindingBlock([relax.MatchCast(var, x, var.struct_info)])], var)

    main = build(lambda _: relax.If(flag, cast(m), cast(n)), [x, flag])["main"]
    choice = main.body.bindings[0].value
    assert choice.true_branch.struct_info == Tensor(ndim=2)
    assert choice.false_branch.struct_info == Tensor([n, 4])


@pytest.mark.parametrize("nest", [lambda _, value: -value, lambda b, value: -b.emit(value)])
def test_a_nested_sequence_is_flattened(nest):
    inner, output = relax.DataflowVar("inner"), relax.Var("output")
    bindings = [relax.VarBinding(inner, op.exp(x)), relax.VarBinding(output, op.log(inner))]
    sequence = relax.SeqExpr([relax.DataflowBlock(bindings)], output)
    main = build(lambda builder: nest(builder, sequence))["main"]
    calls = [each.value for each in main.body.bindings if isinstance(each.value, relax.Call)]
    assert [call.op.name for call in calls] == ["relax.exp", "relax.log", "relax.negative"]


def test_tuples_are_leaves_and_their_items_are_bound():
    def body(builder):
        pair = builder.emit((x, op.exp(x)))
        assert isinstance(builder.lookup_binding(pair), relax.Tuple)
        assert builder.lookup_binding(x) is None
        first, second = pair
        return first + second

    values = [type(each.value) for each in build(body)["main"].body.bindings]
    assert values == [relax.Call, relax.Tuple, relax.TupleGetItem, relax.TupleGetItem, relax.Call]


def test_parameters_may_be_given_last():
    builder = BlockBuilder()
    with builder.function("f", pure=False, private=True):
        assert BlockBuilder.current() is builder
        name = builder.emit_func_output(builder.emit(-x), [x])
    assert BlockBuilder.current() is None
    assert name.struct_info == relax.FuncStructInfo([x.struct_info], x.struct_info, purity=False)
    assert "global_symbol" not in builder.get()["f"].attrs


def double(a):
    return te.compute(a.shape, lambda *i: a[i] * 2)


def test_equal_kernels_are_added_once_and_others_get_new_names():
    def body(builder):
        twice = builder.emit_te(double, builder.emit_te(double, x))
        return builder.emit_te(double, op.permute_dims(twice))

    module = build(body)
    assert [var.name_hint for var in module.get_global_vars()] == ["double", "double1", "main"]
    assert module["double"].shape_vars[0] is not n
    assert module["main"].ret_struct_info == Tensor([4, n])


def test_a_symbol_that_no_dimension_defines_is_passed_to_the_kernel():
    module = build(lambda builder: builder.emit_te(double, op.reshape(x, [n * 4])))
    ir.assert_structural_equal(module["main"].body.bindings[-1].value.args[2], relax.ShapeExpr([n]))
    assert isinstance(module["double"].arguments[-1], tir.Var)


def in_dataflow(builder):
    with builder.dataflow():
        builder.emit_func_output(x)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: None, "ended without emit_func_output"),
        (lambda b: b.emit_output(x), "belongs in a dataflow block"),
        (in_dataflow, "belongs after the dataflow block"),
        (lambda b: b.emit_func_output(x, [x]), "give the parameters once"),
        (lambda b: [b.emit_func_output(x), b.emit_func_output(x)], "one output"),
        (lambda b: b.emit(x + flag), "^add: "),
        (lambda b: b.emit(x[0]), "only a tuple can be indexed"),
        (lambda b: b.emit(relax.Var("y")), "'y' has no struct info"),
        (lambda b: b.emit(relax.If(x, x, x)), "a condition must be a single value"),
        (lambda b: b.emit(relax.If(flag, x + flag, x)), "add: "),
        (lambda b: b.emit(relax.GlobalVar("g")(x)), "no function 'g'"),
        (lambda b: b.match_cast(x, Tensor([n, 5])), "can never be"),
        (lambda b: b.emit_te(double, relax.Var("y", Tensor())), "needs known shapes"),
    ],
)
def test_misuse_is_refused_and_the_builder_stays_usable(misuse, message):
    builder = BlockBuilder()
    with pytest.raises(ModelError, match=message), builder.function("broken", [x]):
        misuse(builder)
    with pytest.raises(ModelError, match="no block to emit into"):
        builder.emit(x)
    with builder.function("main", [x]):
        builder.emit_func_output(-x)
    assert well_formed(builder.get()["main"])


def test_a_refused_branch_leaves_the_open_block_as_it_was():
    def body(builder):
        before = builder.emit(op.exp(x))
        with pytest.raises(ModelError):
            builder.emit(relax.If(flag, op.log(x) + flag, x))
        return -before

    assert operators(build(body, [x, flag])["main"]) == ["exp", "negative"]


def test_a_kernel_makes_way_for_a_function_of_its_name():
    builder = BlockBuilder()
    for name, kernel in ("first", "second"), ("second", "second"):
        own = relax.Var("x", Tensor([len(name)]))
        with builder.function(name, [own]):
            builder.emit_func_output(builder.call_te(double, own, primfunc_name_hint=kernel))
    module = builder.finalize()
    assert well_formed(module)
    assert [name for name, _ in module.definitions] == ["first", "second", "second1", "second2"]


def test_a_kernel_that_the_module_came_with_is_reused():
    module = build(lambda builder: builder.emit_te(double, x))
    assert BlockBuilder(module).add_func(module["double"], "other").name_hint == "double"


def test_a_kernel_call_that_does_not_fit_is_built_but_is_not_well_formed():
    builder = BlockBuilder(build(lambda builder: builder.emit_te(double, x)))
    with builder.function("main", [x]):
        kernel = builder.get().get_global_var("double")
        builder.emit_func_output(relax.call_tir(kernel, [x], Tensor([n, 5])))
    assert not well_formed(builder.get())
