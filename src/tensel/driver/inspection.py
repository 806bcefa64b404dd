"""The intermediate results of a compilation, for `tensel show` and `tensel profile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensel.driver.build import build_executable, compiling, native_module
from tensel.driver.onnx_variants import compile_onnx
from tensel.driver.options import Options, options_of
from tensel.driver.pipeline import checked, run_to, stages
from tensel.driver.sources import as_module
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.runtime.executable import Executable
from tensel.runtime.model import Model
from tensel.runtime.rng_keys import Keys
from tensel.target import Target

STAGES = ("graph", "fused", "loops", "llvm", "asm")


@compiling()
def show(
    source: Any,
    stage: str,
    target: str | Target = "host",
    *,
    precision: str = "float32",
    shapes: Mapping[str, int] | None = None,
) -> str:
    """The text of a model at one of `STAGES`."""
    if stage not in STAGES:
        raise ArgumentError(f"unknown stage {stage!r}; the stages are {', '.join(STAGES)}")
    options, module = options_of(target, precision, shapes), checked(as_module(source))
    if stage not in ("llvm", "asm"):
        return run_to(stage, module, options).script()
    native = native_module(run_to("fused", module, options), options)
    return native.llvm() if stage == "llvm" else native.assembly()


@compiling()
def all_stages(source: Any, options: Options) -> tuple[dict[str, IRModule], dict[str, str]]:
    """A model at each stage that is a module, and the assembly of each kernel."""
    modules = dict(stages(checked(as_module(source)), options))
    return modules, native_module(modules["loops"], options, is_scheduled=True).assembly_by_kernel()


def variant_for(source: Any, call: Callable[[Model], object]) -> IRModule:
    """The module of the ONNX model's variant that runs when `call` calls the model."""
    modules = []

    def build(module: IRModule) -> Executable:
        modules.append(module)
        return build_executable(Options(Target()), 1, module)

    call(Model(compile_onnx(source, (), build, 1), Keys(0)))
    return modules[-1]
