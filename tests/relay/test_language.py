import json
import pickle

import numpy as np
import pytest

from tensel import IRModule, ir, relay
from tensel.error import ModelError
from tensel.relay import (
    Clause,
    Function,
    If,
    Let,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    Tuple,
    analysis,
    const,
    var,
)
from tensel.relay.transform import InferType, InferTypeLocal, function_pass

List, cons, nil = relay.Prelude().mod.get_type("List")
_ = relay.PatternWildcard()
x, y, z = (var(name, "float32") for name in "xyz")
a, b = relay.TypeVar("a"), relay.TypeVar("b")


def test_text():
    t, cell = var("t", shape=(2, relay.Any())), var("cell")
    shared = relay.exp(t)
    branch = If(const(True), relay.expand_dims(shared, 0), relay.RefRead(cell))
    body = Let(cell, relay.RefCreate(Tuple([shared, const(1.5), const(np.ones(2))])), branch)
    assert (
        str(IRModule.from_expr(body))
        == """\
def @main(%t: Tensor[(2, ?), float32]) {
  %0 = exp(%t);
  %1 = (%0, 1.5f, meta[relay.Constant][0]);
  let %cell = ref(%1);
  if (True) {
    expand_dims(%0, axis=0)
  } else {
    %cell^
  }
}"""
    )
    assert str(var("x") + var("x")) == "free_var %x;\nfree_var %x_1;\nadd(%x, %x_1)"


def test_equality_renames_only_what_is_bound():
    def generic(param, result=None):
        value, part = var("v", param), var("part")
        clause = Clause(PatternConstructor(cons, [PatternVar(part), _]), result or part)
        return Function([value], Match(value, [clause]), None, [param])

    assert ir.structural_equal(generic(a), generic(b))
    assert ir.structural_hash(generic(a)) == ir.structural_hash(generic(b))
    assert not ir.structural_equal(generic(a), generic(a, x))
    assert ir.structural_equal(Let(x, z, x), Let(y, z, y)) and not ir.structural_equal(x, y)
    assert relay.FuncType([a], a, [a]) == relay.FuncType([b], b, [b]) != relay.FuncType([b], b)
    assert not ir.structural_equal(*(relay.Call(nil, [], None, [t]) for t in (a, b)))

    def data(param, field):
        return relay.TypeData(List, [param], [relay.Constructor("C", [field], List)])

    assert data(a, a) == data(b, b) != data(b, List(b))


@pytest.mark.parametrize("codec", [(ir.save_json, ir.load_json), (pickle.dumps, pickle.loads)])
def test_a_module_is_stored_whole(codec):
    module = relay.Prelude().mod
    relation = relay.TypeRelation(ir.EnvFunc.get("tensel.relay.type_relation.Identity"), [a, a], 1)
    unused = var("u", relay.FuncType([a], relay.TensorType([relay.Any()]), [a], [relation]))
    cell = relay.RefCreate(relay.clip(x, 0, 1))
    match = Match(
        Tuple([relay.RefWrite(cell, relay.RefRead(cell))]), [Clause(PatternTuple([_]), x)]
    )
    module["main"] = Function([x, unused], Let(var("v", relay.IncompleteType()), x, match))
    loaded = codec[1](codec[0](module))
    ir.assert_structural_equal(loaded, module, map_free_vars=True)
    ir.assert_structural_equal(InferType()(loaded), InferType()(module))
    typed = relay.transform.InferType()
    assert str(typed(loaded)) == str(typed(module)) and loaded.get_constructor(nil.tag) == nil


def test_a_signature_of_version_1_opens():
    document = json.loads(ir.save_json(signature := ir.FuncType([], ir.PrimType("int8"))))
    fields = document["nodes"][-1]["fields"]
    del fields["type_params"], fields["type_constraints"]
    assert ir.load_json(json.dumps(document | {"version": 1})) == signature


def test_data_types_in_modules():
    module = IRModule({}, {List: relay.Prelude().mod[List]})
    assert module.clone().get_type("List") == (List, cons, nil) and nil.tag == cons.tag + 1
    with pytest.raises(ModelError, match="no data type 'Tree'; it has 'List'"):
        module.get_type("Tree")
    module["map"] = Function([], const(1))
    with pytest.raises(ModelError, match="both define 'map'"):
        relay.Prelude(module)


def test_the_shared_global_variable_calls_relay_too():
    assert ir.structural_equal(ir.GlobalVar("f")(x), relay.GlobalVar("f")(x))


