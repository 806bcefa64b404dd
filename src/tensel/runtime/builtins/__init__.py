"""The functions that TVM's runtime registers, such as "vm.builtin.copy".

Each module here has a dict `BUILTINS` from name to function. `get_global_func` looks a name up in
all of them, and none is imported before that.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any


@cache
def table() -> Mapping[str, Callable[..., Any]]:
    functions: dict[str, Callable[..., Any]] = {}
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        functions |= importlib.import_module(module.name).BUILTINS
    return functions
