"""Loading and calling compiled code. Nothing here imports the compiler."""

from tensel.runtime import container
from tensel.runtime.artifact import ObjectSpec, ScalarSpec, ShapeSpec, TensorSpec, TupleSpec
from tensel.runtime.marshal import ShapeTuple
from tensel.runtime.model import Model
from tensel.runtime.objects import ConstructorValue, RefValue
from tensel.runtime.tensor import Device, Tensor, convert, cpu, empty, tensor

__all__ = [
    "ConstructorValue",
    "Device",
    "Model",
    "ObjectSpec",
    "RefValue",
    "ScalarSpec",
    "ShapeSpec",
    "ShapeTuple",
    "Tensor",
    "TensorSpec",
    "TupleSpec",
    "container",
    "convert",
    "cpu",
    "empty",
    "tensor",
]
