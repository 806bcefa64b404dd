"""Grouped matmuls, compiled for the CPU and for the simulated GPU."""

from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest

import tensel
from tensel import relax, tir
from tensel.driver.inspection import show
from tensel.error import ArgumentError
from tensel.ir import dtype as dtypes
from tensel.relax import op
from tensel.relax.op.linalg.grouped_matmul import GroupedMatmul

GROUPS, LENGTH = 4, tir.SizeVar("n", "int64")
# The shapes of the operands, by the axis that the groups divide.
FORMS = {
    "rows": [(LENGTH, 40), (GROUPS, 40, 72)],
    "columns": [(GROUPS, 24, 40), (40, LENGTH)],
    "depth": [(24, LENGTH), (LENGTH, 72)],
}
# The length of that axis, and the ends of the groups.
GROUPINGS = [
    (50, [1, 1, 37, 50]),
    (2, [0, 1, 1, 2]),
    (9, [2, 3, 3, 5]),
    (9, [7, 2, 2**31 - 1, 4]),
    (9, [-2, -(2**31), 3, -1]),
    (0, [0, 0, 1, 0]),
]
TARGETS = "host", "cuda:sm_80", "cuda:sm_90a"
QUICK = [
    ("host", "rows", "float32", (0, 1)),
    ("host", "rows", "bfloat16", (0, 1)),
    ("host", "columns", "float32", (0, 0)),
    ("host", "depth", "bfloat16", (1, 0)),
    ("cuda:sm_80", "depth", "float32", (1, 0)),
    ("cuda:sm_90a", "rows", "bfloat16", (0, 1)),
]


def module_of(build, *operands):
    params = [relax.Var(f"x{i}", relax.TensorStructInfo(*x)) for i, x in enumerate(operands)]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(build(*params))
        builder.emit_func_output(result)
    return builder.get()


def integers(shape, dtype="float32"):
    """Their sums of products are exact in float32, in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtypes.to_numpy(dtype))


def by_slices(a, b, ends):
    a, b = a.astype("float32"), b.astype("float32")
    groups = [slice(*each) for each in zip([0, *ends], ends, strict=False)]
    if a.ndim == b.ndim:
        return np.stack([a[:, each] @ b[each] for each in groups])
    if a.ndim == 3:
        return by_slices(b.T, a.swapaxes(1, 2), ends).T
    result = np.zeros((len(a), b.shape[2]), "float32")
    for each, matrix in zip(groups, b, strict=True):
        result[each] = a[each] @ matrix
    return result


@pytest.mark.parametrize(
    ("target", "form", "dtype", "transposes"),
    [
        pytest.param(*case, marks=[] if case in QUICK else [pytest.mark.slow], id=str(case))
        for case in product(TARGETS, FORMS, ["float32", "bfloat16"], product([0, 1], repeat=2))
    ],
)
def test_any_ends_give_the_products_of_slices(target, form, dtype, transposes):
    def stored(pair, is_transposed):
        return (*pair[:-2], pair[-1], pair[-2]) if is_transposed else pair

    shapes = list(map(stored, FORMS[form], transposes))
    operator = GroupedMatmul(*map(bool, transposes))
    module = module_of(operator.call, *((x, dtype) for x in shapes), ([GROUPS], "int32"))
    with nullcontext() if target == "host" else tensel.testing.simulated_cuda():
        model = tensel.compile(module, target)
        for length, ends in GROUPINGS:
            given = [integers([length if n is LENGTH else n for n in x], dtype) for x in shapes]
            plain = [x.swapaxes(-1, -2) if t else x for x, t in zip(given, transposes, strict=True)]
            found = np.asarray(model(*given, np.array(ends, "int32")))
            assert np.array_equal(found, by_slices(*plain, ends).astype(found.dtype))


def test_transposes_of_the_weights_and_of_their_gradient_are_folded():
    def swapped(x):
        return op.permute_dims(x, [0, 2, 1])

    def build(x, weights, ends):
        y = GroupedMatmul().call(x, swapped(weights), ends)
        return swapped(GroupedMatmul().call(op.permute_dims(x), y, ends))

    shapes = (LENGTH, 8), (GROUPS, 5, 8)
    module = module_of(build, *((x, "float32") for x in shapes), ([GROUPS], "int64"))
    assert "permute_dims" not in show(module, "graph")
    x, weights, ends = integers((9, 8)), integers(shapes[1]), [2, 2, 6, 9]
    expected = by_slices(x.T, by_slices(x, weights.swapaxes(1, 2), ends), ends).swapaxes(1, 2)
    assert np.array_equal(tensel.compile(module)(x, weights, np.array(ends)), expected)


@pytest.mark.parametrize("is_left", [True, False])
@pytest.mark.sampled
def test_gathered_matrices_are_not_copied(is_left):
    def build(x, weights, ids):
        gathered = op.take(weights, ids, 0)
        return op.matmul(gathered, x) if is_left else op.matmul(x, gathered)

    vector, table = ((32, 1), (GROUPS, 24, 32)) if is_left else ((1, 24), (GROUPS, 24, 32))
    operands = ((LENGTH, *vector), "float32"), (table, "float32"), ([LENGTH], "int64")
    module = module_of(build, *operands)
    assert "R.matmul" not in show(module, "graph")
    model, weights = tensel.compile(module), integers(table)
    for ids in [3, 0, -1, 1, 0, 3, 1], [2], []:
        x, ids = integers((len(ids), *vector)), np.array(ids, "int64")
        expected = weights[ids] @ x if is_left else x @ weights[ids]
        assert np.array_equal(model(x, weights, ids), expected)
    with pytest.raises(ArgumentError, match="index"):
        model(integers((1, *vector)), weights, np.array([GROUPS]))
