"""The nine classic networks inside the onnx package, given seeded weights.

As shipped, each weight is one number repeated, which would hide any mix-up of channels.
"""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.exports import cache_folder

NAMES = {
    "AlexNet": "bvlc_alexnet",
    "DenseNet": "densenet121",
    "Inception-v1": "inception_v1",
    "Inception-v2": "inception_v2",
    "ResNet-50-light": "resnet50",
    "ShuffleNet": "shufflenet",
    "SqueezeNet": "squeezenet",
    "VGG-19": "vgg19",
    "ZFNet": "zfnet512",
}


def shipped(name: str) -> onnx.ModelProto:
    return onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")


def input_name(name: str) -> str:
    graph = shipped(name).graph
    (image,) = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    return image


def seeded(name: str) -> onnx.ModelProto:
    """The weights keep the signal near 1, and the last softmax goes, which would flatten errors."""
    model, random = shipped(name), np.random.default_rng(0)
    graph, model.ir_version = model.graph, 4
    given = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    fills = {n.output[0]: given[n.input[0]] for n in graph.node if n.op_type == "ConstantOfShape"}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    if nodes[-1].op_type == "Softmax":
        nodes[-1].CopyFrom(onnx.helper.make_node("Identity", nodes[-1].input, nodes[-1].output))
    for weight, shape in fills.items():
        if len(shape) == 1:  # A bias, a scale or a variance.
            given[weight] = random.uniform(0.5, 1, shape).astype(np.float32)
        else:
            spread = np.float32(math.sqrt(2 / math.prod(shape[1:])))
            given[weight] = random.standard_normal(shape, np.float32) * spread
    read = {name for node in nodes for name in node.input}
    weights = [numpy_helper.from_array(array, key) for key, array in given.items() if key in read]
    inputs = [each for each in graph.input if each.name not in given]
    graph.CopyFrom(onnx.helper.make_graph(nodes, name, inputs, graph.output, weights))
    return model


def seeded_path(name: str) -> str:
    if not (path := cache_folder() / f"light-{name}.onnx").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(seeded(name), unfinished := path.with_suffix(".part"))
        unfinished.rename(path)
    return str(path)
