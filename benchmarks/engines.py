"""Each engine at its best, in float32. An engine is imported only in the process that runs it."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import metadata

import numpy as np

from benchmarks.suite import Arrays

# An engine's public call, which gives the outputs in the model's order.
Call = Callable[[Arrays], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Engine:
    name: str
    package: str
    load: Callable[[str, int], Call]

    @property
    def version(self) -> str | None:
        """None where the engine is not installed."""
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return None


def _tensel(path: str, threads: int) -> Call:
    import tensel

    model = tensel.compile(path, threads=threads)
    return lambda inputs: model.run(inputs).values()


def _onnxruntime(path: str, threads: int) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def _openvino(path: str, threads: int) -> Call:
    sys.modules["openvino_telemetry"] = None  # OpenVINO reports usage if it can import this
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # or it picks bfloat16 where the CPU has it
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True).to_tuple()


TENSEL = Engine("Tensel", "tensel", _tensel)
# A second process of the same engine: a difference within its distance from the first is a tie.
TENSEL_AGAIN = Engine("Tensel again", "tensel", _tensel)
ONNX_RUNTIME = Engine("ONNX Runtime", "onnxruntime", _onnxruntime)
OPENVINO = Engine("OpenVINO", "openvino", _openvino)
