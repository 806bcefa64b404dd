"""Models of many independent nodes, with weights and with inputs that must suit one another."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

import tensel
from tensel import relax
from tensel.frontend import from_onnx


class Nodes:
    """Every output of every node is an output of the model."""

    def __init__(self, opset=21):
        self.graph, self.opset = helper.make_graph([], "nodes", [], []), opset
        self._random, self._makers = np.random.default_rng(0), {}

    def input(self, *shape, dtype="float32", values=None):
        """`values` gets the sizes as keywords. Without it, floats are normal and others 0 or 1."""
        name, code = f"x{len(self._makers)}", helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, code, shape))

        def make(sizes):
            dims = [sizes.get(dim, dim) for dim in shape]
            if values is not None:
                return np.broadcast_to(values(**sizes), dims).astype(dtype)
            numbers = self._random.normal(size=dims)
            return np.asarray(numbers if "float" in dtype else numbers > -0.5).astype(dtype)

        self._makers[name] = make
        return name

    def constant(self, array):
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def weight(self, *shape, dtype="float32"):
        return self.constant(self._random.normal(0, 0.4, shape).astype(dtype))

    def add(self, operator, *inputs, outputs="y", **attributes):
        """`outputs` has a letter for each output, and a space for one that is left out."""
        domain, _, op_type = operator.rpartition(".")
        names = [each.strip() and f"{op_type}{len(self.graph.node)}_{each}" for each in outputs]
        node = helper.make_node(op_type, inputs, names, domain=domain, **attributes)
        self.graph.node.append(node)
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name)
        return names[0]

    @property
    def model(self):
        domains = {node.domain: 1 for node in self.graph.node} | {"": self.opset}
        imports = [helper.make_opsetid(*each) for each in domains.items()]
        return helper.make_model(self.graph, opset_imports=imports, ir_version=10)

    def arrays(self, sizes):
        return {name: make(sizes) for name, make in self._makers.items()}

    def compile(self):
        module = from_onnx(self.model)
        assert relax.analysis.well_formed(module)
        return tensel.compile(module)

    def check(self, sizes, peer=None, tolerance=2e-5):
        """One compilation agrees at all sizes with ONNX Runtime, or with another peer."""
        expect, compiled = (peer or runtime)(self.model), self.compile()
        for each in sizes:
            found = compiled.run(arrays := self.arrays(each))
            for output, wanted in zip(self.graph.output, expect(arrays), strict=True):
                actual, where = found[output.name], f"{output.name} at {each}"
                assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), where
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=where)
        return compiled


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda arrays: session.run(None, arrays)


def reference(model):
    evaluator = ReferenceEvaluator(model)
    return lambda arrays: evaluator.run(None, arrays)
