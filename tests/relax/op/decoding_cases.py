"""Calls of the operators on packed weights and on paged caches."""

from packed_matrices import packed, random_rows
from relax.op.case import Case, T, m, n

from tensel import relax
from tensel.relax.op.linalg.packed_linear import PackedLinear, PackedRows
from tensel.relax.op.nn.paged_attention import PagedAttention, StoreInPages
from tensel.target import Target
from tensel.weights.pages import PAGE
from tensel.weights.panels import panel_width

_DEPTH, _FEATURES = 64, 6
_X = T((n, _DEPTH), values="finite")


def _matrix(format, rows, experts=1):
    stored = [random_rows(format, rows, _DEPTH, seed) for seed in range(experts)]
    words = packed(format, stored, panel_width(Target()))
    return T(words.shape, "uint32", words.tolist())


# Each has a slot of its own, whichever page it is in.
_DISTINCT_PLACES = T((4, 2), "int64", [[0, 5], [-1, PAGE + 6], [99, -1], [1, 3 * PAGE]])
_ANY_PLACES = T((n, 2), "int64", range(-1, 3 * PAGE))


def _paged(operator, cache_dtype, places=_ANY_PLACES):
    """Two key heads for four query heads. Some places and pages are out of range."""
    return Case(
        operator.call,
        T((places.shape[0], 8, _FEATURES), values="finite"),
        places,
        T((m + 1, 2), "int64", range(-1, 4)),
        T((3, 2, 2, _FEATURES * PAGE), cache_dtype, "finite"),
    )


DECODING = [
    Case(
        lambda x, w: PackedLinear(("Q4_0",), (5,)).call(x, relax.Tuple([w])), _X, _matrix("Q4_0", 5)
    ),
    Case(
        lambda x, a, b, experts: PackedLinear(("float16", "Q5_1"), (3, 4)).call(
            x, relax.Tuple([a, b]), experts
        ),
        _X,
        _matrix("float16", 3, experts=2),
        _matrix("Q5_1", 4, experts=2),
        T((n,), "int64", range(-1, 3)),
    ),
    Case(PackedRows("Q8_0", 5).call, _matrix("Q8_0", 5), T((n,), "int64")),
    _paged(StoreInPages(), "float16", _DISTINCT_PLACES),
    _paged(PagedAttention(0.25, 0), "float16"),
    _paged(PagedAttention(0.25, 9), "float32"),
]
