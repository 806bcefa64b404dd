"""Measures how a compilation's time and memory grow with the size of a graph."""

import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import click
import numpy as np
import onnx.parser

import tensel
from benchmarks import report

_HEAD = '<ir_version: 10, opset_import: ["": 21]>'


def chain(nodes: int) -> onnx.ModelProto:
    """Layers of a matmul, a bias, an activation and a softmax, each of a width of its own."""
    lines, weights, last = [], [], nodes // 4
    for i in range(last):
        lines.append(f"a{i} = MatMul(x{i}, w{i}) b{i} = Add(a{i}, v{i}) c{i} = Relu(b{i})")
        lines.append(f"x{i + 1} = Softmax(c{i})")
        # Wide and narrow layers alternate, so that the weights stay a small part of the memory.
        shape = (3, 16 + i) if i % 2 == 0 else (15 + i, 3)
        for name, array in (f"w{i}", np.ones(shape)), (f"v{i}", np.ones(shape[1])):
            weights.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    model = onnx.parser.parse_model(
        f"{_HEAD} g (float[n, 3] x0) => (x{last}) {{{' '.join(lines)}}}"
    )
    model.graph.initializer.extend(weights)
    return model


def side_by_side(count: int) -> onnx.ModelProto:
    """As many inputs as outputs, each with a symbol and a width of its own."""
    inputs = ", ".join(f"float[n{i}, {i + 2}] x{i}" for i in range(count))
    outputs = ", ".join(f"y{i}" for i in range(count))
    body = " ".join(f"t{i} = Tanh(x{i}) y{i} = Add(t{i}, x{i})" for i in range(count))
    return onnx.parser.parse_model(f"{_HEAD} g ({inputs}) => ({outputs}) {{{body}}}")


GRAPHS = {"nodes": (chain, 200, 2000), "inputs and outputs": (side_by_side, 50, 500)}


def _cost(kind: str, size: int) -> list[float]:
    """The seconds, and the megabytes by which the peak grows, of one process without a cache."""
    os.environ["TENSEL_COMPILE_JOBS"] = "1"
    build = GRAPHS[kind][0]
    tensel.compile(build(4), cache=False)  # This imports the compiler.
    model, before = build(size), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.perf_counter()
    tensel.compile(model, cache=False)
    seconds = time.perf_counter() - start
    return [seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000]


@click.command()
def growth() -> None:
    """Compile graphs of two sizes, of which the second is ten times the first."""
    rows, context = {}, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        for kind, (_, *sizes) in GRAPHS.items():
            for size in sizes:
                rows[f"{size} {kind}"] = processes.submit(_cost, kind, size).result()
    click.echo(report.figures(["Compiling", "Seconds", "Added peak, MB"], rows, ".1f"))
