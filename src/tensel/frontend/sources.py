"""Whatever `tensel.compile` takes, as a module."""

from __future__ import annotations

import os
from typing import Any

import onnx

from tensel import relax, tir
from tensel.error import ArgumentError
from tensel.frontend.onnx import from_onnx
from tensel.ir.module import IRModule
from tensel.script.text import from_file


def as_module(source: Any) -> IRModule:
    if isinstance(source, IRModule):
        return source
    if isinstance(source, relax.Function | tir.PrimFunc):
        return IRModule.from_expr(source)
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".py"):
        return from_file(source)
    if isinstance(source, str | os.PathLike | onnx.ModelProto):
        return from_onnx(source)
    raise ArgumentError(
        f"cannot compile a {type(source).__name__}: give the path of a model, an onnx.ModelProto, "
        "an IRModule, or a graph or loop function"
    )
