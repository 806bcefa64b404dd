"""Gradients agree with finite differences and with formulas, whatever the program is made of."""

import numpy as np
import pytest

import tensel
from tensel import ir, relay
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.ir.traversal import find_all
from tensel.relay import nn
from tensel.relay.testing import check_grad
from tensel.relay.testing.temp_op_attr import TempOpAttr
from tensel.relay.transform import gradient
from tensel.runtime import ConstructorValue

rng = np.random.default_rng(0)
LIST = "type List[a] { Cons(a, List[a]), Nil }"


def variable(*shape):
    return relay.var("x", shape=shape, dtype="float64")


def differentiated(text, mode="higher_order"):
    """The gradient of @main as a callable, and the module that has it as its new @main."""
    module = relay.parse(text)
    module["main"] = gradient(module.get_global_var("main"), module, mode)
    return relay.create_executor(mod=module).evaluate(), module


def is_first_order(function):
    calls = find_all(function, relay.Call)
    return not find_all(function, relay.RefCreate) and all(isinstance(c.op, ir.Op) for c in calls)


def test_a_network_agrees_with_finite_differences():
    params = x, kernel, weight, bias = (
        variable(2, 1, 4, 4),
        variable(2, 1, 3, 3),
        variable(3, 8),
        variable(3),
    )
    features = nn.batch_flatten(nn.max_pool2d(relay.tanh(nn.conv2d(x, kernel, padding=1)), 2, 2))
    scores = nn.log_softmax(nn.bias_add(nn.dense(features, weight), bias))
    function = relay.Function(params, scores * scores)
    assert is_first_order(gradient(function))
    check_grad(function, scale=1)


@pytest.mark.parametrize("is_taped", [False, True])
def test_operators_on_tuples(is_taped):
    x, y = variable(2, 3), variable(2, 1)
    joined = relay.concatenate([x, y * y], 1)
    left, right = relay.split(relay.RefRead(relay.RefCreate(joined)) if is_taped else joined, 2, 1)
    function = relay.Function([x, y], left * relay.variance(right, 1, True))
    assert is_first_order(gradient(function)) != is_taped
    check_grad(function, scale=1)


def test_check_grad_notices_a_wrong_rule():
    x = variable(3)
    with TempOpAttr("exp", "FPrimalGradient", lambda call, g: [g]), pytest.raises(AssertionError):
        check_grad(relay.Function([x], relay.exp(x)), scale=1)
    assert not relay.op.get("exp").has_attr("FPrimalGradient")


def test_only_the_taken_branch_is_differentiated():
    run, module = differentiated("""
        def @square(%x: float32) { %x * %x }
        def @main(%v: Tensor[(?,), float32], %i: int32) {
          let %scale = sum(%v);
          if (%i < ndarray_size(%v)) {
            %0 = take(%v, %i, mode="fast");
            if (%0 > 0f) { @square(%0) * %scale } else { %scale }
          } else { log(%scale) }
        }""")
    assert is_first_order(module["main"])
    v = np.float32([3, -1])
    for index, result, slopes in (0, 18, [21, 9]), (1, 2, [1, 1]), (7, np.log(2), [0.5, 0.5]):
        value, (by_v, by_index) = run(v, index)
        np.testing.assert_allclose([value, *by_v, by_index], [result, *slopes, 0], 1e-6)


def test_recursion_closures_and_references():
    run, module = differentiated(
        LIST
        + """
        def @fold[a, b](%f: fn (b, a) -> b, %total: b, %xs: List[a]) -> b {
          match (%xs) { Cons(%x, %rest) => @fold(%f, %f(%total, %x), %rest), Nil => %total }
        }
        def @times(%a: float32, %b: float32) { %a * %b }
        def @power(%x: float32, %n: int32) -> float32 {
          if (%n == 0) { 1f } else { %x * @power(%x, %n - 1) }
        }
        def @main(%x: float32, %y: float32) {
          let %cell = ref(%y);
          let %add = fn (%z) { %cell := %cell^ + %z };
          %add(@power(%x, 3));
          @fold(@times, %cell^, Cons(%y, Cons(2f, Nil)))
        }"""
    )
    assert run(2.0, 3.0) == (66, (72, 28))  # 2 * y * (y + x ** 3)
    ir.assert_structural_equal(relay.parse(module.astext()), relay.transform.InferType()(module))


def test_the_gradient_of_data_is_data():
    run, module = differentiated("""
        type Tree { Leaf(float32, int32), Node(Tree, Tree) }
        def @main(%t: Tree) -> float32 {
          match (%t) { Leaf(%x, _) => %x, Node(%a, %b) => @main(%a) * @main(%b) }
        }
    """)
    _, leaf, node = module.get_type("Tree")
    a, b, c = (ConstructorValue(leaf.tag, [x, 1], leaf) for x in (2.0, 3.0, 5.0))
    tree = ConstructorValue(node.tag, [a, ConstructorValue(node.tag, [b, c], node)], node)
    value, (slopes,) = run(tree)
    assert value == 30 and repr(slopes) == "Node(Leaf(15.0, 0), Node(Leaf(10.0, 0), Leaf(6.0, 0)))"


@pytest.mark.parametrize("body", ["%x * %x * %x", "ref(%x * %x)^ * %x"])
def test_second_order(body):
    first = gradient(relay.parse_expr(f"fn (%x: float32) {{ {body} }}"))
    y = relay.var("y", "float32")
    slope = relay.TupleGetItem(relay.TupleGetItem(first(y), 1), 0)
    assert tensel.compile(gradient(relay.Function([y], slope)))(2.0) == (12, (12,))


@pytest.mark.parametrize(("mode", "slopes"), [("first_order", (4, 2)), ("higher_order", (3, 2))])
def test_the_mode_chooses_the_fields_of_a_tuple(mode, slopes):
    run, _ = differentiated("def @main(%p: (float32, float32)) { (%p.0 * %p.1, %p.0) }", mode)
    assert run((2.0, 3.0)) == ((6, 2), (slopes,))


def test_refusals():
    x, end = variable(3), relay.var("end", shape=(1,), dtype="int32")
    with pytest.raises(UnsupportedError, match="strided_slice: data decides its shape"):
        tensel.compile(gradient(relay.Function([x, end], relay.strided_slice(x, [0], end))))
    with pytest.raises(ArgumentError, match="the mode must be"):
        gradient(relay.parse_expr("fn (%x: float32) { %x }"), mode="forward")
    with pytest.raises(ModelError, match="no type parameters"):
        gradient(relay.parse_expr("fn [a](%x: a) { %x }"))
    with pytest.raises(UnsupportedError, match=r"cannot take or return a value of type fn \(\)"):
        gradient(relay.parse_expr("fn (%f: fn () -> float32) { %f() }"))
