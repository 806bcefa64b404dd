"""What the operators refuse, when they refuse it, and how plain their dimensions stay."""

import numpy as np
import pytest
from relax.op.case import Case, T, m, n

import tensel
from tensel import relax
from tensel.error import ModelError, TenselError
from tensel.relax import op
from tensel.tir.notation import plain_shape


def infer(build, *operands):
    return Case(build, *operands).module()["main"].ret_struct_info


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: op.squeeze(x, 0), "axis 0 must be 1, but is 2"),
        (lambda x: op.expand_dims(x, [0, -4]), "name an axis twice"),
        (lambda x: op.broadcast_to(x, [2, 4]), "cannot broadcast 3 to 4"),
        (lambda x: op.broadcast_to(x, [3]), "cannot broadcast rank 2 to rank 1"),
        (lambda x: op.concat([]), "at least one tensor"),
        (lambda x: op.concat([x, op.permute_dims(x)]), "axis 1 must agree, but got 3 and 2"),
        (lambda x: op.concat([x, op.flatten(x)]), "ranks must agree"),
        (lambda x: op.concat([x, op.astype(x, "int8")]), "one dtype"),
        (lambda x: op.split(x, 0), "0 sections"),
        (lambda x: op.strided_slice(x, [0], [0], [1], [0]), "stride cannot be 0"),
        (lambda x: op.strided_slice(x, [0], [0, 0], [1]), "equally many"),
        (lambda x: op.strided_slice(x, [n], [0], [1]), "axes must be constants"),
        (lambda x: op.strided_slice(x, [1], [2], [4], None, True), "not within"),
        (lambda x: op.tile(x, -1), "cannot be negative"),
        (lambda x: op.tril(op.flatten(x)), "needs matrices"),
        (lambda x: op.full([2], x), "must be a scalar"),
        (lambda x: op.zeros([-1], "int8"), "cannot be negative"),
        (lambda x: op.arange(0, 5, 0), "step cannot be 0"),
        (lambda x: op.arange(0, 5, 0.0), "step cannot be 0"),
        (lambda x: op.arange(0, np.inf), "no range"),
        (lambda x: op.from_scalars([1], [2], "int64"), "numbers of elements"),
        (lambda x: op.bitwise_and(x, x), "needs integers or booleans"),
        (lambda x: op.nn.layer_norm(x, x, x, 1), "weights must have rank 1"),
        (lambda x: op.nn.rms_norm(x, op.flatten(x)), "but got 3 and 6"),
    ],
)
def test_an_invalid_call_is_refused_when_it_is_built(build, message):
    with pytest.raises(ModelError, match=message):
        infer(build, T((2, 3)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: op.squeeze(x, 0), "axis 0 must be 1, but is n = 2"),
        (lambda x: op.broadcast_to(x, [m, m]), "cannot broadcast n = 2 to m = 3"),
        (lambda x: op.concat([x, op.permute_dims(x)]), "must agree"),
        (lambda x: op.strided_slice(x, [0], [0], [m], None, True), "not within"),
        (lambda x: op.strided_slice(x, [0], [0], [m], [m - 3]), "stride cannot be 0"),
        (lambda x: op.ones([n - m], "int8"), "cannot be negative"),
        (lambda x: op.arange(0, n, m - 3), "step cannot be 0"),
    ],
)
def test_what_depends_on_sizes_is_refused_at_run_time(build, message):
    model, x = tensel.compile(Case(build, T()).module()), np.zeros((2, 3), np.float32)
    with pytest.raises(TenselError, match=message):
        model(x, x)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda x: op.strided_slice(x, [1], [0], [2**63 - 1]), "(n, m)"),
        (lambda x: op.strided_slice(x, [1], [0], [n]), "(n, min(m, n))"),
        (lambda x: op.strided_slice(x, [1], [1], [2**63 - 1]), "(n, max(m - 1, 0))"),
        (lambda x: op.strided_slice(x, [1], [0], [-1]), "(n, max(m - 1, 0))"),
        (lambda x: op.strided_slice(x, [1], [-1], [-(2**63)], [-1]), "(n, m)"),
        (lambda x: op.concat([x, x], 1), "(n, m * 2)"),
        (lambda x: op.reshape(x, [-1, n]), "(m, n)"),
        (lambda x: op.arange(m), "(m)"),
    ],
)
def test_dimensions_stay_plain(build, shape):
    assert plain_shape(infer(build, T()).shape) == shape


def test_a_long_concatenation_needs_no_recursion():
    assert plain_shape(infer(lambda x: op.concat([x] * 2000), T()).shape) == "(n * 2000, m)"


def test_squeezing_all_axes_of_symbolic_size_has_no_known_rank():
    assert infer(op.squeeze, T()) == relax.TensorStructInfo(dtype="float32")


def test_layer_norm_keeps_the_variance_around_a_large_mean():
    row = T((m,))
    model = tensel.compile(Case(lambda x, g: op.nn.layer_norm(x, g, g, 1, 0), T(), row).module())
    x = np.float32([[9999, 10001, 9999, 10001]])
    np.testing.assert_allclose(model(x, np.ones(4, np.float32), x), [[0, 2, 0, 2]], atol=1e-6)
