"""Every operator's shape rule, compute definition and NumPy meaning agree."""

import sys
from functools import reduce
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from relax.op.case import number
from relax.op.cases import CASES
from relax.op.compiled import (
    assert_meaning,
    check,
    compiled_with_its_neighbours,
    constant,
    static,
    static_sizes,
    symbolic,
)
from relax.op.interpreter import computed

from tensel import relax
from tensel.ir import assert_structural_equal
from tensel.ir import dtype as dtypes
from tensel.optimize.simplify.fold_constant import FoldConstant
from tensel.relax.op.definition import OPERATORS, Operator, definition_of
from tensel.relax.op.movement import layouts, manipulate, slices, views
from tensel.relax.op.nn import padding

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
MOVING_MODULES = manipulate, slices, views, padding, layouts
MOVES = [
    name for name, kind in OPERATORS.items() if sys.modules[kind.__module__] in MOVING_MODULES
] + [f"relax.{name}" for name in ("flip", "repeat", "slice_scatter", "meshgrid")]
SIZED_BY_DATA = ["relax.unique", "relax.nonzero", "relax.dynamic_strided_slice"]
# Only passes make calls of these, so they have no function.
INTERNAL = [
    "check_indices",
    "check_non_negative",
    "expm1",
    "log1p",
    "reinterpret",
    "unpack_panels",
    "decode_panels",
    "winograd_convolution",
    "filter_importance",
    "pack_winograd_filters",
    "quantize_rows",
    "softmax_matmul",
    "fused_attention",
    "rotary_embedding",
    "integer_matmul",
    "block_quantized_linear",
    "grouped_matmul",
    "packed_linear",
    "packed_rows",
    "store_in_pages",
    "paged_attention",
    "mask_outside",
    "extend_cache",
    "group_equal",
    "find_nonzero",
    "extremes",
    "det",
    "lu_factor",
    "pivoted_rows",
    "cholesky",
    "solve_triangular",
    "householder_qr",
    "apply_reflections",
    "orthogonalize_rows",
    "matrix_exp",
    "dft",
    "search_rows",
    "log_cumsum_exp",
    "cummax",
    "resolve_slices",
    "resample",
    "resample_taps",
    "special",
    "iterated_special",
    "local_response_norm",
    "sample_points",
    "roi_align",
    "roi_max_pool",
    "suppress_boxes",
    "tree_scores",
    "couple_pairs",
    "reframe",
    "standardize",
    "standardize_gradient",
    "filter_gradient",
    "attention_gradient",
]


def results(info):
    return info.fields if isinstance(info, relax.TupleStructInfo) else [info]


def test_every_operator_has_cases():
    operators = {name for name, kind in OPERATORS.items() if issubclass(kind, Operator)}
    assert operators == {case.name for case in CASES}


@each_case
def test_inferred_shape_is_that_of_the_numpy_meaning(case):
    module = case.module()
    assert relax.analysis.well_formed(module)
    infos = results(module["main"].ret_struct_info)
    for sizes in case.sizes:
        for info, array in zip(infos, case.meaning(sizes), strict=True):
            assert (info.ndim, info.dtype) == (array.ndim, array.dtype.name)
            if case.name not in SIZED_BY_DATA:
                assert tuple(number(dim, sizes) for dim in info.shape) == array.shape


@each_case
def test_inferred_dtype_holds_the_numpy_meaning(case):
    """NumPy may compute in a wider dtype, but the result must not lose its kind to the cast."""
    call, operands = case.numpy_operands(case.sizes[0])
    operator = definition_of(call)
    with np.errstate(all="ignore"):
        raw = operator.evaluate(*operands)
    result = operator.infer(call, None)
    arrays = raw if isinstance(result, relax.TupleStructInfo) else [raw]
    for array, info in zip(arrays, results(result), strict=True):
        if not dtypes.is_float(info.dtype) and np.size(array):
            assert not dtypes.is_float(dtypes.widened(np.asarray(array).dtype.name))


@each_case
def test_unknown_shapes_ranks_and_dtypes_keep_what_is_known(case):
    params, call = case.call()
    exact = definition_of(call).infer(call, None)
    gaps = {"shape": None}, {"shape": None, "ndim": -1}, {"dtype": ""}
    for forget, chosen in product(gaps, [params, *([p] for p in params[len(params) < 2 :])]):
        vague = {p: relax.Var(p.name_hint, p.struct_info.replace(**forget)) for p in chosen}
        args = [
            relax.Tuple(vague.get(f, f) for f in a)
            if isinstance(a, relax.Tuple)
            else vague.get(a, a)
            for a in call.args
        ]
        loose = definition_of(call).infer(call.replace(args=args), None)
        assert relax.lattice.is_base_of(loose, exact)
        for found, known in zip(results(loose), results(exact), strict=True):
            if "dtype" in forget:
                assert found == known.replace(dtype=found.dtype)
            else:
                assert found.dtype == known.dtype
            if "ndim" not in forget and case.name not in ("relax.squeeze", "relax.gather_nd"):
                assert found.ndim == known.ndim


@each_case
def test_operands_and_attributes_rebuild_the_call(case):
    """This is how the printer writes a call."""
    (_, call), name = case.call(), case.name.removeprefix("relax.")
    function = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), relax.op)
    assert callable(function) != (name in INTERNAL)  # A module may have an internal one's name.
    if name not in INTERNAL:
        assert_structural_equal(function(*call.args, **dict(call.attrs or {})), call)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name in MOVES], ids=lambda case: case.name
)
def test_compute_reads_only_within_its_operands(case):
    """A stray read may well give the right result in native code, so this one is interpreted."""
    for sizes in case.sizes:
        assert_meaning(case, computed(case, sizes), sizes)


@each_case
@pytest.mark.sampled
def test_compiled_with_symbolic_sizes(case):
    function = compiled_with_its_neighbours(case, symbolic)
    for sizes in case.sizes:
        check(case, function, sizes)


@each_case
@pytest.mark.slow
def test_compiled_with_static_sizes(case):
    check(case, compiled_with_its_neighbours(case, static), static_sizes(case))


@each_case
@pytest.mark.sampled
def test_compiled_with_constant_operands(case):
    body = FoldConstant()(constant(case))["main"].body
    is_folded = not any(isinstance(binding.value, relax.Call) for binding in body.bindings)
    assert is_folded != (case.name in SIZED_BY_DATA)
    check(case, compiled_with_its_neighbours(case, constant), case.sizes[0])


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[3] / "docs/reference/operators.md").read_text()
    names = {case.name.removeprefix("relax.") for case in CASES}.difference(INTERNAL)
    assert [name for name in names if f"`{name}`" not in page] == []


def test_an_operator_without_fields_of_its_own_may_check_those_it_inherits():
    class Shift(Operator):
        by: int

    class Forward(Shift):
        def __post_init__(self):
            if self.by < 0:
                raise ValueError("backwards")

    assert Forward(1) == Forward(1) != Shift(1)
    with pytest.raises(ValueError, match="backwards"):
        Forward(-1)
