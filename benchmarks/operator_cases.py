"""One ONNX operator, or a few, for each case, by the families of `tensel.relax.op`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.suite import Arrays


@dataclass(frozen=True)
class Random:
    """Seeded values between two bounds. An input's first dimension is symbolic."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    is_weight: bool = False

    def array(self, seed: int) -> np.ndarray:
        values = np.random.default_rng(seed).uniform(self.low, self.high, self.shape)
        return (values if "float" in self.dtype else np.floor(values)).astype(self.dtype)


@dataclass(frozen=True)
class Node:
    """An operand is another node's first output, `Random`, a constant, or None if it is omitted."""

    operator: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1

    def model_and_inputs(self) -> tuple[onnx.ModelProto, Arrays]:
        graph, inputs = onnx.GraphProto(name=self.operator), dict[str, np.ndarray]()

        def add(value: Any) -> str:
            if value is None:
                return ""
            operands = list(map(add, value.operands)) if isinstance(value, Node) else []
            number = len(graph.node) + len(graph.initializer) + len(inputs)
            name = f"value{number}"
            if isinstance(value, Node):
                names = [name, *(f"{name}_{i}" for i in range(1, value.outputs))]
                graph.node.append(
                    helper.make_node(value.operator, operands, names, **value.attributes)
                )
            elif isinstance(value, Random) and not value.is_weight:
                inputs[name] = array = value.array(number)
                dtype, shape = helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                symbolic = [f"n{shape[0]}", *shape[1:]]
                graph.input.append(helper.make_tensor_value_info(name, dtype, symbolic))
            else:
                array = value.array(number) if isinstance(value, Random) else np.asarray(value)
                narrowed = array.astype(np.float32) if array.dtype == np.float64 else array
                graph.initializer.append(numpy_helper.from_array(narrowed, name))
            return name

        graph.output.add().name = add(self)
        # ONNX Runtime has RoiAlign only in older operator sets.
        opsets = [helper.make_opsetid("", 21 if self.operator == "RoiAlign" else 23)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets), inputs


