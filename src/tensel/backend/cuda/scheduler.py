"""Schedules a loop function for a GPU, from its structure alone, with no tuning.

1. Stages that need no buffer of their own are inlined into their readers.
2. The templates take attention, matmuls and convolutions, and `general_schedule` the other stages.
3. A nest that is no stage goes to `parallel_loops`. One whose loops are bound already stays.
"""

from __future__ import annotations

from functools import partial
from itertools import groupby

from tensel import tir
from tensel.backend.cuda import general_schedule
from tensel.backend.cuda.parallel_loops import bind_parallel_loops
from tensel.backend.cuda.templates.attention import attention_nest
from tensel.backend.cuda.templates.matmul import matmul_nest
from tensel.stages.epilogue import Nest
from tensel.stages.inlining import align_layouts, inline_stages
from tensel.stages.long_sums import compensate_sums
from tensel.target import Target
from tensel.tir.analysis import loads
from tensel.tir.draws import bind_draws
from tensel.tir.stage import Stage, function_of_nests, stages_of
from tensel.tir.widening import widen_indices


def schedule(function: tir.PrimFunc, target: Target, precision: str) -> tir.PrimFunc:
    wide = widen_indices(bind_draws(function))
    if isinstance(check := wide.body, tir.AssertStmt):
        inner = schedule(wide.with_body(check.body), target, precision)
        return inner.with_body(check.replace(body=inner.body))
    if not (stages := stages_of(wide)):
        bound = wide.with_body(bind_parallel_loops(wide.body))
        return compensate_sums(bound, target, is_user_schedule=True)
    outputs = set(wide.buffers)
    nests = _nests(
        align_layouts(inline_stages(stages, outputs), outputs), outputs, target, precision
    )
    return function_of_nests(wide.arguments, nests).replace(attrs=function.attrs)


def _nests(
    stages: list[Stage], outputs: set[tir.Buffer], target: Target, precision: str
) -> list[tir.Stmt]:
    """A template's nest runs in the place of its last stage, by which all its inputs exist."""
    general, needed = list(stages), set(outputs)
    ending_at: dict[int, Nest] = {}
    for template in (
        partial(attention_nest, precision=precision),
        partial(matmul_nest, target=target),
    ):
        while (nest := template(general, needed)) is not None:
            ending_at[max(map(stages.index, nest.stages))] = nest
            general = [stage for stage in general if stage not in nest.stages]
            needed |= {load.buffer for stage in nest.stages for load in loads(stage.value)}
    nests = []
    places = sorted([*ending_at, *map(stages.index, general)])
    for is_template, run in groupby(places, ending_at.__contains__):
        if is_template:
            nests += [ending_at[place].body for place in run]
            continue
        remaining = [stages[place] for place in run]
        others = [stage.value for stage in stages if stage not in remaining]
        needed = outputs | {load.buffer for load in loads(others)}
        while remaining:
            nest = general_schedule.nest_for(remaining, needed)
            nests.append(nest.body)
            remaining = [stage for stage in remaining if stage not in nest.stages]
    return nests
