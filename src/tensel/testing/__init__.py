"""Assertions for tests of programs and passes.

`utils.py` compares values and gradients. To check IR, start with `file_check.py`, which matches
its printed text against FileCheck directives. `matchers.py` asserts the form of single expressions.
`marks.py` has TVM's decorators for pytest, and `simulated_cuda` runs GPU kernels where there is
no GPU.
"""

from __future__ import annotations

import sys
from typing import NoReturn

from tensel.importing import lazy
from tensel.testing import utils
from tensel.testing.cuda import simulated_cuda
from tensel.testing.file_check import check_expr_ir, check_ir
from tensel.testing.marks import (
    device_enabled,
    enabled_targets,
    fixture,
    parameter,
    parametrize_targets,
    requires_cuda,
    requires_gpu,
    requires_llvm,
    uses_gpu,
)
from tensel.testing.matchers import (
    is_binop_of_vars,
    is_binop_with_const,
    is_cast_of,
    is_imm,
    is_node,
    is_rand,
    is_var,
)
from tensel.testing.utils import assert_allclose, assert_prim_expr_equal, check_numerical_grads

__all__ = [
    "assert_allclose",
    "assert_prim_expr_equal",
    "check_expr_ir",
    "check_ir",
    "check_numerical_grads",
    "device_enabled",
    "enabled_targets",
    "fixture",
    "is_binop_of_vars",
    "is_binop_with_const",
    "is_cast_of",
    "is_imm",
    "is_node",
    "is_rand",
    "is_var",
    "main",
    "parameter",
    "parametrize_targets",
    "requires_cuda",
    "requires_gpu",
    "requires_llvm",
    "simulated_cuda",
    "uses_gpu",
    "utils",
]

lazy.explain_missing(__name__)


def main() -> NoReturn:
    """Runs pytest on the calling file, with the arguments of the command line, and exits."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
