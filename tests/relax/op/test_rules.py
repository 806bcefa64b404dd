"""What the operators refuse, when they refuse it, and how plain their dimensions stay."""

import numpy as np
import pytest
from programs import graph, tensor
from relax.op.case import Case, T, m, n

import tensel
from tensel import relax
from tensel.error import ArgumentError, ModelError, TenselError
from tensel.relax import op
from tensel.tir.notation import format_shape


def infer(build, *operands):
    return Case(build, *operands).module()["main"].ret_struct_info


def row(x):
    return op.expand_dims(x, 0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: op.squeeze(x, 0), "axis 0 must be 1, but is 2"),
        (lambda x: op.expand_dims(x, [0, -4]), "name an axis twice"),
        (lambda x: op.broadcast_to(x, [2, 4]), "cannot broadcast 3 to 4"),
        (lambda x: op.broadcast_to(x, [3]), "cannot broadcast rank 2 to rank 1"),
        (lambda x: op.concat([]), "number of tensors must be at least 1"),
        (lambda x: op.concat([x, op.permute_dims(x)]), "axis 1 must agree, but got 3 and 2"),
        (lambda x: op.concat([x, op.flatten(x)]), "like the first, must have rank 2"),
        (lambda x: op.concat([x, op.astype(x, "int8")]), "one dtype"),
        (lambda x: op.split(x, 0), "sections must be at least 1, not 0"),
        (lambda x: op.strided_slice(x, [0], [0], [1], [0]), "stride cannot be 0"),
        (lambda x: op.strided_slice(x, [0], [0, 0], [1]), "equally many"),
        (lambda x: op.strided_slice(x, [n], [0], [1]), "axes must be constants"),
        (lambda x: op.strided_slice(x, [1], [2], [4], None, True), "not within"),
        (lambda x: op.tile(x, -1), "repeats must be at least 0"),
        (lambda x: op.tril(op.flatten(x)), "matrices must be at least 2, not 1"),
        (lambda x: op.full([2], x), "fill value must have rank 0"),
        (lambda x: op.zeros([-1], "int8"), "cannot be negative"),
        (lambda x: op.arange(0, 5, 0), "step cannot be 0"),
        (lambda x: op.arange(0, 5, 0.0), "step cannot be 0"),
        (lambda x: op.arange(0, np.inf), "no range"),
        (lambda x: op.from_scalars([1], [2], "int64"), "numbers of elements"),
        (lambda x: op.bitwise_and(x, x), "needs integers or booleans"),
        (lambda x: op.nn.layer_norm(x, x, x, 1), "weights must have rank 1"),
        (lambda x: op.nn.rms_norm(x, op.flatten(x)), "but got 3 and 6"),
        (lambda x: op.stack([x, op.permute_dims(x)]), "tensors must agree, but got 2 and 3"),
        (lambda x: op.ewise_fma(x, x, op.flatten(x)), "ranks of the operands must agree"),
        (lambda x: op.collapse_sum_to(x, [2]), "cannot broadcast 2 to 3"),
        (lambda x: op.topk(x, 4), "cannot take 4 elements of 3"),
        (lambda x: op.topk(x, ret_type="all"), "ret_type must be one of"),
        (lambda x: op.unique(x, axis=2), "axis 2 is out of range"),
        (lambda x: op.unique(x, return_index=n), "must be constant"),
        (lambda x: op.gather_elements(x, x), "needs integers"),
        (lambda x: op.gather_elements(x, op.zeros([1, 4], "int8")), "size 4, but the data only 3"),
        (lambda x: op.gather_nd(x, op.zeros([3], "int8")), "3 indices cannot index 2 axes"),
        (lambda x: op.scatter_nd(x, op.zeros([2, 2], "int8"), x), "ranks of the indexed slices"),
        (lambda x: op.slice_scatter(x, x, 0, 2, 0), "step must be positive"),
        (lambda x: op.one_hot(op.arange(2), 1, 0.0, 3), "one dtype"),
        (lambda x: op.einsum([x, x], "ij,jk"), "cannot broadcast 3 against 2"),
        (lambda x: op.einsum(x, "i"), "cannot label 2 axes"),
        (lambda x: op.einsum(x, "ij->ii"), "each once"),
        (lambda x: op.layout_transform(x, lambda i, j: (i + j,)), "can only stay"),
        (lambda x: op.layout_transform(x, lambda i, j: (i, j // 2)), "can only stay"),
        (lambda x: op.nn.pad(x, [0, 0, 3, 0], "reflect"), "cannot pad a dimension of 3 by 3"),
        (lambda x: op.nn.conv2d(x, x), "layout NCHW must have rank 4, not 2"),
        (lambda x: op.nn.conv2d(x, x, data_layout="OIHW"), "not a layout of the axes NHWC"),
        (lambda x: op.nn.conv2d(x, x, padding=[1, 2, 3]), "padding must be 1 or 2 or 4 numbers"),
        (lambda x: op.nn.conv1d(row(x), row(x), groups=2), "channels of the data and the weights"),
        (lambda x: op.nn.conv1d(row(x), row(x), dilation=2), "window of 5 does not fit in 3"),
        (lambda x: op.nn.max_pool1d(row(x), out_layout="NCW4c"), "does not fill blocks of 4"),
        (lambda x: op.nn.group_norm(x, x, x, 2, 1, []), "3 channels do not divide into 2 groups"),
        (lambda x: op.nn.attention(x, x, x, window_size=2), "needs a causal mask"),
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
        (lambda x: op.topk(x, 4), "cannot take 4 elements of m = 3"),
        (lambda x: op.argmax(op.zeros([m - 3], "int8")), "no elements to choose from"),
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
    assert format_shape(infer(build, T()).shape) == shape


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, i: op.gather_elements(x, row(i), 1), "index 3 is out of range .* size 3"),
        (lambda x, i: op.gather_nd(x, i), "index 3 is out of range .* size 3"),
        (lambda x, i: op.index_tensor(x, [i]), "index 3 is out of range .* size 2"),
        (lambda x, i: op.index_put(x, [i], x), "index 3 is out of range .* size 2"),
        (lambda x, i: op.scatter_nd(x, i, op.sum(x)), "index 3 is out of range .* size 3"),
        (lambda x, i: op.nn.nll_loss(x, i), "target 3 is not one of 3 classes"),
        (lambda x, i: op.dynamic_strided_slice(x, i, i, i), "stride cannot be 0"),
    ],
)
@pytest.mark.parametrize("constants", [(), (0, 1)])
def test_bad_data_is_refused_at_run_time(build, message, constants):
    case = Case(build, T(), T((2,), "int64", [0, 3]))
    model = tensel.compile(case.module((2, 3), constants))
    with pytest.raises(ArgumentError, match=message):
        model(*case.arrays((2, 3)), np.zeros((2, 3), np.float32))