def test_variables():
    program = Tuple([Let(x, y, x + z), Match(z, [Clause(PatternVar(w := var("w")), w)])])
    assert analysis.free_vars(program) == [y, z] and analysis.bound_vars(program) == [x, w]
    assert analysis.all_vars(program) == [x, y, z, w] and analysis.well_formed(program)
    assert not analysis.well_formed(Let(x, y, Let(x, y, x)))
    assert not analysis.well_formed(Tuple([Let(x, y, shared := -x), shared]))
    assert analysis.free_vars(Let(w, Function([], w()), w)) == []
    generic = Function([var("v", a)], nil(), b, [a])
    assert analysis.free_type_vars(generic) == [b] and analysis.bound_type_vars(generic) == [a]
    assert len(analysis.all_type_vars(generic, relay.Prelude().mod)) == 3
    seen = []
    analysis.post_order_visit(total := x + x, seen.append)
    assert seen == [total.op, x, total]


def test_bind():
    bound = relay.bind(Function([x, y], x + y), {x: const(1.0)})
    ir.assert_structural_equal(bound, Function([y], const(1.0) + y))
    with pytest.raises(ModelError, match="cannot replace %x"):
        relay.bind(Let(x, y, x), {x: z})


def test_unmatched_cases():
    def missing(*patterns):
        match = Match(x, [Clause(pattern, x) for pattern in patterns])
        return sorted(map(str, analysis.unmatched_cases(match, relay.Prelude().mod)))

    empty = PatternConstructor(nil)
    assert missing() == ["_"] and missing(empty, PatternVar(y)) == []
    assert missing(PatternConstructor(cons, [_, empty])) == ["Cons(_, Cons(_, _))", "Nil"]
    assert missing(PatternTuple([empty, _]), PatternTuple([_, empty])) == [
        "(Cons(_, _), Cons(_, _))"
    ]


def test_scope_builder():
    builder = relay.ScopeBuilder()
    total = builder.let(("total", x.type_annotation), x + y)
    with pytest.raises(ModelError, match="needs a result"):
        builder.get()
    with builder.if_scope(x < y):
        builder.ret(total)
    with pytest.raises(ModelError, match="followed by an else_scope"):
        builder.get()
    with builder.else_scope():
        builder.ret(x)
    ir.assert_structural_equal(builder.get(), Let(z, x + y, If(x < y, z, x)))


class Subtracting(relay.ExprMutator):
    def visit_call(self, call):
        left, right = map(self.visit, call.args)
        return left - right


def test_a_mutator_in_a_pass():
    @function_pass(opt_level=0)
    def subtracting(function, module, context):
        return Subtracting().visit(function)

    result = subtracting(IRModule.from_expr(Let(z, x + y, z)))["main"]
    ir.assert_structural_equal(result.body, Let(z, x - y, z))
    assert result.checked_type.ret_type == x.type_annotation
    assert relay.ExprMutator().visit(result) is result


def test_operands_must_be_expressions():
    with pytest.raises(TypeError, match=r"wrap it in relay\.const"):
        x + 1


def lets(count):
    builder, value = relay.ScopeBuilder(), x
    for _ in range(count):
        value = builder.let("v", value + x)
    builder.ret(value)
    return builder.get()


def nest(step, start=x):
    def build(count):
        value = start
        for _ in range(count):
            value = step(value)
        return value

    return build


CHAINS = {
    "lets": lets,
    "shared calls": nest(lambda value: value + value),
    "branches": nest(lambda value: If(const(True), x, value)),
    "tuples": nest(lambda value: Tuple([value, value])),
    "constructors": nest(lambda value: cons(x, value), nil()),
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.slow
def test_nothing_recurses_on_length(chain):
    program, twin = (CHAINS[chain](10_000) for _ in range(2))
    assert ir.structural_equal(program, twin) and 10_000 <= str(program).count("\n") < 50_000
    assert relay.ExprMutator().visit(program) is program
    typed = InferType()(relay.Prelude(IRModule.from_expr(program)).mod)["main"]
    assert typed.params == (x,) and typed.body.checked_type is typed.ret_type


@pytest.mark.slow
def test_a_long_program_is_stored():
    program = Function([x], lets(10_000))
    assert ir.structural_equal(ir.load_json(ir.save_json(program)), program)
    assert InferTypeLocal(lets(3)) == x.type_annotation
