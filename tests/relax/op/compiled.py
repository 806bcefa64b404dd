"""Compiles and checks the table's cases. Many in one module take less time than one by one."""

from functools import lru_cache

import numpy as np
from relax.op.cases import CASES

import tensel
from tensel.relax.renaming import with_new_variables

_BATCH = 32
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


@lru_cache(maxsize=1)
def _batch(number, module_of, target):
    try:
        functions = {}
        for position, case in enumerate(CASES[number * _BATCH :][:_BATCH]):
            function = with_new_variables(module_of(case)["main"])
            functions[f"f{position}"] = function.with_attr("global_symbol", f"f{position}")
        return tensel.compile(tensel.IRModule(functions), target)
    except tensel.TenselError:
        return None


def compiled_with_its_neighbours(case, module_of, target="host"):
    """The compiled `module_of(case)`. If the batch fails, the case alone shows who is to blame."""
    number, position = divmod(CASES.index(case), _BATCH)
    model = _batch(number, module_of, target)
    return tensel.compile(module_of(case), target) if model is None else model[f"f{position}"]


def symbolic(case):
    return case.module()


def static_sizes(case):
    """The cases take the sizes in turn, so that each kind of operator meets 0 and 1."""
    position = CASES.index(case)
    return case.sizes[position // 2 % len(case.sizes) if position % 2 else 0]


def static(case):
    return case.module(static_sizes(case))


def constant(case):
    return case.module(case.sizes[0], constants=range(len(case.operands)))


def check(case, model, sizes):
    found = model(*case.arrays(sizes), np.zeros(sizes, np.float32))
    assert_meaning(case, found if isinstance(found, tuple) else [found], sizes)


def assert_meaning(case, found, sizes):
    for actual, wanted in zip(found, case.meaning(sizes), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), sizes
        if tolerance := TOLERANCES.get(wanted.dtype.name):
            actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=f"at {sizes}")
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=f"at {sizes}")