@pytest.mark.parametrize(
    ("build", "ranks"),
    [
        (lambda x: op.nn.conv2d(x, x, out_layout="NCHW8c"), [5]),
        (lambda x: op.image.resize2d(x, 3), [4]),
        (lambda x: op.nn.attention(x, x, x), [4]),
        (lambda x: op.nn.batch_norm(x, x, x, x, x, 1), [-1, 1, 1]),
        (lambda x: op.nn.pad(x, [1, 1, 0, 0]), [2]),
        (lambda x: op.stack([x, op.flatten(x)]), [2]),
        (lambda x: op.unique(x, return_counts=True, axis=0), [-1, 1]),
        (lambda x: op.meshgrid([x, x]), [2, 2]),
        (lambda x: op.einsum([x, x], "ij,jk"), [2]),
        (op.nonzero, [2]),
        (op.cumsum, [1]),
        (op.argmax, [0]),
    ],
)
def test_a_rank_that_the_operator_fixes_is_known(build, ranks):
    info = Case(build, T()).module(forget={"shape": None, "ndim": -1})["main"].ret_struct_info
    assert [each.ndim for each in getattr(info, "fields", [info])] == ranks


@pytest.mark.parametrize(
    "build",
    [
        lambda x, s: op.exp(x),
        lambda x, s: op.add(x, x),
        lambda x, s: op.multiply(relax.const(2.0), x),
        lambda x, s: op.sort(x),
        lambda x, s: op.nn.softmax(x),
        lambda x, s: op.reshape(op.flatten(x), s),
        lambda x, s: op.zeros(s, "float32"),
    ],
)
def test_a_shape_that_a_variable_holds_is_kept(build):
    builder, given = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo(ndim=2))
    with builder.function("main", [given]):
        shape = builder.emit(op.shape_of(given))
        result = builder.emit(
            build(builder.match_cast(given, relax.TensorStructInfo(shape)), shape)
        )
        builder.emit_func_output(result)
    assert result.struct_info.shape is shape
    assert tensel.compile(builder.get())(np.ones((2, 3), np.float32)).shape == (2, 3)


