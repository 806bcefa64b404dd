"""Programs before and after the passes that TVM's users list."""

import textwrap

import numpy as np
import pytest
from programs import graph, m, n, normal, tensor

import tensel
from tensel import relax, te, tir
from tensel.error import ArgumentError
from tensel.ir import IRModule, assert_structural_equal
from tensel.relax import op, transform
from tensel.script import from_source


def main(body, params='x: R.Tensor(("n", 4), "float32")'):
    head = f"@R.function(pure=False)\ndef main({params}):\n    n, m = T.int64(), T.int64()\n"
    return IRModule.from_expr(from_source(head + textwrap.indent(body, "    ")))


def flow(*lines):
    return "with R.dataflow():\n" + "".join(f"    {line}\n" for line in lines)


REWRITES = {
    "aliases": (
        transform.CanonicalizeBindings(),
        "a = x\nb: R.Object = a\nc = R.const(1.0)\nreturn (b, c)",
        "return (x, R.const(1.0))",
    ),
    "a cast that only renames": (
        transform.CanonicalizeBindings(),
        'a = R.match_cast(x, R.Tensor((m, 4), "float32"))\nreturn R.reshape(a, (m * 4,))',
        "return R.reshape(x, (n * 4,))",
    ),
    "a cast that checks": (
        transform.CanonicalizeBindings(),
        'a = R.match_cast(x, R.Tensor((4, n), "float32"))\nreturn a',
        'a = R.match_cast(x, R.Tensor((4, n), "float32"))\nreturn a',
    ),
    "tuples": (
        transform.CanonicalizeBindings(),
        "t = R.split(x, 2, 1)\na = t[0]\nb = t[1]\nu = (a, b)\nv = (b, a)\nw = v[1]\nreturn (u, w)",
        "t = R.split(x, 2, 1)\na = t[0]\nb = t[1]\nv = (b, a)\nreturn (t, a)",
    ),
    "outputs": (
        transform.CanonicalizeBindings(),
        flow("a = R.exp(x)", "b = R.log(a)", "c = b", "R.output(a, c)") + "return c",
        flow("a = R.exp(x)", "b = R.log(a)", "R.output(b)") + "return b",
    ),
    "into blocks": (
        transform.ConvertToDataflow(),
        "a = R.exp(x)\nb = R.log(a)\nR.print(b)\nc = R.exp(b)\nreturn c",
        flow("a = R.exp(x)", "b = R.log(a)", "R.output(b)") + "R.print(b)\nc = R.exp(b)\nreturn c",
    ),
    "into the block beside": (
        transform.ConvertToDataflow(min_size=9),
        flow("a = R.exp(x)", "R.output(a)") + "b = R.log(a)\nreturn b",
        flow("a = R.exp(x)", "b = R.log(a)", "R.output(b)") + "return b",
    ),
    "out of blocks": (
        transform.ToNonDataflow(),
        flow("a = R.exp(x)", "b = R.log(a)", "R.output(b)") + "return R.exp(b)",
        "a = R.exp(x)\nb = R.log(a)\nreturn R.exp(b)",
    ),
    "common values": (
        transform.EliminateCommonSubexpr(),
        "a = R.exp(x)\nb = R.exp(x)\nt = (a, b)\nu = (b, a)\nR.print(u)\nR.print(u)\nreturn u",
        "a = R.exp(x)\nb = a\nt = (a, a)\nu = t\nR.print(t)\nR.print(t)\nreturn t",
    ),
    "common calls": (
        transform.EliminateCommonSubexpr(call_only=True),
        "a = R.exp(x)\nb = R.exp(x)\nt = (a, b)\nu = (b, a)\nreturn u",
        "a = R.exp(x)\nb = a\nt = (a, a)\nu = (a, a)\nreturn u",
    ),
    "a constant shape": (
        transform.FoldConstant(),
        's = R.tensor_to_shape(R.const([1, 2], "int64") * R.const(2, "int64"))\n'
        "return R.reshape(x, s)",
        "return R.reshape(x, (2, 4))",
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrites(name):
    step, before, after = REWRITES[name]
    assert_structural_equal(step(main(before)), main(after))


def test_a_loop_function_on_constants_folds():
    weight = normal(3, 2)
    module = transform.LegalizeOps()(graph(lambda w: op.permute_dims(-w), w=tensor(n, 2)))
    folded = transform.FoldConstant()(transform.BindParams("main", {"w": weight})(module))["main"]
    assert not folded.body.blocks
    assert np.array_equal(folded.body.body.data.numpy(), -weight.T)


def test_values_bind_parameters_and_the_symbols_that_they_settle():
    function = main(
        "return (R.reshape(x, s), p)",
        'x: R.Tensor(("n", "m"), "float32"), s: R.Shape(["m", "n"]), p: R.Prim("int32")',
    )["main"]
    bound = function.bind_params({function.params[1]: (2, 3), "p": 7})
    assert [param.struct_info for param in bound.params] == [tensor(3, 2)]
    assert bound.ret_struct_info.fields[1] == relax.PrimStructInfo("int32", 7)


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        (lambda f: f.bind_params({"w": 1}), "no parameter 'w'; it has 'a', 'b'"),
        (lambda f: f.bind_params({"a": normal(2)}), r"values for \(a\) do not fit"),
        (lambda f: f.bind_params({"b": normal(2), f.params[1]: normal(2)}), "two values"),
        (lambda f: f.bind_symbolic_vars({"k": 1}), "no symbol 'k'; it has 'n', 'm'"),
        (lambda f: transform.BindParams("main", {"b": normal(2)})(calling(f)), "'other' calls it"),
    ],
)
def test_what_cannot_be_bound_is_refused(bind, message):
    with pytest.raises(ArgumentError, match=message):
        bind(graph(op.add, a=tensor(n, m), b=tensor(m))["main"])


