"""Whatever `tensel.compile` takes, as a module."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import onnx

from tensel import relax, tir
from tensel.error import ArgumentError, ModelError, TenselError
from tensel.frontend.onnx import from_onnx
from tensel.ir.module import IRModule
from tensel.ir.storage import load_json
from tensel.script.text import from_file


def as_module(source: Any) -> IRModule:
    if isinstance(source, IRModule):
        return source
    if isinstance(source, relax.Function | tir.PrimFunc):
        return IRModule.from_expr(source)
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".py"):
        return from_file(source)
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".json"):
        return as_module(_stored(Path(source)))
    if isinstance(source, str | os.PathLike | onnx.ModelProto):
        return from_onnx(source)
    raise ArgumentError(
        f"cannot compile a {type(source).__name__}: give the path of a model, an onnx.ModelProto, "
        "an IRModule, or a graph or loop function"
    )


def _stored(path: Path) -> IRModule | relax.Function | tir.PrimFunc:
    try:
        stored = load_json(path.read_bytes())
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except TenselError as error:
        raise type(error)(f"{path}: {error}") from None
    if not isinstance(stored, IRModule | relax.Function | tir.PrimFunc):
        raise ModelError(f"{path} holds a {type(stored).__name__}, not a module or a function")
    return stored
