"""Other implementations of ONNX, to compare with."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend.onnx.body import Body
from tensel.frontend.onnx.files import read_model


def evaluate(
    reference: str, path: Path, inputs: Mapping[str, Any], names: Sequence[str]
) -> dict[str, Any]:
    """Computes the named tensors of a model's main graph with a reference implementation."""
    original, model = read_model(path), onnx.ModelProto()
    model.CopyFrom(original)
    main = Body(original.graph)
    del model.graph.node[:]
    model.graph.node.extend(entry.proto for entry in main.entries)  # Topologically sorted.
    extra = (name for name in names if name not in main.outputs)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
    load = _onnxruntime if reference == "onnxruntime" else _onnx_reference
    try:
        with warnings.catch_warnings(action="ignore"):
            values = load(model, os.fspath(path.parent)).run(list(names), dict(inputs))
    except ModuleNotFoundError as error:
        raise ArgumentError(f"{reference} needs a package: pip install {error.name}") from error
    except Exception as error:  # Neither has a base class for its errors.
        raise UnsupportedError(
            f"{reference} cannot run this model, so nothing was checked; "
            f"--reference chooses another.\n{type(error).__name__}: {error}"
        ) from error
    return dict(zip(names, values, strict=True))


def _onnx_reference(model: onnx.ModelProto, folder: str) -> Any:
    from onnx.reference import ReferenceEvaluator

    onnx.load_external_data_for_model(model, folder)
    return ReferenceEvaluator(model)


def _onnxruntime(model: onnx.ModelProto, folder: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
