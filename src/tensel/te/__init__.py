"""Tensor expressions: say what each element is, and get a loop function that computes it."""

from tensel.te.create_prim_func import create_prim_func
from tensel.te.reduction import max, min, reduce_axis, sum
from tensel.te.tensor import Tensor, compute, placeholder, size_var, var

__all__ = [
    "Tensor",
    "compute",
    "create_prim_func",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "size_var",
    "sum",
    "var",
]
