"""`relay.build` and the graph executor."""

import numpy as np
import onnx
import pytest

import tensel
from tensel import relay
from tensel.contrib import graph_executor
from tensel.error import ArgumentError
from tensel.relay.testing import mlp, mobilenet, resnet

MODULE = relay.parse("""
    def @main(%x: Tensor[(2), float32], %w: Tensor[(2), float32], %n: int32) {
      (%x * %w, ((), (%n + 1, -%x)))
    }""")
PARAMS = {"w": np.float32([2, 3])}


@pytest.fixture(scope="module")
def lib():
    return relay.build(MODULE, "llvm", params=PARAMS)


def outputs(module):
    return [module.get_output(i).numpy().tolist() for i in range(module.get_num_outputs())]


def test_inputs_are_copied_and_outputs_flattened(lib):
    module = graph_executor.GraphModule(lib["default"](tensel.cpu()))
    assert module.get_input_info() == ({"x": (2,), "n": ()}, {"x": "float32", "n": "int32"})
    module.set_input("x", x := np.array([1.0, 2.0]))
    x[0] = 9
    module.run(n=4, **PARAMS)
    assert outputs(module) == [[2, 6], 5, [-1, -2]]
    assert module.get_output(0, out := tensel.nd.empty((2,))) is out and out.tolist() == [2, 6]
    assert len(module.benchmark(tensel.cpu(), repeat=2, number=1).results) == 2


def test_a_library_is_exported_and_loaded(lib, tmp_path):
    lib.export_library(tmp_path / "deploy.so")
    loaded = tensel.runtime.load_module(tmp_path / "deploy.so")
    graph, _, params = lib
    for module in (
        loaded["default"](tensel.cpu()),
        graph_executor.create(graph, loaded, tensel.cpu()),
    ):
        module.load_params(relay.save_param_dict({"x": np.float32([1, 1]), **params}))
        with pytest.warns(UserWarning, match="'n' was not set, so it is zeros"):
            module["run"]()
        assert outputs(module) == [[2, 3], 1, [-1, -1]]


def test_mistakes(lib):
    module = lib["default"](tensel.cpu())
    with pytest.raises(ArgumentError, match="no input 'y'; it has 'x', 'n'"):
        module.set_input(y=1)
    with pytest.raises(ArgumentError, match="must have dtype int32"):
        module.run(x=[1.0, 2.0], n=2**40)
    with pytest.raises(ArgumentError, match="no outputs until run succeeds"):
        module.get_output(0)
    with pytest.raises(ArgumentError, match=r"'w' has type Tensor\[\(2\), float32\], not"):
        relay.build(MODULE, params={"w": np.float32([1])})


def test_the_perceptron_gives_probabilities():
    module, params = mlp.get_workload(2, 3, (4,))
    x = data = np.float32([[1, 2, 3, 4], [0, -1, 0, 1]])
    for name in "fc1", "fc2", "fc3":
        scores = x @ params[f"{name}_weight"].numpy().T
        x = np.maximum(scores, 0)
    expected = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    np.testing.assert_allclose(relay.build(module, params=params)(data), expected, 1e-5)


@pytest.mark.parametrize(("network", "millions"), [(resnet, 11.7), (mobilenet, 4.2)])
def test_networks_have_their_published_sizes(network, millions):
    module, params = network.get_workload()
    assert module["main"].ret_type == relay.TensorType((1, 1000))
    assert (
        round(sum(x.size for name, x in params.items() if "moving" not in name) / 1e6, 1)
        == millions
    )


@pytest.mark.parametrize("freeze_params", [True, False])
def test_an_onnx_model_is_built_and_evaluated(freeze_params):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        graph (float[n] x) => (float[n] y) <float[1] w = {3}> { y = Mul(x, w) }""")
    module, params = relay.frontend.from_onnx(model, {"x": (2,)}, freeze_params=freeze_params)
    assert list(params) == ([] if freeze_params else ["w"])
    module = relay.transform.FoldConstant()(module)
    lib = relay.build(module, "llvm", executor=relay.backend.Executor("graph"), params=params)
    runner = graph_executor.GraphModule(lib["default"](tensel.cpu()))
    runner.run(x=np.ones(2))
    evaluated = relay.create_executor("graph", module, params=params).evaluate()(np.ones(2))
    assert outputs(runner) == [evaluated.tolist()] == [[3, 3]]


def test_a_while_loop():
    state = [relay.var(name, "int32") for name in ("i", "total")]
    one, zero = relay.const(1), relay.const(0)
    loop = relay.loops.while_loop(lambda i, _: i > zero, state, lambda i, s: (i - one, s + i))
    assert relay.create_executor().evaluate(loop(relay.const(100), zero)) == (0, 5050)
