"""Schedules a loop function for a CPU, from its structure and the target alone, with no tuning.

1. Stages that need no buffer of their own are inlined into their readers.
2. Each template takes the stages that it recognises: attention, matmul and convolution, stencils,
   transposes.
3. `row_schedule` parallelises and vectorises the rest.
4. `long_sums` rewrites long sums of floats to limit their rounding error.
"""

from __future__ import annotations

from tensel import tir
from tensel.backend.cpu.row_schedule import schedule_rows
from tensel.backend.cpu.templates.attention import attention_nest
from tensel.backend.cpu.templates.matmul import matmul_nest
from tensel.backend.cpu.templates.stencil import stencil_nest
from tensel.backend.cpu.templates.transpose import transpose_nest
from tensel.optimize.machine import AddFunction
from tensel.stages.inlining import align_layouts, inline_stages
from tensel.stages.long_sums import compensate_sums
from tensel.target import Target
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
    if not (stages := stages_of(wide)):
        compensated = compensate_sums(wide, target, is_user_schedule=True)
        return function if compensated is wide else compensated
    outputs = set(wide.buffers)
    remaining = align_layouts(inline_stages(stages, outputs), outputs)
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
            matmul_nest(remaining, outputs, target, add_function)
            or stencil_nest(remaining, outputs)
            # A stage that could share its loop over rows with others is left to do so.
            or (
                len(remaining) == 1
                and not general
                and transpose_nest(remaining[0], target, add_function)
            )
        ):
            done = nest.stages
            nests.append(nest.body)
        else:
            done = remaining[:1]
            general += done
            nests.append(done[0].loop_nest())
        remaining = [stage for stage in remaining if stage not in done]
    scheduled = schedule_rows(function_of_nests(wide.arguments, nests), general, outputs, target)
    return compensate_sums(scheduled, target, is_user_schedule=False).replace(attrs=function.attrs)
