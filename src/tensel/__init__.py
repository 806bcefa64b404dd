"""Tensel compiles tensor programs to native code that takes any size.

The compiler is imported at first use, so a process that only runs code never pays for it.
"""

from typing import TYPE_CHECKING

from tensel.error import TenselError, TVMError
from tensel.importing import (
    installation,  # noqa: F401 - it must see the files before they can change
    pickled_names,
    tvm_imports,
)
from tensel.importing.lazy import explain_missing, lazy_exports

if TYPE_CHECKING:
    from tensel.driver.cached_compile import compile
    from tensel.ir import IRModule
    from tensel.ir.data_type import DataType
    from tensel.runtime import cpu
    from tensel.runtime.registry import get_global_func, register_global_func
    from tensel.runtime.saving import load
    from tensel.runtime.values.tensor import cuda, device

__all__ = [
    "DataType",
    "IRModule",
    "TVMError",
    "TenselError",
    "compile",
    "cpu",
    "cuda",
    "device",
    "get_global_func",
    "load",
    "register_global_func",
]

pickled_names.install()
tvm_imports.install()
explain_missing("tensel.error")

_PACKAGES = (
    "_ffi",
    "arith",
    "base",
    "contrib",
    "frontend",
    "ir",
    "llm",
    "ort",
    "relax",
    "relay",
    "runtime",
    "script",
    "target",
    "te",
    "testing",
    "tir",
    "topi",
    "transform",
)

__getattr__ = lazy_exports(
    __name__,
    {
        "DataType": "tensel.ir.data_type:DataType",
        "DataTypeCode": "tensel.ir.data_type:DataTypeCode",
        "IRModule": "tensel.ir:IRModule",
        "compile": "tensel.driver.cached_compile:compile",
        "load": "tensel.runtime.saving:load",
        "build": "tensel.tir:build",
        "container": "tensel.ir.container",
        "register_func": "tensel.runtime.registry:register_global_func",
        "instrument": "tensel.ir.instrument",
        "nd": "tensel.runtime.ndarray",
        "cpu": "tensel.runtime:cpu",
        "cuda": "tensel.runtime.values.tensor:cuda",
        "device": "tensel.runtime.values.tensor:device",
        "get_global_func": "tensel.runtime.registry:get_global_func",
        "register_global_func": "tensel.runtime.registry:register_global_func",
        **{name: f"tensel.{name}" for name in _PACKAGES},
    },
)
