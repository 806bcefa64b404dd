"""Schedules a loop function for a CPU, from its structure and the target alone, with no tuning.

1. Stages that need no buffer of their own are inlined into their readers.
2. Each template takes the stages that it recognises: attention, matmul and convolution, windows,
   transposes.
3. `row_schedule` parallelises and vectorises the rest.
4. `long_sums` rewrites long sums of floats to limit their rounding error.
"""

from __future__ import annotations

from tensel import tir
from tensel.backend.cpu.row_schedule import schedule_rows, shareable
from tensel.backend.cpu.templates.attention import attention_nest
from tensel.backend.cpu.templates.matmul import is_tiny_matmul, matmul_nest
from tensel.backend.cpu.templates.transpose import transpose_nest
from tensel.backend.cpu.templates.window import window_nest
from tensel.backend.cpu.templates.winograd import winograd_nest
from tensel.optimize.machine import AddFunction
from tensel.stages.contraction import is_contraction
from tensel.stages.epilogue import readers_of
from tensel.stages.inlining import align_layouts, inline_stages
from tensel.stages.long_sums import compensate_sums
from tensel.stages.partial_stages import with_whole_stages
from tensel.stages.reductions import unrolled
from tensel.stages.windows import convolves_in_place
from tensel.target import Target
from tensel.tir.analysis import loads
from tensel.tir.draws import bind_draws
from tensel.tir.stage import Stage, function_of_nests, stages_of
from tensel.tir.widening import widen_indices


def schedule(
    function: tir.PrimFunc, target: Target, add_function: AddFunction, attention_dtype: str
) -> tir.PrimFunc:
    """A fast form of `function`. One that is not in stage form keeps its own schedule.

    An attention in float32 may round the operands of its matmuls to `attention_dtype`.
    """
    wide = widen_indices(bind_draws(function))
    if isinstance(check := wide.body, tir.AssertStmt):
        inner = schedule(wide.with_body(check.body), target, add_function, attention_dtype)
        return inner.with_body(check.replace(body=inner.body))
    if found := with_whole_stages(wide):
        whole, restore = found
        if stages := stages_of(whole, allows_strides=True):
            return restore(_schedule_stages(whole, stages, target, add_function, attention_dtype))
    if not (stages := stages_of(wide)):
        compensated = compensate_sums(wide, target, is_user_schedule=True)
        return function if compensated is wide else compensated
    scheduled = _schedule_stages(wide, stages, target, add_function, attention_dtype)
    return scheduled.replace(attrs=function.attrs)


def _schedule_stages(
    function: tir.PrimFunc,
    stages: list[Stage],
    target: Target,
    add_function: AddFunction,
    attention_dtype: str,
) -> tir.PrimFunc:
    outputs = set(function.buffers)
    remaining = align_layouts(inline_stages(stages, outputs), outputs)
    remaining = [unrolled(each) if is_tiny_matmul(each) else each for each in remaining]
    attention = attention_nest(remaining, outputs, target, add_function, attention_dtype)
    nests = []
    general: list[Stage] = []  # The stages that no template takes.
    while remaining:
        if attention is not None and remaining[0] in attention.stages:
            done = remaining[:1]
            is_last = not any(each in attention.stages for each in remaining[1:])
            if is_last:
                nests.append(attention.body)
        elif nest := (
            winograd_nest(remaining, outputs, target, add_function)
            or matmul_nest(remaining, outputs, target, add_function)
            or window_nest(remaining, outputs, target, add_function)
            or (
                _stands_alone(remaining, general)
                and transpose_nest(remaining[0], target, add_function)
            )
        ):
            done = nest.stages
            nests.append(nest.body)
        else:
            done = remaining[:1]
            general += (parts := shareable(done[0], target))
            nests += (each.loop_nest() for each in parts)
        remaining = [stage for stage in remaining if stage not in done]
    scheduled = schedule_rows(
        function_of_nests(function.arguments, nests), general, outputs, target
    )
    return compensate_sums(scheduled, target, is_user_schedule=False)


def _stands_alone(remaining: list[Stage], general: list[Stage]) -> bool:
    """Whether the first remaining stage could share its loop over rows with no other."""
    stage, *later = remaining
    readers = readers_of(stage.buffer, later)
    is_operand = all(is_contraction(each) or convolves_in_place(each) for each in readers)
    return is_operand and not any(loads(stage.value, each.buffer) for each in general)
