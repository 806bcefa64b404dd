import re

import pytest

from tensel import IRModule, ir, relay, tir
from tensel.error import ModelError
from tensel.ir.traversal import find_all
from tensel.relay import (
    Any,
    Clause,
    Function,
    FuncType,
    If,
    Let,
    Match,
    TensorType,
    Tuple,
    TupleType,
    const,
    var,
)
from tensel.relay.transform import InferType

INT, FLOAT, BOOL = map(relay.scalar_type, ("int32", "float32", "bool"))
a, b = relay.TypeVar("a"), relay.TypeVar("b")
prelude = relay.Prelude()
List, cons, nil = prelude.mod.get_type("List")
Option, some, none = prelude.mod.get_type("Option")
x, y, f = var("x"), var("y"), var("f")
g, h = relay.GlobalVar("g"), relay.GlobalVar("h")


def infer(expr, **functions):
    module = IRModule.from_expr(expr, functions)
    main = InferType()(relay.Prelude(module).mod)["main"]
    return main if isinstance(expr, Function) else main.body


def type_of(expr, **functions):
    return infer(expr, **functions).checked_type


def tensor(*shape):
    return var("t", shape=shape)


def identity():
    value = var("v", a)
    return Function([value], value, None, [a])


def case(constructor, *names):
    return relay.PatternConstructor(constructor, map(relay.PatternVar, names))


def test_everything_is_filled_in_and_the_input_is_left_alone():
    given = Let(f, Function([x], x + const(1)), prelude.map(f, cons(const(1), nil())))
    typed = infer(given)
    assert typed.checked_type == List(INT) and typed.body.type_args == (INT, INT)
    assert typed.var.type_annotation == FuncType([INT], INT) and typed.value.ret_type == INT
    assert typed.var.vid is f and f.type_annotation is None
    assert not find_all([e.checked_type for e in find_all(typed, relay.Expr)], relay.IncompleteType)
    ir.assert_structural_equal(infer(typed), typed)
    with pytest.raises(ModelError, match="run InferType"):
        _ = given.checked_type


def test_sharing_and_annotated_variables_are_kept():
    shared = relay.exp(t := tensor(2))
    typed = infer(shared + shared)
    assert typed.args[0] is typed.args[1] and typed.args[0].args[0] is t


def test_each_call_chooses_the_type_parameters():
    program = Let(f, identity(), Tuple([f(const(1)), f(Tuple([]))]))
    assert type_of(program) == TupleType([INT, TupleType([])])
    assert type_of(relay.Call(nil, [], None, [BOOL])) == List(BOOL)
    assert type_of(prelude.map(some, cons(const(1.0), nil()))) == List(Option(FLOAT))
    assert type_of(If(const(True), identity(), Function([x], x + x))(const(1))) == INT


def test_types_that_come_late_reach_what_waits_for_them():
    first = Function([x], -relay.TupleGetItem(x, 0))
    assert type_of(first(Tuple([const(1.0), const(1)]))) == FLOAT
    assert type_of(Function([f], f(const(1)), BOOL)).arg_types == (FuncType([INT], BOOL),)
    assert infer(relay.nn.dense(tensor(2, 3), y, units=5)).args[1].checked_type == TensorType(
        (5, 3)
    )


def test_mutual_generic_recursion_needs_no_result_type():
    def skipping(param, other):
        xs, head, rest = var("xs", List(param)), var("head"), var("rest")
        clauses = [Clause(case(cons, head, rest), other(rest)), Clause(case(nil), xs)]
        return Function([xs], Match(xs, clauses), None, [param])

    assert type_of(g(cons(const(1), nil())), g=skipping(a, h), h=skipping(b, g)) == List(INT)


def test_a_call_may_complete_a_generic_signature():
    program = Let(f, Function([var("v", a), y], y, None, [a]), f(const(1), const(2.0)))
    assert type_of(program) == FLOAT


def test_references():
    cell = Let(
        x,
        relay.RefCreate(nil()),
        Tuple([relay.RefWrite(x, cons(const(1), nil())), relay.RefRead(x)]),
    )
    assert type_of(cell) == TupleType([TupleType([]), List(INT)])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_each_call_chooses_the_symbols(dtype):
    n, m = tir.SizeVar("n", dtype), tir.SizeVar("m", "int32")
    p, q = tensor(n), tensor(n)
    join = Function([p, q], relay.concatenate([p, q], 0))
    assert type_of(g(tensor(3), tensor(3)), g=join) == TensorType((6,))
    assert type_of(g(tensor(Any()), tensor(Any())), g=join) == TensorType((Any(),))
    assert type_of(g(tensor(m), tensor(m)), g=Function([p, q], p + q)) == TensorType((m,))
    with pytest.raises(ModelError, match=r"argument 2 has type Tensor\[\(4\).*Tensor\[\(3\)"):
        infer(g(tensor(3), tensor(4)), g=join)


