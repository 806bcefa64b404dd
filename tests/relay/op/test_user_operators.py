"""Operators that users register are typed, compiled and differentiated."""

import numpy as np
import pytest

import tensel
from tensel import ir, relay, te
from tensel.error import ModelError, UnsupportedError
from tensel.relay.op import op
from tensel.relay.testing import run_infer_type


@pytest.fixture
def new(request):
    """A new operator with no properties."""
    op.register(name := f"user.{request.node.name}", "Made by a test.")
    return op.get(name)


def test_a_kernel_takes_any_size_and_has_a_gradient(new):
    def cube(attrs, inputs, out_type):
        return [te.compute(out_type.shape, lambda i: inputs[0][i] * inputs[0][i] * inputs[0][i])]

    x = relay.var("x", shape=(relay.Any(),))
    function = relay.Function([x], relay.Call(new, [relay.Call(new, [x])]) + x)
    new.add_type_rel("Identity")
    with pytest.raises(ModelError, match="has no computation: call register_compute"):
        tensel.compile(function)
    op.register_compute(new.name, cube)
    with pytest.raises(UnsupportedError, match="has no gradient: call register_gradient"):
        relay.transform.gradient(function)
    op.register_gradient(
        new.name, lambda call, g: [g * relay.const(3.0) * call.args[0] * call.args[0]]
    )
    value, (slope,) = tensel.compile(relay.transform.gradient(function))([1.0, 2.0])
    assert (value.tolist(), slope.tolist()) == ([2, 514], [10, 2305])


def test_a_relation_and_a_strategy_get_the_attributes(new):
    def compute(attrs, inputs, out_type):
        return [te.compute(t.shape, lambda i: inputs[0][i % 2]) for t in out_type.fields]

    def strategy(attrs, inputs, out_type, target):
        choices = op.OpStrategy()
        choices.add_implementation(None, None, plevel=5)
        choices.add_implementation(compute, None)
        return choices

    new.add_type_rel(
        "Cycles",
        lambda types, attrs: relay.TupleType(
            relay.TensorType([n], types[0].dtype) for n in attrs.sizes
        ),
    )
    op.register_strategy(new.name, strategy)
    module = relay.parse(f"def @main(%x: Tensor[(2), int32]) {{ {new.name}(%x, sizes=[1, 3]) }}")
    assert module["main"].body.attrs.sizes == (1, 3) and isinstance(
        module["main"].body.attrs, ir.DictAttrs
    )
    assert [each.tolist() for each in tensel.compile(module)([4, 5])] == [[4], [4, 5, 4]]


def test_mistakes(new):
    x, y = relay.var("x", shape=(3, 1)), relay.const(np.ones(2))
    with pytest.raises(ModelError, match="registered already"):
        op.register(new.name)
    with pytest.raises(ModelError, match="has no type relation"):
        run_infer_type(new(x, y))
    new.add_type_rel("Broadcast")
    new.set_num_inputs(2)
    assert run_infer_type(new(x, y)).checked_type == relay.TensorType((3, 2))
    with pytest.raises(ModelError, match="takes 2 operands, not 1"):
        run_infer_type(new(x))
    op.register_compute(
        new.name, lambda attrs, inputs, _: [te.compute((3, 1), lambda *i: inputs[0][i])]
    )
    with pytest.raises(ModelError, match="the result and its type"):
        tensel.compile(relay.Function([x], new(x, y)))
