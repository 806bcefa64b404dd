"""Compiles many cases in one module, which takes much less time than one by one."""

from functools import lru_cache

from relax.op.cases import CASES

import tensel
from tensel.relax.renaming import with_new_variables

_BATCH = 32


@lru_cache(maxsize=1)
def _batch(number, module_of):
    try:
        functions = {}
        for position, case in enumerate(CASES[number * _BATCH :][:_BATCH]):
            function = with_new_variables(module_of(case)["main"])
            functions[f"f{position}"] = function.with_attr("global_symbol", f"f{position}")
        return tensel.compile(tensel.IRModule(functions))
    except tensel.TenselError:
        return None


def compiled_with_its_neighbours(case, module_of):
    """The compiled `module_of(case)`. If the batch fails, the case alone shows who is to blame."""
    number, position = divmod(CASES.index(case), _BATCH)
    model = _batch(number, module_of)
    return tensel.compile(module_of(case)) if model is None else model[f"f{position}"]
