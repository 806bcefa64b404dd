"""The passes on signatures and on calls between functions keep what a program computes."""

import numpy as np
import pytest
from programs import assert_close, normal

import tensel
from tensel.error import ModelError
from tensel.optimize.functions.attach_global_symbol import AttachGlobalSymbol
from tensel.optimize.functions.bundle_model_params import BundleModelParams
from tensel.optimize.functions.expand_tuple_arguments import ExpandTupleArguments
from tensel.optimize.functions.inline_private_functions import InlinePrivateFunctions
from tensel.optimize.functions.lift_transform_params import LiftTransformParams
from tensel.optimize.functions.remove_purity_checking import RemovePurityChecking
from tensel.optimize.functions.remove_unused_parameters import RemoveUnusedParameters
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T

Vector, Flag = R.Tensor((4,), "float32"), R.Tensor((), "bool")


@I.ir_module
class Calls:
    @R.function(private=True)
    def combine(pair: R.Tuple(Vector, R.Tuple(Vector)), unused: Vector):
        with R.dataflow():
            y = R.subtract(pair[0], pair[1][0])
            R.output(y)
        return y

    @R.function(private=True)
    def half(both: R.Tensor(("2 * n",), "float32"), like: R.Tensor(("n",), "float32")):
        n = T.int64()
        return R.reshape(both, (2, n))

    @R.function(private=True)
    def choose(flag: Flag, x: Vector) -> Vector:
        if flag:
            y = Calls.choose(R.logical_not(flag), R.exp(x))
        else:
            y = x
        return y

    @R.function(private=True)
    def escapes(x: Vector, unused: Vector):
        return R.negative(x)

    @R.function
    def main(x: Vector, flag: Flag):
        with R.dataflow():
            a = Calls.combine((x, (R.exp(x),)), x)
            R.output(a)
        pair = a, (x,)
        b = Calls.choose(flag, Calls.combine(pair, x))
        c = R.invoke_pure_closure(R.make_closure(Calls.escapes, (x,)), (b,), Vector)
        d = R.call_pure_packed("vm.builtin.copy", c, sinfo_args=Vector)
        return Calls.half(R.concat([d, x]), x)


def arities(module):
    return {name: len(function.params) for name, function in module.definitions}


BEFORE = arities(Calls)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (InlinePrivateFunctions(), {"choose": 2, "escapes": 2, "main": 2}),
        (RemoveUnusedParameters(), BEFORE | {"combine": 1}),
        (ExpandTupleArguments(), BEFORE | {"combine": 3}),
        (RemovePurityChecking(), BEFORE),
        (AttachGlobalSymbol(), BEFORE),
    ],
    ids=str,
)
def test_the_result_stays(step, expected):
    after, x = step(Calls), normal(4)
    assert arities(after) == expected and not tensel.ir.structural_equal(after, Calls)
    assert_close(tensel.compile(after)(x, True), np.stack([-np.exp(-np.exp(x)), x]))


def test_an_inlined_function_leaves_only_its_operators():
    @I.ir_module
    class Before:
        @R.function(private=True)
        def square(a: R.Tensor(("m",), "float32")):
            return R.multiply(a, a)

        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            return Before.square(Before.square(x))

    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        y = R.multiply(x, x)
        return R.multiply(y, y)

    tensel.ir.assert_structural_equal(InlinePrivateFunctions()(Before)["main"], main)


@I.ir_module
class Weighted:
    @R.function
    def main(x: R.Tensor(("n", 3), "float32"), w: R.Tensor(("k", 3), "float32"), b: R.Tensor):
        R.func_attr({"num_input": 1})
        k = T.int64()
        with R.dataflow():
            flat = R.flatten(R.permute_dims(w))
            late = R.reshape(R.builtin.stop_lift_params(flat), (3, k))
            y = R.add(R.matmul(x, late), b)
            R.output(y)
        return y


def test_weights_are_bundled_and_transformed_once():
    x, w, b = normal(2, 3), normal(5, 3), normal(5)
    assert_close(tensel.compile(BundleModelParams()(Weighted))(x, (w, b)), x @ w.T + b)
    lifted = LiftTransformParams()(Weighted)
    assert "permute_dims" not in lifted["main"].script() and "stop_lift" not in lifted.script()
    model = tensel.compile(lifted)
    transformed = model["main_transform_params"]((w, b))
    assert [np.shape(each) for each in transformed] == [(5,), (15,), (1,)]
    assert_close(model(x, *transformed), x @ w.T + b)


def test_a_function_that_is_called_keeps_its_weights():
    module = tensel.IRModule({**Calls.functions})
    module["half"] = module["half"].with_attr("num_input", 1)
    with pytest.raises(ModelError, match="the module calls it"):
        BundleModelParams()(module)
