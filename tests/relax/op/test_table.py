"""Every operator's shape rule, compute definition and NumPy meaning agree."""

import numpy as np
import pytest
from relax.op.cases import CASES, number
from relax.op.interpreter import computed

import tensel
from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.relax.op.definition import OPERATORS, Operator, definition_of

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
MOVES = [
    name
    for name, kind in OPERATORS.items()
    if kind.__module__.rpartition(".")[2] in ("manipulate", "slices", "views")
]
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def results(info):
    return info.fields if isinstance(info, relax.TupleStructInfo) else [info]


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


def test_every_operator_has_cases():
    operators = {name for name, kind in OPERATORS.items() if issubclass(kind, Operator)}
    assert operators == {case.name for case in CASES}


@each_case
def test_inferred_shape_is_that_of_the_numpy_meaning(case):
    module = case.module()
    assert relax.analysis.well_formed(module)
    infos = results(module["main"].ret_struct_info)
    for sizes in case.sizes:
        inferred = [(tuple(number(d, sizes) for d in i.shape), i.dtype) for i in infos]
        assert inferred == [(array.shape, array.dtype.name) for array in case.meaning(sizes)]


@each_case
def test_inferred_dtype_holds_the_numpy_meaning(case):
    """NumPy may compute in a wider dtype, but the result must not lose its kind to the cast."""
    call, operands = case.numpy_operands(case.sizes[0])
    operator = definition_of(call)
    with np.errstate(all="ignore"):
        raw = operator.evaluate(*operands)
    arrays = [raw] if operator.outputs() is None else raw
    for array, info in zip(arrays, results(operator.infer(call, None)), strict=True):
        if not dtypes.is_float(info.dtype) and np.size(array):
            assert np.asarray(array).dtype.kind in "biu"


@each_case
def test_unknown_shapes_and_ranks_keep_what_is_known(case):
    params, call = case.call()
    exact = definition_of(call).infer(call, None)
    for forget in {"shape": None}, {"shape": None, "ndim": -1}:
        vague = {p: relax.Var(p.name_hint, p.struct_info.replace(**forget)) for p in params}
        args = [
            relax.Tuple(vague.get(f, f) for f in a)
            if isinstance(a, relax.Tuple)
            else vague.get(a, a)
            for a in call.args
        ]
        loose = definition_of(call).infer(call.replace(args=args), None)
        assert relax.lattice.is_base_of(loose, exact)
        assert [info.dtype for info in results(loose)] == [info.dtype for info in results(exact)]


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name in MOVES], ids=lambda case: case.name
)
def test_compute_reads_only_within_its_operands(case):
    """A stray read may well give the right result in native code, so this one is interpreted."""
    for sizes in case.sizes:
        assert_meaning(case, computed(case, sizes), sizes)


@each_case
def test_compiled_with_symbolic_sizes(case):
    model = tensel.compile(case.module())
    for sizes in case.sizes:
        check(case, model, sizes)


@each_case
def test_compiled_with_static_sizes(case):
    """The cases take the other sizes in turn, so that each kind of operator meets 0 and 1."""
    others = case.sizes[1:]
    for sizes in case.sizes[0], others[CASES.index(case) % len(others)]:
        check(case, tensel.compile(case.module(sizes)), sizes)
