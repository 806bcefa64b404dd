"""Analyses of graph programs and of their struct info. This file lists the public ones.

Read `well_formed.py` first: it states the rules of the IR. Then:

- `variables.py` and `symbols.py`: definitions and uses of variables and of symbolic dimensions.
- `effects.py`: purity, and dead code.
- `aliases.py`: which bindings share their operands' memory.
- `writes.py`: the functions in which a tensor may change.
- `entries.py`, `recursion.py` and `native.py`: a module's entry points, its cycles of calls, and
  which of its functions can be compiled whole.
"""

from tensel.importing import facades, lazy
from tensel.relax.analysis.effects import (
    computable_at_compile_time as computable_at_compile_time,
    contains_impure_call as contains_impure_call,
    remove_all_unused as remove_all_unused,
)
from tensel.relax.analysis.recursion import detect_recursion as detect_recursion
from tensel.relax.analysis.symbols import (
    collect_non_negative_expressions as collect_non_negative_expressions,
    definable_tir_vars_in_struct_info as definable_tir_vars_in_struct_info,
    defined_symbolic_vars as defined_symbolic_vars,
    free_symbolic_vars as free_symbolic_vars,
    tir_vars_in_struct_info as tir_vars_in_struct_info,
)
from tensel.relax.analysis.variables import (
    all_global_vars as all_global_vars,
    all_vars as all_vars,
    bound_vars as bound_vars,
    free_vars as free_vars,
    get_var2val as get_var2val,
    name_to_binding as name_to_binding,
    post_order_visit as post_order_visit,
    udchain as udchain,
)
from tensel.relax.analysis.well_formed import well_formed as well_formed
from tensel.relax.inference import derive_call_ret_struct_info as derive_call_ret_struct_info
from tensel.relax.lattice import (
    BaseCheckResult as BaseCheckResult,
    erase_to_well_defined as erase_to_well_defined,
    struct_info_base_check as struct_info_base_check,
    struct_info_lca as struct_info_lca,
)
from tensel.relax.type import get_static_type as get_static_type

facades.export_imported(__name__)
lazy.explain_missing(__name__)
