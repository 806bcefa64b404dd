"""The constants of which a call reads only a few rows, such as embeddings."""

from __future__ import annotations

from collections import Counter

import numpy as np

from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all
from tensel.relax.expr import Call, Constant
from tensel.relax.op.definition import operator_of
from tensel.relax.op.index import Take

# The system maps up to 2 MB around a row that is read, so a smaller table is soon mapped whole.
_LEAST_BYTES = 2**25


def large_tables(module: IRModule) -> list[np.ndarray]:
    """Those that are the operand of nothing but `take` along their first axis."""
    calls = find_all(list(module.functions.values()), Call)
    uses = Counter(arg for call in calls for arg in call.args if isinstance(arg, Constant))
    takes = Counter(
        call.args[0]
        for call in calls
        if isinstance(take := operator_of(call), Take) and take.axis == 0
    )
    return [c.array for c, n in uses.items() if takes[c] == n and c.array.nbytes >= _LEAST_BYTES]
