"""Loading and calling compiled code. Nothing here imports the compiler."""

from tensel.runtime.artifact import ScalarSpec, ShapeSpec, TensorSpec, TupleSpec
from tensel.runtime.marshal import ShapeTuple
from tensel.runtime.model import Model

__all__ = ["Model", "ScalarSpec", "ShapeSpec", "ShapeTuple", "TensorSpec", "TupleSpec"]
