"""The pipeline, from any source to a model that runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensel.codegen import NativeModule
from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend.sources import as_module
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass, Sequential
from tensel.optimize.bind_symbolic_vars import BindSymbolicVars
from tensel.optimize.dead_code_elimination import DeadCodeElimination
from tensel.optimize.eliminate_common_subexpr import EliminateCommonSubexpr
from tensel.optimize.fold_constant import FoldConstant
from tensel.optimize.fuse_ops import FuseOps
from tensel.optimize.fuse_tir import FuseTIR
from tensel.optimize.legalize_ops import LegalizeOps
from tensel.optimize.normalize import Normalize
from tensel.optimize.pack_weights import PackWeights
from tensel.optimize.schedule_kernels import ScheduleKernels
from tensel.optimize.simplify_algebra import SimplifyAlgebra
from tensel.runtime.executable import Executable
from tensel.runtime.model import Model, thread_count
from tensel.target import Target

STAGES = ("graph", "fused", "loops", "llvm", "asm")


@dataclass(frozen=True)
class Options:
    """Everything that changes the code."""

    target: Target
    precision: str
    shapes: tuple[tuple[Any, int], ...]


def pipeline(options: Options) -> dict[str, list[Pass]]:
    """The passes that lead to each stage that is still a module."""
    return {
        "graph": [
            Normalize(),
            BindSymbolicVars(dict(options.shapes)),
            FoldConstant(),
            SimplifyAlgebra(),
            EliminateCommonSubexpr(),
            DeadCodeElimination(),
        ],
        "fused": [
            PackWeights(options.target),
            LegalizeOps(keep_views=True),
            FuseOps(),
            FuseTIR(),
        ],
        "loops": [ScheduleKernels(options.target)],
    }


def compile(
    source: Any,
    target: str | Target = "host",
    *,
    threads: int | None = None,
    precision: str = "float32",
    shapes: Mapping[str, int] | None = None,
) -> Model:
    """Compiles a model once, for all sizes.

    `source` is the path of an ONNX file, an `onnx.ModelProto`, an `IRModule`, or a graph or loop
    function. `shapes` pins symbolic dimensions by name. `threads` changes no code; by default there
    is one for each processor.
    """
    options, threads = _options(target, precision, shapes), thread_count(threads)
    module = _run_to("loops", source, options)
    return Model(Executable(NativeModule(module, options.target).artifact(), threads))


def show(
    source: Any,
    stage: str,
    target: str | Target = "host",
    *,
    shapes: Mapping[str, int] | None = None,
) -> str:
    """The text of a model at one of `STAGES`."""
    if stage not in STAGES:
        raise ArgumentError(f"unknown stage {stage!r}; the stages are {', '.join(STAGES)}")
    options = _options(target, "float32", shapes)
    module = _run_to(stage, source, options)
    if stage in pipeline(options):
        return module.script()
    native = NativeModule(module, options.target)
    return native.llvm if stage == "llvm" else native.assembly()


def _options(target: str | Target, precision: str, shapes: Mapping[str, int] | None) -> Options:
    if precision != "float32":
        raise UnsupportedError(f"the precision {precision!r} is not supported; 'float32' is")
    if not isinstance(shapes, Mapping | None):
        raise ArgumentError(f"shapes must map names to sizes, but is {type(shapes).__name__}")
    return Options(Target(target), precision, tuple((shapes or {}).items()))


def _run_to(last: str, source: Any, options: Options) -> IRModule:
    module = as_module(source)
    for stage, passes in pipeline(options).items():
        module = Sequential(passes)(module)
        if stage == last:
            break
    return module