def test_long_rows_are_sorted_and_grouped():
    """Quadratic work would not end in any test's time."""
    x = np.random.default_rng(0).integers(0, 50_000, (1, 300_001), np.int32)
    case = Case(lambda x: op.unique(x, True, True, True, True), T(dtype="int32"))
    found = tensel.compile(case.module())(x, np.zeros(x.shape, np.float32))
    for actual, wanted in zip(found, np.unique(x[0], True, True, True), strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64", "uint32"])
@pytest.mark.sampled
def test_sorting_is_stable_at_every_length_with_extreme_values(dtype):
    def build(x):
        tops = (op.topk(x, k, ret_type="indices") for k in (5, 1))
        return op.argsort(x), op.argsort(x, descending=True), *tops

    model = tensel.compile(graph(build, x=tensor(2, m, dtype=dtype)))
    random = np.random.default_rng(0)
    if "float" in dtype:
        values = [-np.inf, np.inf, np.nan, -np.nan, 0.0, -0.0, 1e-7, *random.normal(0, 99, 200)]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, high, 0, *random.integers(low, high, 200).tolist()]
    for length in 5, 60, 300, 5000:
        x = random.choice(np.array(values, dtype), (2, length))
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        up, down, best, first = model(x)
        np.testing.assert_array_equal(up, np.argsort(ranks, kind="stable"))
        np.testing.assert_array_equal(down, np.argsort(-ranks, kind="stable"))
        np.testing.assert_array_equal(best, down[:, :5])
        np.testing.assert_array_equal(first, down[:, :1])


def test_composite_functions_mean_what_they_say():
    def build(x, w, b):
        return op.masked_fill(op.nn.relu6(op.linear(x, w, b)), b < op.mean(b), relax.const(-1))

    case = Case(build, *(T(shape, values=range(-3, 4)) for shape in [(n, m), (4, m), (4,)]))
    x, w, b = case.arrays((3, 5))
    wanted = np.where(b < b.mean(), -1, np.clip(x @ w.T + b, 0, 6))
    np.testing.assert_array_equal(tensel.compile(case.module())(x, w, b, x), wanted)


def test_a_long_concatenation_needs_no_recursion():
    assert format_shape(infer(lambda x: op.concat([x] * 2000), T()).shape) == "(n * 2000, m)"


def test_squeezing_all_axes_of_symbolic_size_has_no_known_rank():
    assert infer(op.squeeze, T()) == relax.TensorStructInfo(dtype="float32")


def test_layer_norm_keeps_the_variance_around_a_large_mean():
    row = T((m,))
    model = tensel.compile(Case(lambda x, g: op.nn.layer_norm(x, g, g, 1, 0), T(), row).module())
    x = np.float32([[9999, 10001, 9999, 10001]])
    np.testing.assert_allclose(model(x, np.ones(4, np.float32), x), [[0, 2, 0, 2]], atol=1e-6)


@pytest.mark.parametrize("constants", [(), (0, 1)])
def test_take_clips_a_huge_unsigned_index_to_the_last_element(constants):
    operands = T((3,), values=[1, 2, 3]), T((1,), "uint64", [2**63])
    case = Case(lambda x, i: op.take(x, i, 0, "clip"), *operands)
    model = tensel.compile(case.module((1, 1), constants))
    assert model(*case.arrays((1, 1)), np.zeros((1, 1), np.float32)).tolist() == [3]
