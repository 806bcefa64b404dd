"""The paths by which Relay's programs import errors and the table of global functions."""

from tensel._ffi import base as base
from tensel.runtime.registry import (
    get_global_func as get_global_func,
    list_global_func_names as list_global_func_names,
    register_global_func,
    remove_global_func as remove_global_func,
)

register_func = register_global_func
