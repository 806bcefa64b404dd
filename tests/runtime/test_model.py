import gc
import subprocess
import sys

import numpy as np
import pytest
from programs import graph, n, normal, tensor

import tensel
from tensel import relax, te
from tensel.error import ArgumentError, UnsupportedError
from tensel.relax import op
from tensel.runtime import TensorSpec
from tensel.script import from_source


@pytest.fixture(scope="module")
def model():
    module = graph(
        lambda left, right: (left + right, left * right), left=tensor(n), right=tensor(n)
    )
    module["main"] = module["main"].with_attr("output_names", ["total", "odd.name"])
    module["negate"] = graph(op.negative, x=tensor(2))["main"].with_attr("global_symbol", "negate")
    return tensel.compile(module)


def test_inputs_go_by_name_or_position_and_outputs_come_named(model):
    assert model.inputs[0] == TensorSpec("left", "float32", ("n",))
    assert model([2.0], right=[3.0]).total.tolist() == [5]
    assert model.session().run({"right": [2.0], "left": [3.0]})["odd.name"].tolist() == [6]
    assert model["negate"]([1, 2]).tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([[1.0]], {}, "missing input 'right'"),
        ([[1.0]], {"rihgt": [1.0]}, "no input 'rihgt'; did you mean 'right'"),
        ([[1.0]], {"left": [1.0]}, "both by position and by name"),
        ([[1.0]] * 3, {}, "got 3 inputs"),
        ([[1.0], np.ones(1)], {}, "'right' must have dtype float32, not float64"),
        ([[1.0], [[1.0]]], {}, "'right' must have rank 1"),
        ([[1.0], None], {}, "'right' is not a usable tensor: got NoneType"),
        ([[1.0], [[1.0], []]], {}, "'right' is not a usable tensor"),
        ([[1.0], [1.0, 2.0]], {}, "input 'right' is 2, but dimension 0 of input 'left' is 1"),
    ],
)
def test_bad_arguments_are_named(model, args, kwargs, message):
    with pytest.raises(ArgumentError, match=message):
        model(*args, **kwargs)


def test_an_unknown_function_lists_the_known(model):
    with pytest.raises(ArgumentError, match="no function 'decode'; it has 'main', 'negate'"):
        model["decode"]


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_layout_works(model):
    x = normal(6)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for same in x.astype(">f4"), np.repeat(x, 2)[::2], x[::-1].copy()[::-1], unaligned, Foreign(x):
        np.testing.assert_array_equal(model(same, x).total, x + x)


NESTED = """
@R.function
def main(
    pair: R.Tuple(R.Prim("int8"), R.Tensor(("n",), "float32")),
    nothing: R.Tuple(),
    shape: R.Shape(["a", "b"]),
    big: R.Prim("uint64"),
    real: R.Prim("float64"),
    flag: R.Prim("bool"),
):
    return (real, (shape, pair[1], nothing), big, pair, flag)
"""


def test_scalars_shapes_and_tensors_pass_in_any_nesting():
    x = np.arange(6, dtype=">f4")[::2]
    result = tensel.compile(from_source(NESTED))((-128, x), (), (2**40, 0), 2**64 - 1, -2.5, True)
    np.testing.assert_equal(result, (-2.5, ((2**40, 0), x, ()), 2**64 - 1, (-128, x), True))
    assert result[4] is True
    assert not np.shares_memory(result[1][1], result[3][1])


def test_a_parameter_of_a_dtype_that_no_array_has_is_refused():
    source = '@T.prim_func\ndef main(A: T.Buffer((4,), "float32x4")):\n    A[0] = A[1]'
    with pytest.raises(UnsupportedError, match="no array can pass 'A' as float32x4"):
        tensel.compile(from_source(source))


def test_results_outlive_later_calls_and_the_model():
    model = tensel.compile(graph(op.negative, x=tensor(n)))
    results = [model(np.full(100, i, np.float32))[::2] for i in range(20)]
    del model
    gc.collect()
    assert [set(result) for result in results] == [{-i} for i in range(20)]


def test_the_model_keeps_its_own_weights():
    weights = np.ones(3, np.float32)
    model = tensel.compile(graph(lambda x: x + relax.Constant(weights), x=tensor(3)))
    weights[:] = 9
    assert model([1, 2, 3]).tolist() == [2, 3, 4]


def test_a_loop_function_writes_into_whatever_it_is_given():
    size = te.var("size")
    x = te.placeholder([size], name="x")
    reverse = tensel.compile(
        te.create_prim_func([x, te.compute([size], lambda i: x[size - 1 - i], "y")])
    )
    values, wide = np.arange(50, dtype=np.float32), np.zeros((50, 2), np.float32)
    reverse(values, wide[:, 1])
    reverse(values, values)
    assert values.tolist() == wide[:, 1].tolist() == list(range(49, -1, -1))
    with pytest.raises(ArgumentError, match="writes to 'y': pass a writable array"):
        reverse(values, [0.0] * 50)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_threads_must_be_a_positive_integer(threads):
    with pytest.raises(ArgumentError, match="threads must be a positive integer"):
        tensel.compile(graph(op.negative, x=tensor(n)), threads=threads)


def test_the_runtime_imports_nothing_of_the_compiler():
    code = "import sys, tensel.runtime; print({'onnx', 'tensel.ir'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
