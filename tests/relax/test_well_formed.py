"""Each program breaks one rule, and must get that one message."""

import pytest

from tensel import ir, relax, tir
from tensel.relax import BindingBlock, DataflowBlock, DataflowVar, Var, VarBinding, op
from tensel.relax import TensorStructInfo as Tensor
from tensel.relax.analysis.well_formed import violations, well_formed
from tensel.relax.struct_info import prim_func_struct_info

n, m = tir.Var("n", "int64"), tir.Var("m", "int64")
INFO = Tensor([n])
x, flag = Var("x", INFO), Var("flag", Tensor([], "bool"))
y, z, inner = Var("y", INFO), Var("z", INFO), DataflowVar("inner", INFO)
anything = Var("anything", relax.ObjectStructInfo())
KERNEL = tir.PrimFunc([tir.decl_buffer([tir.Var("size", "int64")])], tir.SeqStmt([]))
relax.update_struct_info(KERNEL, prim_func_struct_info(KERNEL))


def typed(expr, info=INFO):
    relax.update_struct_info(expr, info)
    return expr


def block(*pairs, kind=BindingBlock):
    return kind(each if isinstance(each, relax.Binding) else VarBinding(*each) for each in pairs)


def dataflow(*pairs):
    return block(*pairs, kind=DataflowBlock)


def sequence(*blocks, result=x):
    return typed(relax.SeqExpr(blocks, result), result.struct_info)


def function(*blocks, result=x, params=(x, flag), **options):
    return relax.Function(params, sequence(*blocks, result=result), **options)


def branch(*blocks, cond=flag):
    return typed(relax.If(cond, sequence(*blocks), sequence()))


def impure():
    return typed(relax.ExternFunc("log")(x), relax.ObjectStructInfo())


def cast():
    return relax.MatchCast(Var("cast", Tensor([m])), x, Tensor([m]))


def with_kernel(*inputs):
    module = ir.IRModule({"kernel": KERNEL})
    call = typed(relax.call_tir(module.get_global_var("kernel"), inputs, INFO))
    module["main"] = function(block((y, call)))
    return module


def alone(param):
    return function(params=[param], result=param)


def local_recursion():
    again = Var("again", relax.FuncStructInfo([INFO], INFO))
    local = function(block((z, typed(again(y)))), params=[y], result=z)
    return function(block((again, local)))


constant = relax.const(1)
BROKEN = [
    ("a Call has no struct info", function(block((y, op.exp(x))))),
    ("the variable y has no struct info", function(block((Var("y"), x)))),
    ("the variable y is said to be", function(block((y, flag)))),
    ("a call is said to be", function(block((y, typed(x.astype("int8")))))),
    ("but is declared", function(ret_struct_info=Tensor(dtype="int8"))),
    ("has no function g", function(block((anything, typed(relax.GlobalVar("g")))))),
    ("'other' is not the function's name", function(attrs={"global_symbol": "other"})),
    ("y is not defined here", function(block((z, y), (y, x)))),
    ("y is not defined here", function(block((y, y)))),
    ("y is defined more than once", function(block((y, x), (y, x)))),
    ("y is not defined here", function(block((z, branch(block((y, x))))), result=y)),
    ("m is not defined here", function(result=relax.ShapeExpr([m]))),
    ("m is not defined here", function(params=[x, Var("w", Tensor([m + 1]))])),
    (
        "m is not defined here",
        function(block((z, branch(block(cast())))), result=relax.PrimValue(m)),
    ),
    ("flag is defined more than once", ir.IRModule({"f": alone(flag), "g": alone(flag)})),
    ("n is defined in f too", ir.IRModule({"f": alone(x), "g": alone(y)})),
    ("inner is defined outside a dataflow block", function(block((inner, x)))),
    ("inner is not defined here", function(dataflow((inner, x)), result=inner)),
    ("inner is not defined here", function(dataflow((inner, x)), dataflow((y, inner)))),
    ("cannot hold an If", function(dataflow((y, branch())))),
    ("block cannot hold an impure call", function(dataflow((anything, impure())), is_pure=False)),
    ("an argument must be bound", function(block((y, typed(-typed(-x)))))),
    ("a condition must be bound", function(block((y, branch(cond=typed(x > x)))))),
    ("its fields must be bound", function(block((anything, relax.Tuple([typed(-x)]))))),
    ("a result must be bound", function(result=typed(-x))),
    ("a callee must be bound", function(block((y, typed(function(params=[])()))))),
    ("a SeqExpr can only be", function(block((y, sequence())))),
    ("a loop function cannot be inline", function(block((anything, KERNEL)))),
    ("a pure function cannot hold an impure call", function(block((anything, impure())))),
    ("declared impure", function(is_pure=False, attrs={"relax.force_pure": True})),
    ("call_tir: the function takes 1 arguments, not 2", with_kernel(x)),
]


@pytest.mark.parametrize(("message", "program"), BROKEN, ids=[message for message, _ in BROKEN])
def test_a_broken_rule_is_logged_alone(message, program, caplog):
    assert not well_formed(
        program if isinstance(program, ir.IRModule) else ir.IRModule({"f": program})
    )
    (logged,) = caplog.messages
    assert message in logged


SOUND = {
    "dataflow output": function(dataflow((inner, typed(-x)), (y, inner)), result=y),
    "looser annotation": function(block((anything, typed(-x)))),
    "symbol from match_cast": function(block(cast()), result=relax.ShapeExpr([m])),
    "compound before bare": alone(Var("w", Tensor([m + 1, m]))),
    "nested tuples": function(result=relax.Tuple([x, relax.Tuple([constant])])),
    "impure function": function(block((anything, impure())), is_pure=False),
    "forced purity": function(block((anything, impure())), attrs={"relax.force_pure": True}),
    "local recursion": local_recursion(),
    "kernel call": with_kernel(),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_the_rules_allow_passes(name):
    assert violations(SOUND[name]) == []


def test_struct_info_can_be_waived():
    assert well_formed(function(block((Var("y"), op.exp(x)))), check_struct_info=False)


def test_a_violation_has_the_span_of_its_binding():
    span = ir.Span("model.py", 7)
    assert [each.span for each in violations(function(block(VarBinding(z, y, span))))] == [span]
