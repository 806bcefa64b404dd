"""Loading and calling compiled code. Nothing here imports the compiler."""

from tensel.runtime.artifact import ObjectSpec, ScalarSpec, ShapeSpec, TensorSpec, TupleSpec
from tensel.runtime.marshal import ShapeTuple
from tensel.runtime.model import Model
from tensel.runtime.tensor import Device, Tensor, convert, cpu, empty, tensor

__all__ = [
    "Device",
    "Model",
    "ObjectSpec",
    "ScalarSpec",
    "ShapeSpec",
    "ShapeTuple",
    "Tensor",
    "TensorSpec",
    "TupleSpec",
    "convert",
    "cpu",
    "empty",
    "tensor",
]
