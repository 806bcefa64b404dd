"""What ONNX Runtime and `onnx.reference` make of one node, and what counts as the same answer."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

# By dtype: the relative error that one step may make, and the error allowed in any result.
ROUNDING = {"float64": 2**-30, "float32": 2**-21, "float16": 2**-10, "bfloat16": 2**-7}
TOLERANCE = {"float64": 2**-21, "float32": 2**-13, "float16": 2**-6, "bfloat16": 2**-4}

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads, _OPTIONS.log_severity_level = 1, 4


def is_float(dtype):
    return dtype.name in ROUNDING


def agree(found, wanted, slack):
    """`slack` is the share of the dtype's tolerance that applies. With 0, values must be equal."""
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return False
    if not is_float(wanted.dtype):
        return np.array_equal(found, wanted)
    limit = slack * TOLERANCE[wanted.dtype.name]
    return np.allclose(found.astype(float), wanted.astype(float), limit, limit, equal_nan=True)


class Peer:
    """Calling it gives the outputs, or None if it has none of the types that ONNX infers."""

    def __init__(self, load, model):
        self._types = [each.type.tensor_type for each in model.graph.output]
        try:
            self._session = load(model)
        except Exception:  # Each peer has its own errors for what it lacks.
            self._session = None

    def __call__(self, feeds):
        if self._session is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                copies = {name: array.copy() for name, array in feeds.items()}
                outputs = [np.array(each) for each in self._session.run(None, copies)]
            return outputs if all(map(_has_type, outputs, self._types)) else None
        except Exception:
            return None


def _has_type(array, kind):
    has_rank = not kind.HasField("shape") or len(kind.shape.dim) == array.ndim
    return has_rank and onnx.helper.np_dtype_to_tensor_dtype(array.dtype) == kind.elem_type


def peers_of(model):
    """`onnx.reference`, then ONNX Runtime."""
    return Peer(ReferenceEvaluator, model), Peer(_session, model)


def _session(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), _OPTIONS)


def typed(model):
    """The model with the types of its outputs, or None if ONNX says that it is not valid."""
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
