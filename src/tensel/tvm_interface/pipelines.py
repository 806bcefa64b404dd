"""TVM's named sequences of passes. `tensel.compile` needs none, and accepts their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel.error import ArgumentError
from tensel.ir.transform import Pass, Sequential
from tensel.tvm_interface.transform import (
    AnnotateTIROpPattern,
    FoldConstant,
    FuseOps,
    FuseTIR,
    LegalizeOps,
)

_BUILT_IN = ("zero", "default", "default_build")

Factory = Callable[..., Pass]
_REGISTERED: dict[str, Factory] = {}


def get_pipeline(name: str = "zero", *, enable_warning: bool = False, **options: Any) -> Pass:
    """A registered pipeline. Each built-in name gives constant folding, legalisation and fusion."""
    if name in _REGISTERED:
        return _REGISTERED[name](**options)
    if name not in _BUILT_IN:
        known = ", ".join([*_BUILT_IN, *_REGISTERED])
        raise ArgumentError(f"unknown pipeline {name!r}; the pipelines are {known}")
    if options:
        raise ArgumentError(f"the pipeline {name!r} has no option {next(iter(options))!r}")
    legalize = LegalizeOps(enable_warning=enable_warning)
    passes = [FoldConstant(), legalize, AnnotateTIROpPattern(), FuseOps(), FuseTIR()]
    return Sequential(passes, name=name)


def register_pipeline(name: str) -> Callable[[Factory], Factory]:
    """Decorates a function that makes a pass, so that `get_pipeline` knows it by this name."""

    def register(factory: Factory) -> Factory:
        if name in _BUILT_IN or name in _REGISTERED:
            raise ArgumentError(f"there is a pipeline {name!r} already")
        _REGISTERED[name] = factory
        return factory

    return register


def get_default_pipeline(target: object) -> Pass:
    """No passes, since compiling always runs those that the target needs."""
    return Sequential([], name="default")


def passes_for(*pipelines: str | Pass | None) -> list[Pass]:
    """The passes to run before compiling, less built-in pipelines, which would slow the code."""
    chosen = (each for each in pipelines if each is not None and each not in _BUILT_IN)
    return [get_pipeline(each) if isinstance(each, str) else each for each in chosen]
