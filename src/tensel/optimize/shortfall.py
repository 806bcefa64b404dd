"""Tells the user what runs where a target lacks the instructions for a precision."""

from __future__ import annotations

from tensel.journal import tell
from tensel.optimize.integer_products import BYTES, left_dtype
from tensel.target import Target
from tensel.target.dot_products import BFLOATS, dot_instructions


def tell_of_shortfall(target: Target, precision: str) -> None:
    if precision == "bfloat16" and BFLOATS not in dot_instructions(target):
        instead = "the weights of matrix products are bfloat16, and all arithmetic is float32"
    elif precision == "int8" and (dtype := left_dtype(target)) not in BYTES:
        instead = f"the codes are multiplied as {dtype}, which gives the same sums more slowly"
    else:
        return
    tell(f"the target {target} has no {precision} dot product: {instead}")
