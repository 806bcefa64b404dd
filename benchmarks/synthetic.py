"""Small models that isolate one cost, written for each run."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import onnx

from benchmarks.suite import Entry, Maker, normal

_TRIVIAL = "trivial (float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }"

HEADS, DEPTH = 12, 64
_HEAD = f"float[batch, {HEADS}, length, {DEPTH}]"
_ATTENTION = f"""
    attention ({_HEAD} q, {_HEAD} k, {_HEAD} v) => ({_HEAD} y) <float scale = {{{DEPTH**-0.5}}}> {{
        keys = Transpose<perm = [0, 1, 3, 2]>(k)
        products = MatMul(q, keys)
        scores = Mul(products, scale)
        weights = Softmax<axis = -1>(scores)
        y = MatMul(weights, v)
    }}
"""


@contextmanager
def _saved(graph: str, cases: Mapping[str, Maker]) -> Iterator[Entry]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), path)
        yield Entry(lambda: str(path), cases)


trivial = partial(_saved, _TRIVIAL, {"1x4": partial(normal, ["x"], (1, 4))})


def heads(length: int) -> Maker:
    return partial(normal, ["q", "k", "v"], (1, HEADS, length, DEPTH))


attention = partial(_saved, _ATTENTION, {})
