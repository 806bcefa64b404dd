"""Imports each kind of source that `tensel.compile` accepts as an `IRModule`.

Each front end is imported only for a source of its kind, which shortens every start.
"""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tensel import relax, tir
from tensel.error import ArgumentError, ModelError, TenselError, UnsupportedError
from tensel.ir.module import IRModule
from tensel.ir.serialization.storage import load_json
from tensel.relax.rewriting.dataflow import ConvertToDataflow
from tensel.runtime.saving import is_saved


def is_onnx(source: Any) -> bool:
    """Whether `source` is an ONNX model. A path counts as one unless its suffix says otherwise."""
    if isinstance(source, str | os.PathLike):
        return not os.fspath(source).lower().endswith((".py", ".json", ".pt2", ".tsl"))
    classes = ("onnx", "ModelProto"), ("tensel.frontend.onnx.source", "Source")
    return isinstance(source, bytes) or any(_is_instance(source, *each) for each in classes)


def _is_instance(source: Any, module: str, name: str) -> bool:
    """A class whose module has not been imported can have no instance."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _is_function(source: Any) -> bool:
    is_relay = _is_instance(source, "tensel.relay.function", "Function")
    return is_relay or isinstance(source, relax.Function | tir.PrimFunc)


def is_exported(source: Any) -> bool:
    """Whether `source` is a program of `torch.export`, or a .pt2 file. It imports no PyTorch."""
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".pt2"):
        if find_spec("torch") is None:
            raise UnsupportedError(f"reading {source} needs PyTorch: pip install torch")
        return True
    return _is_instance(source, "torch.export", "ExportedProgram")


def as_module(source: Any) -> IRModule:
    if isinstance(source, IRModule):
        return _from_relay(source) if "tensel.relay" in sys.modules else source
    if _is_function(source):
        return as_module(IRModule.from_expr(source))
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".py"):
        from tensel.script.parsing.text import from_file

        return from_file(source)
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".json"):
        return as_module(_load_stored_ir(Path(source)))
    if is_saved(source):
        raise ArgumentError(f"{source} is compiled already, and holds no IR: tensel.load opens it")
    if is_onnx(source):
        from tensel.frontend.onnx import from_onnx

        return from_onnx(source)
    if is_exported(source):
        from tensel.frontend.torch import from_exported_program

        return from_exported_program(source, unwrap_unit_return_tuple=True)
    raise ArgumentError(
        f"cannot compile a {type(source).__name__}: give the path of a model, an onnx.ModelProto "
        "or its bytes, a torch ExportedProgram, an IRModule, or a graph, Relay or loop function"
    )


def _from_relay(module: IRModule) -> IRModule:
    """Lowers a Relay module to graph IR. Any other module stays as it is."""
    from tensel import relay
    from tensel.relay.lowering import entry_points, lower
    from tensel.relay.transform import InferType

    if not (entries := entry_points(module)):
        return module
    for name, function in module.definitions:
        if not isinstance(function, relay.Function):
            raise ModelError(f"the module mixes Relay with another kind of function, {name!r}")
    lowered = lower(InferType()(module), entries)
    for name, function in lowered.definitions:  # One by one: the pass copies its module for each.
        lowered[name] = ConvertToDataflow(min_size=1).transform(IRModule({name: function}))[name]
    return lowered


def _load_stored_ir(path: Path) -> Any:
    try:
        stored = load_json(path.read_bytes())
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except TenselError as error:
        raise type(error)(f"{path}: {error}") from None
    if not isinstance(stored, IRModule) and not _is_function(stored):
        raise ModelError(f"{path} holds a {type(stored).__name__}, not a module or a function")
    return stored
