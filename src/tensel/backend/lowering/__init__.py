"""Lowers a scheduled loop function to plain loops over flat buffers, with explicit vectors.

`lower` lists the steps in order. Each is one module, whose docstring says what it rewrites.
"""

from __future__ import annotations

from tensel.backend.lowering.blocks import lower_blocks
from tensel.backend.lowering.compact import compact_buffers
from tensel.backend.lowering.divisions import hoist_divisions
from tensel.backend.lowering.flatten import flatten_buffers
from tensel.backend.lowering.partition import partition_loops
from tensel.backend.lowering.random import lower_draws
from tensel.backend.lowering.simplify import simplify_indices
from tensel.backend.lowering.tighten import tighten_loops
from tensel.backend.lowering.unroll import unroll_loops
from tensel.backend.lowering.vectorize import vectorize_loops
from tensel.target import Target
from tensel.tir.draws import bind_draws
from tensel.tir.function import PrimFunc
from tensel.tir.widening import widen_indices


def lower(function: PrimFunc, target: Target) -> PrimFunc:
    """The lowered function. It takes the same arguments, and then the `shape_vars` as int64."""
    function = widen_indices(bind_draws(function))
    function = function.with_body(compact_buffers(lower_blocks(function.body)))
    dims = [dim for buffer in function.buffers for dim in buffer.shape]
    function = flatten_buffers(function)
    # A GPU's barriers and alignments are worked out from the lowered indices, so those stay whole.
    is_for_cpu = not target.is_device
    body = simplify_indices(
        tighten_loops(function.body, skips_padding=is_for_cpu), dims, marks_divisors=is_for_cpu
    )
    if is_for_cpu:
        if (split := partition_loops(body)) is not body:
            body = simplify_indices(split, dims, marks_divisors=True)
        body = hoist_divisions(body)
    body = lower_draws(body)
    return function.with_body(vectorize_loops(unroll_loops(body), target))