def calling(function):
    return IRModule({"main": function, "other": relax.Function([], relax.GlobalVar("main"))})


def test_a_symbol_may_be_bound_to_an_expression_in_others():
    function = graph(op.concat, pair=relax.TupleStructInfo([tensor(n), tensor(m)]))["main"]
    assert function.bind_symbolic_vars({"m": n * 2}).ret_struct_info == tensor(n * 3)


def test_a_rule_of_ones_own_legalises_an_operator():
    def halve(builder, call):
        return builder.call_te(lambda a: te.compute(a.shape, lambda i: a[i] / 2), call.args[0])

    rules = {"relax.exp": halve, "relax.log": lambda builder, call: op.log(op.exp(call.args[0]))}
    module = graph(lambda x: op.tanh(op.log(x)), x=tensor(n))
    module = transform.LegalizeOps(rules, skip_ops=["relax.tanh"])(module)
    assert [each.value.op.name for each in module["main"].body.bindings] == [
        *["relax.call_tir"] * 2,
        "relax.tanh",
    ]
    x = np.array([1, 8], np.float32)
    np.testing.assert_allclose(tensel.compile(module)(x), np.tanh(np.log(x / 2)), 1e-5)


def test_what_cannot_be_legalised_is_logged_on_request(caplog):
    transform.LegalizeOps(enable_warning=True)(graph(op.exp, x=relax.TensorStructInfo()))
    assert caplog.messages == ["relax.exp is not legalised: a rank or dtype is unknown"]


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        (lambda x: x + x, 0),
        (lambda x: op.broadcast_to(x, [2, 4, 4]), 1),
        (op.permute_dims, 2),
        (lambda x: op.sum(x, 0), 3),
        (lambda x: op.matmul(x, x), 4),
    ],
)
def test_patterns(body, pattern):
    module = transform.AnnotateTIROpPattern()(transform.LegalizeOps()(graph(body, x=tensor(4, 4))))
    (kernel,) = (each for _, each in module.definitions if isinstance(each, tir.PrimFunc))
    assert kernel.attrs["op_pattern"] == pattern


def test_an_opaque_function_and_level_zero_keep_calls_apart():
    module = transform.LegalizeOps()(graph(lambda x: op.log(op.exp(x)), x=tensor(n)))
    assert "fused_exp_log" in transform.FuseOps()(module)
    assert "fused_exp_log" not in transform.FuseOps(0)(module)
    with tensel.transform.PassContext(opt_level=0):
        assert "fused_exp_log" not in transform.FuseOps()(module)
    module["exp"] = module["exp"].with_attr("op_pattern", 8)
    assert "fused_exp_log" not in transform.FuseOps()(module)


def test_batch_norm_becomes_arithmetic_on_the_moving_statistics():
    vectors = {name: tensor(3) for name in ("gamma", "beta", "mean", "variance")}

    def norm(training):
        def body(*args):
            return op.nn.batch_norm(*args, axis=1, training=training)[0]

        return graph(body, x=tensor(n, 3, 2), **vectors)

    module = transform.DecomposeOpsForInference()(norm(True))
    assert "batch_norm" not in module.script()
    inputs = normal(2, 3, 2), *(np.exp(normal(3, seed=seed)) for seed in range(4))
    np.testing.assert_allclose(
        tensel.compile(module)(*inputs), tensel.compile(norm(False))(*inputs), 1e-5
    )


def test_entries_and_extern_functions_are_not_dead():
    functions = {name: relax.Function([], relax.const(1)) for name in ("entry", "dead")}
    module = IRModule({**functions, "outside": relax.ExternFunc("outside")})
    kept = transform.DeadCodeElimination(["entry"])(transform.Normalize()(module))
    assert [name for name, _ in kept.definitions] == ["entry", "outside"]


@pytest.mark.parametrize(("argument", "is_closure"), [("x", False), ("w", True)])
def test_a_lifted_function_captures_a_symbol_only_to_check_it(argument, is_closure):
    module = main(
        f"@R.function\ndef f(y: R.Tensor((n,))):\n    return y\nreturn f({argument})",
        'x: R.Tensor(("n",)), w: R.Tensor(("m",))',
    )
    assert ("make_closure" in transform.LambdaLift()(module).script()) == is_closure
