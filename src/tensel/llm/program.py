"""The compiled step of a model. It depends on no weight, so models of one shape share it."""

from __future__ import annotations

from tensel.driver.cached_compile import compile_generated
from tensel.ir.module import IRModule
from tensel.llm.config import Config
from tensel.llm.layout import Layout
from tensel.runtime.model import Model
from tensel.target import Target


def compile_step(config: Config, layout: Layout, target: Target, threads: int | None) -> Model:
    def generate() -> IRModule:
        from tensel.llm.export import export  # It imports the compiler, which a cache hit spares.

        return export(config, layout)

    return compile_generated(repr((config, layout)), generate, target, threads)
