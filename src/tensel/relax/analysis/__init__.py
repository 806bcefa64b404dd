"""Questions about graph programs and their struct info."""

from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.analysis.well_formed import well_formed
from tensel.relax.inference import derive_call_ret_struct_info
from tensel.relax.lattice import (
    BaseCheckResult,
    erase_to_well_defined,
    struct_info_base_check,
    struct_info_lca,
)

__all__ = [
    "BaseCheckResult",
    "all_global_vars",
    "derive_call_ret_struct_info",
    "erase_to_well_defined",
    "struct_info_base_check",
    "struct_info_lca",
    "well_formed",
]
