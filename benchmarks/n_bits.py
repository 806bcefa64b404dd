"""Races one MatMulNBits node, with the accuracy level that allows int8, and without it."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks import options, report
from benchmarks.engines import LOSSY, ONNX_RUNTIME, TENSEL, on_file
from benchmarks.race import race
from benchmarks.suite import Entry, normal

# The depth, the columns, the bits of a code, the block size, and whether there are zero points.
_LAYERS = [
    (576, 1536, 4, 32, False),
    (2048, 2048, 4, 32, True),
    (3072, 8192, 4, 128, False),
    (2048, 2048, 8, 32, False),
]
_ROWS = 1, 512


def layer(
    depth: int, columns: int, bits: int, block_size: int, has_zero_points: bool, level: int
) -> onnx.ModelProto:
    random, blocks = np.random.default_rng(0), depth // block_size
    weights = {
        "codes": random.integers(0, 256, (columns, blocks, block_size * bits // 8), np.uint8),
        "scales": random.uniform(0.005, 0.01, (columns, blocks)).astype(np.float32),
    }
    if has_zero_points:
        weights["zeros"] = random.integers(0, 256, (columns, blocks * bits // 8), np.uint8)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block_size}
    node = helper.make_node(
        "MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", accuracy_level=level, **sizes
    )
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", size])
        for name, size in [("x", depth), ("y", columns)]
    )
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "layer", [x], [y], constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@click.command()
@options.threads
@options.rounds
@options.seconds
def n_bits(threads: int, rounds: int, seconds: float) -> None:
    """Race MatMulNBits at accuracy level 4 against ONNX Runtime's, and against the exact one."""
    options.heading([ONNX_RUNTIME], threads, (rounds, seconds))
    results = {}
    for sizes in _LAYERS:
        depth, columns, bits, block_size, has_zero_points = sizes
        name = f"{depth}x{columns}, {bits} bits by {block_size}{', zero points' * has_zero_points}"
        cases = {f"({rows})": partial(normal, ["x"], (rows, depth)) for rows in _ROWS}
        with tempfile.TemporaryDirectory() as folder:
            exact, rounding = (str(Path(folder, f"{level}.onnx")) for level in (0, 4))
            onnx.save(layer(*sizes, 0), exact)
            onnx.save(layer(*sizes, 4), rounding)
            engines = [on_file(replace(TENSEL, name="Tensel exact"), exact)]
            engines += [replace(each, tolerance=LOSSY) for each in (ONNX_RUNTIME, TENSEL)]
            entry = Entry(partial(str, rounding), cases)
            results[name] = race(
                entry, engines, threads=threads, rounds=rounds, seconds=seconds, together=True
            )
    times = report.by_case(results, TENSEL.name)
    click.echo(f"{report.medians(times)}\n\n{report.ratios(times)}\n")
    click.echo(report.errors(results, TENSEL.name))