def test_any_suits_every_size():
    either = If(const(True), tensor(Any(), Any()), tensor(Any(), 1))
    assert type_of(either) == TensorType((Any(), 1))


def related(name, *args):
    c = relay.TypeVar("c")
    relation = relay.TypeRelation(ir.EnvFunc.get(f"tvm.relay.type_relation.{name}"), [a, b, c], 2)
    return var("f", FuncType([a, b], c, [a, b, c], [relation]))(*args)


def test_relations():
    assert type_of(related("Broadcast", tensor(5, 1, Any(), Any()), tensor(4, 3, 1))) == TensorType(
        (5, 4, 3, Any())
    )
    assert type_of(related("Identity", x, const(1))) == INT


def leak():
    cell, value = var("cell"), var("v", a)
    store = Function([value], relay.RefWrite(cell, cons(value, nil())), None, [a])
    return Let(cell, relay.RefCreate(nil()), store)


one = const(1)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (If(one, one, one), "the condition has type int32, but bool is expected\n    if (1) {"),
        (If(const(True), one, const(1.0)), "a branch has type float32, but int32 is expected"),
        (cons(one, one), "argument 2 has type int32, but List[int32] is expected\n    Cons(1, 1)"),
        (tensor(2) + tensor(3), "add cannot take Tensor[(2), float32] and Tensor[(3), float32]"),
        (Function([], one, BOOL), "the body has type int32, but bool is expected"),
        (Let(var("v", BOOL), one, one), "the value of %v has type int32, but bool is expected"),
        (Let(f, Function([x], x), Tuple([f(one), f(const(True))])), "has type bool, but int32"),
        (Function([], Let(x, x + one, x)), "%x is used where nothing binds it"),
        (Function([], Tuple([Let(x, one, shared := x + one), shared])), "nothing binds it"),
        (Function([var("v", a)], one), "a is not a type parameter of any function"),
        (Function([v := var("v", a)], v, b, [a, b]), "the body has type a, but b is expected"),
        (Function([x], x(x)), "a type cannot contain itself"),
        (Function([x], x), "known only as ?: add an annotation\n    %x"),
        (prelude.hd(nil()), "known only as"),
        (one(one), "the callee has type int32, but a function is expected"),
        (some(one, one), "fn [A](A) -> Option[A] cannot take 2 arguments"),
        (relay.TupleGetItem(one, 0), "has type int32, but a tuple is expected"),
        (relay.TupleGetItem(Tuple([one]), 1), "(int32,) has no field 1"),
        (relay.RefRead(one), "the reference has type int32, but ref(?) is expected"),
        (relay.RefWrite(relay.RefCreate(one), const(True)), "written has type bool, but int32"),
        (Match(some(one), [Clause(case(none), one)]), "the match has no case for Some(_)"),
        (Match(one, [Clause(case(none), one)]), "matched has type int32, but Option[?]"),
        (Match(some(one), [Clause(case(some), one)]), "the pattern Some does not fit"),
        (var("v", List()), "the number of arguments of List is 1, not 0"),
        (var("v", List), "List has kind AdtHandle"),
        (h(), "the module has no function 'h'"),
        (relay.Constructor("Many", [], Option)(), "Option has no constructor Many"),
        (related("Broadcast", tensor(2), tensor(3)), "do not broadcast"),
        (related("Broadcast", tensor(), one), "one dtype, not float32 and int32"),
        (related("Identity", tensor(), one), "has type float32, but int32 is expected"),
        (leak(), "the type parameter a escapes into %cell"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_errors(expr, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        infer(expr)


def test_a_list_that_stays_empty_needs_no_annotation():
    assert relay.create_executor(mod=prelude.mod).evaluate(prelude.length(nil())) == 0


def test_a_global_cannot_take_on_its_callers_type_parameter():
    value = var("v", a)
    with pytest.raises(ModelError, match="a caller's type parameter, a"):
        infer(Function([value], g(value), None, [a]), g=Function([x], x))
