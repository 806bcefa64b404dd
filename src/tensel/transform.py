"""Module passes and `Sequential`, re-exported from `tensel.ir.transform` under TVM's path."""

from tensel.importing.lazy import explain_missing
from tensel.ir.transform import (
    ModulePass,
    Pass,
    PassContext,
    PassInfo,
    PrintIR,
    Sequential,
    module_pass,
)

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]

explain_missing(__name__)
