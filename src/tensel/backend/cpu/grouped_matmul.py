"""The template of `grouped_matmul`: a loop over the groups, around the matmul template.

The size of a group is known only at run time, as a symbolic M is. So the matmul chooses for each
group whether to read its weights in place or to pack them, and an empty group reads none.
"""

from __future__ import annotations

from typing import Any

from tensel.backend.cpu.templates.matmul import matmul_nest
from tensel.optimize.machine import AddFunction
from tensel.relax.op.linalg.grouped_matmul import GroupedMatmul, write_plain_matmul
from tensel.relax.op.portable_nest import PortableNest
from tensel.target import Target
from tensel.tir.stage import Stage


def grouped_matmul(
    operator: GroupedMatmul,
    nest: PortableNest,
    target: Target,
    add_function: AddFunction,
    *args: Any,
) -> Any:
    def write_matmul(nest: PortableNest, sums: Stage, epilogue: Stage) -> None:
        tiled = matmul_nest([sums, epilogue], (), target, add_function)
        if tiled is not None and epilogue in tiled.stages:
            nest.emit(tiled.body)
        else:
            write_plain_matmul(nest, sums, epilogue)

    return operator.compute_with(nest, *args, write_matmul=write_matmul)
