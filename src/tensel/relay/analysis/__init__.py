"""Analyses of Relay programs: variables, kinds, and the exhaustiveness of matches.

Read `scopes.py` first. It decides where each shared node of the DAG is computed, and which
variables are free.
"""

from tensel.importing import facades, lazy
from tensel.relay.analysis.exhaustiveness import unmatched_cases as unmatched_cases
from tensel.relay.analysis.kinds import check_kind as check_kind
from tensel.relay.analysis.variables import (
    all_type_vars as all_type_vars,
    all_vars as all_vars,
    bound_type_vars as bound_type_vars,
    bound_vars as bound_vars,
    free_type_vars as free_type_vars,
    free_vars as free_vars,
    post_order_visit as post_order_visit,
    well_formed as well_formed,
)

facades.export_imported(__name__)
lazy.explain_missing(__name__)
