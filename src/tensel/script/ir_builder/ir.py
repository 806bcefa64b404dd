"""The frame of a module. All other names are those of the script's `I`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.ir.expr import BaseFunc, GlobalVar
from tensel.ir.module import IRModule
from tensel.script import ir as script
from tensel.script.ir_builder.base import IRBuilder, OpenModule


@contextmanager
def ir_module() -> Iterator[None]:
    """Collects the functions that are built inside it into a module."""
    builder = IRBuilder.current()
    if builder._module is not None:
        raise ModelError("modules cannot be nested")
    module = builder._module = OpenModule()
    yield
    builder._module = None
    functions = dict(module.builder.get().functions_items())
    builder._finish(IRModule(functions, module.attrs, module.global_infos))


def _open_module(user: str) -> OpenModule:
    if (module := IRBuilder.current()._module) is None:
        raise ModelError(f"{user} belongs inside `with ir_module():`")
    return module


def decl_function(func_name: str, func_signature: BaseFunc) -> GlobalVar:
    """The variable by which to call a function that is like `func_signature`, and comes later."""
    scratch = relax.BlockBuilder()
    scratch.update_func(func_name, func_signature)
    _open_module("decl_function").builder._function_names.reserve(func_name)
    return scratch.get().get_global_var(func_name)


def def_function(func_name: str, func: BaseFunc) -> None:
    """Adds a function that was built elsewhere."""
    _open_module("def_function")
    IRBuilder.current()._finish_function(func_name, func)


def module_attrs(attrs: Mapping[str, Any]) -> None:
    _open_module("module_attrs").attrs.update(attrs)


def module_global_infos(global_infos: Mapping[str, Sequence[Any]]) -> None:
    module = _open_module("module_global_infos")
    module.global_infos.update(global_infos)
    module.vdevices = module.global_infos.get("vdevice", ())


def __getattr__(name: str) -> Any:
    return getattr(script, name)


__all__ = defined_names(globals())
