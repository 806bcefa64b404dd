"""Schedules for loop functions in stage form, chosen from their structure and the target."""

from __future__ import annotations

from collections.abc import Callable

from tensel import tir
from tensel.ir.expr import GlobalVar
from tensel.kernels.inlining import inline_stages
from tensel.kernels.matmul import matmul_nest
from tensel.kernels.rows import schedule_rows
from tensel.target import Target
from tensel.tir.stage import function_of_nests, stages_of
from tensel.tir.widening import widen_indices

__all__ = ["schedule"]


def schedule(
    function: tir.PrimFunc, target: Target, share: Callable[[tir.PrimFunc, str], GlobalVar]
) -> tir.PrimFunc:
    """A fast form of `function`, or the function itself if it already has a schedule.

    `share` adds a micro-kernel to the module, once for all kernels that call it.
    """
    wide = widen_indices(function)
    stages = stages_of(wide)
    if not stages:
        return function
    outputs = set(wide.buffers)
    nests, plain = [], []
    remaining = inline_stages(stages, outputs)
    while remaining:
        stage = remaining.pop(0)
        nest = matmul_nest(stage, remaining, outputs, target, share)
        if nest is None:
            plain.append(stage)
        elif nest.epilogue is not None:
            remaining.remove(nest.epilogue)
        nests.append(stage.loop_nest() if nest is None else nest.body)
    scheduled = schedule_rows(function_of_nests(wide.arguments, nests), plain, outputs, target)
    return scheduled.replace(attrs=function.attrs)
