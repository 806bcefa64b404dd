"""`relax.build` and `tir.build`: TVM's functions for compiling a module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensel
from tensel import tir
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.prepare.bind_params import BindParams
from tensel.runtime import Model
from tensel.target.target import TargetLike
from tensel.tvm_interface.pipelines import passes_for


def build(
    mod: IRModule,
    target: TargetLike | None = None,
    params: Mapping[str, Any] | None = None,
    relax_pipeline: str | Pass | None = "default",
    tir_pipeline: str | Pass | None = "default",
    *,
    exec_mode: str = "bytecode",
) -> Model:
    """`tensel.compile`, with `params` bound as constants of "main". Both modes are native."""
    if exec_mode not in ("bytecode", "compiled"):
        raise ArgumentError(f"exec_mode must be 'bytecode' or 'compiled', not {exec_mode!r}")
    binding = [BindParams("main", params)] if params else []
    return tensel.compile(mod, target, passes=binding + passes_for(relax_pipeline, tir_pipeline))


def build_loop_functions(
    mod: IRModule | tir.PrimFunc,
    target: TargetLike | None = None,
    pipeline: str | Pass | None = "default",
) -> Model:
    """`tensel.compile`, for loop functions. Each is called with its inputs and its outputs."""
    return tensel.compile(mod, target, passes=passes_for(pipeline))
