"""The second import path that programs written for TVM use for script's names."""

from tensel.importing.lazy import explain_missing
from tensel.script import from_source as parse
from tensel.script import ir, ir_module, relax, tir
from tensel.script.parsing.decorators import prim_func

__all__ = ["ir", "ir_module", "parse", "prim_func", "relax", "tir"]

explain_missing(__name__)