def node(operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Node:
    return Node(operator, operands, attributes, outputs)


def x(*shape: int, dtype: str = "float32", low: float = -2, high: float = 2) -> Random:
    return Random(shape, dtype, low, high)


def weights(*shape: int) -> Random:
    return Random(shape, low=-0.1, high=0.1, is_weight=True)


def indices(*shape: int, below: int) -> Random:
    return Random(shape, "int64", 0, below)


def codes(*shape: int) -> Random:
    return Random(shape, "uint8", 0, 128)


def conv(data: Any, *filters: int, stride: int = 1, **attributes: Any) -> Node:
    rank = len(filters) - 2
    settings = {"pads": [size // 2 for size in filters[2:]] * 2, "strides": [stride] * rank}
    return node("Conv", data, weights(*filters), weights(filters[0]), **settings | attributes)


_ROWS, _TOKENS, _IMAGE = x(900, 700), x(4, 200, 512), x(2, 48, 90, 120)
_POSITIVE, _HEADS = x(900, 700, low=0.01, high=30), x(2, 8, 200, 64)
_SCALE, _ZERO = np.float32(1 / 64), np.uint8(128)
_BYTES = Random((640, 768), "int8", -64, 64, is_weight=True)
_CORNERS = node("Add", x(1, 2000, 4, low=0, high=90), [0.0, 0.0, 100.0, 100.0])
_REGIONS = node("Add", x(100, 4, low=0, high=40), [0.0, 0.0, 45.0, 45.0]), indices(100, below=2)

FAMILIES = {
    "linalg": {
        "matmul by weights": node("MatMul", _TOKENS, weights(512, 384)),
        "matmul of two inputs": node("MatMul", x(300, 500), x(500, 200)),
        "matmul by a transposed input": node("Gemm", x(170, 384), x(48, 384), transB=1),
        "matmul of three rows": node("MatMul", x(3, 1500), x(1500, 1200)),
        "matmul by two columns": node("MatMul", x(6000, 300), weights(300, 2)),
        "small matmuls": node("MatMul", x(500, 12, 20), x(500, 20, 12)),
        "einsum": node("Einsum", x(6, 90, 4, 40), x(6, 70, 4, 40), equation="bihd,bjhd->bhij"),
        "integer matmul": node("MatMulInteger", codes(150, 640), _BYTES, _ZERO),
        "determinant": node("Det", x(3000, 5, 5)),
        "fourier transform": node("DFT", x(60, 512, 1), onesided=1),
    },
    "math": {
        "broadcast product": node("Mul", _IMAGE, x(2, 48, 1, 1)),
        "logarithm": node("Log", _POSITIVE),
        "power": node("Pow", _POSITIVE, 1.7),
        "cosine": node("Cos", _ROWS),
        "float64 sigmoid": node("Sigmoid", x(500, 600, dtype="float64")),
        "integer remainder": node("Mod", indices(500, 600, below=10**6), 97),
        "comparison and choice": node("Where", node("Less", _ROWS, 0.5), _ROWS, -1.0),
        "cast to float16": node("Cast", _ROWS, to=onnx.TensorProto.FLOAT16),
        "dequantize": node("DequantizeLinear", codes(900, 700), _SCALE, _ZERO),
        "quantize": node("QuantizeLinear", _ROWS, _SCALE, _ZERO),
        "sum of columns": node("ReduceSum", _ROWS, [0]),
        "mean of short rows": node("ReduceMean", x(100_000, 6), [1]),
        "maximum of channels": node("ReduceMax", _IMAGE, [1]),
        "position of the maximum": node("ArgMax", _ROWS, axis=1),
        "cumulative sum": node("CumSum", _POSITIVE, 1),
    },
    "movement": {
        "transpose": node("Transpose", _ROWS),
        "split into heads": node("Transpose", x(4, 200, 8, 64), perm=[0, 2, 1, 3]),
        "bytes to channels first": node("Transpose", codes(1, 480, 640, 3), perm=[0, 3, 1, 2]),
        "concatenation": node("Concat", x(5000, 30), x(5000, 70), axis=1),
        "strided slice": node("Slice", _IMAGE, [1, 0], [90, 120], [2, 3], [2, 2]),
        "tile": node("Tile", x(300, 50), [3, 6]),
        "expand": node("Expand", x(900, 1), [1, 700]),
        "depth to space": node("DepthToSpace", _IMAGE, blocksize=2, mode="CRD"),
        "embedding": node("Gather", weights(20_000, 256), indices(8, 200, below=20_000)),
        "gather of columns": node("Gather", _ROWS, indices(300, below=700), axis=1),
        "scatter that adds": node(
            "ScatterND", x(2000, 64), indices(6000, 1, below=2000), x(6000, 64), reduction="add"
        ),
        "triangle": node("Trilu", _ROWS),
        "one-hot": node("OneHot", indices(4000, below=150), 150, [0.0, 1.0]),
    },
    "nn": {
        "first convolution": conv(x(1, 3, 320, 320), 24, 3, 5, 5, stride=2),
        "3x3 convolution": conv(x(1, 96, 40, 40), 96, 96, 3, 3),
        "pointwise convolution": conv(_IMAGE, 72, 48, 1, 1),
        "depthwise convolution": conv(_IMAGE, 48, 1, 5, 5, group=48, stride=2),
        "grouped convolution": conv(x(1, 128, 30, 30), 128, 8, 3, 3, group=16),
        "1-D convolution": conv(x(1, 80, 3000), 96, 80, 7),
        "3-D convolution": conv(x(1, 16, 12, 30, 30), 24, 16, 3, 3, 3),
        "transposed convolution": node(
            "ConvTranspose", x(1, 64, 40, 40), weights(64, 32, 3, 3), strides=[2, 2]
        ),
        "max pool": node("MaxPool", _IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        "average pool": node("AveragePool", _IMAGE, kernel_shape=[7, 7], pads=[3] * 4),
        "global pool": node("GlobalAveragePool", x(8, 512, 9, 9)),
        "reflecting pad": node("Pad", _IMAGE, [0, 0, 3, 3] * 2, mode="reflect"),
        "GELU": node("Gelu", _TOKENS),
        "softmax": node("Softmax", _ROWS),
        "softmax of channels": node("Softmax", _IMAGE, axis=1),
        "layer norm": node("LayerNormalization", _TOKENS, weights(512), weights(512)),
        "instance norm": node("InstanceNormalization", _IMAGE, weights(48), weights(48)),
        "local response norm": node("LRN", _IMAGE, size=5),
        "attention": node("Attention", _HEADS, _HEADS, _HEADS, is_causal=1),
        "rotary embedding": node("RotaryEmbedding", _HEADS, x(2, 200, 32), x(2, 200, 32)),
        "cross entropy": node("SoftmaxCrossEntropyLoss", _ROWS, indices(900, below=700)),
        "LSTM": node(
            "LSTM", x(60, 4, 96), weights(1, 640, 96), weights(1, 640, 160), hidden_size=160
        ),
    },
    "selection": {
        "top 20": node("TopK", x(30, 20_000), [20], outputs=2),
        "sort": node("TopK", x(200, 700), [700], outputs=2),
        "unique": node("Unique", indices(100_000, below=30_000)),
        "nonzero": node("NonZero", node("Greater", _ROWS, 1.5)),
        "compress": node("Compress", _ROWS, node("Greater", x(900), 0.0), axis=0),
    },
    "vision": {
        "nearest resize": node("Resize", _IMAGE, None, [1.0, 1.0, 2.0, 2.0]),
        "linear resize": node("Resize", _IMAGE, None, [1.0, 1.0, 1.5, 1.5], mode="linear"),
        "cubic resize": node("Resize", x(1, 3, 400, 500), None, [1, 1, 0.6, 0.6], mode="cubic"),
        "grid sample": node("GridSample", _IMAGE, x(2, 60, 60, 2, low=-1, high=1)),
        "region pooling": node("RoiAlign", _IMAGE, *_REGIONS, output_height=7, output_width=7),
        "suppression": node("NonMaxSuppression", _CORNERS, x(1, 5, 2000), [100], [0.5], [0.0]),
    },
}
