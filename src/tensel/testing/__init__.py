"""Assertions for tests of programs and passes.

`assert_allclose` compares results. To check IR, start with `file_check.py`, which matches its
printed text against FileCheck directives. `matchers.py` asserts the form of single expressions.
`simulated_cuda` runs GPU kernels where there is no GPU.
"""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import numpy as np

from tensel.testing.cuda import simulated_cuda
from tensel.testing.file_check import check_expr_ir, check_ir
from tensel.testing.matchers import (
    is_binop_of_vars,
    is_binop_with_const,
    is_cast_of,
    is_imm,
    is_node,
    is_rand,
    is_var,
)

__all__ = [
    "assert_allclose",
    "check_expr_ir",
    "check_ir",
    "is_binop_of_vars",
    "is_binop_with_const",
    "is_cast_of",
    "is_imm",
    "is_node",
    "is_rand",
    "is_var",
    "main",
    "simulated_cuda",
]


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's check of the same name, but the shapes must be equal: nothing is broadcast."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, but should be {desired.shape}")
    # Dtypes that NumPy does not define itself, such as bfloat16, are compared as float32.
    actual, desired = (
        each.astype("float32") if each.dtype.isbuiltin == 2 else each for each in (actual, desired)
    )
    np.testing.assert_allclose(actual, desired, rtol, atol, verbose=verbose)


def main() -> NoReturn:
    """Runs pytest on the calling file, with the arguments of the command line, and exits."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
