"""Questions about Relay programs and types."""

from tensel.relay.analysis.coverage import unmatched_cases
from tensel.relay.analysis.kinds import check_kind
from tensel.relay.analysis.variables import (
    all_type_vars,
    all_vars,
    bound_type_vars,
    bound_vars,
    free_type_vars,
    free_vars,
    post_order_visit,
    well_formed,
)

__all__ = [
    "all_type_vars",
    "all_vars",
    "bound_type_vars",
    "bound_vars",
    "check_kind",
    "free_type_vars",
    "free_vars",
    "post_order_visit",
    "unmatched_cases",
    "well_formed",
]
