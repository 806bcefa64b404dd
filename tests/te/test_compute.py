import pytest

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir import assert_structural_equal
from tensel.ir.traversal import find_all
from tensel.te.tensor import Uniform, extern
from tensel.tir.analysis import loads
from tensel.tir.stage import root_block, stages_of

n = te.size_var("n", "int64")
x = te.placeholder([n], name="x")


def test_axes_are_named_after_the_formulas_parameters():
    tensor = te.compute([n, 2, 3], lambda row, *rest: x[row] > 0)
    assert [axis.var.name for axis in tensor.op.axis] == ["row", "i1", "i2"]
    assert [axis.dtype for axis in tensor.op.axis] == ["int64", "int32", "int32"]
    assert tensor.dtype == "bool" and tensor.op.input_tensors == [x]


def test_producers_come_first_and_once_and_intermediates_are_allocated():
    shared = te.compute([n], lambda i: tir.exp(x[i]), "step")
    left = te.compute([n], lambda i: shared[i] + 1, "step")
    result = te.compute([n], lambda i: left[i] * shared[i], "result")
    function = te.create_prim_func([x, result])
    assert [stage.name for stage in stages_of(function)] == ["step", "step_1", "result"]
    assert [buffer.name for buffer in root_block(function).alloc_buffers] == ["step", "step_1"]
    assert not find_all(function, te.Tensor)


@pytest.mark.parametrize(
    ("reducer", "combine", "start"),
    [(te.sum, tir.Add, 0), (te.max, tir.Max, -float("inf")), (te.min, tir.Min, float("inf"))],
)
def test_a_reduction_starts_from_its_identity(reducer, combine, start):
    k = te.reduce_axis((1, n))
    (stage,) = stages_of(te.create_prim_func([x, te.compute([], lambda: reducer(x[k], k))]))
    assert stage.init.value.value == start and isinstance(stage.store.value, combine)
    assert_structural_equal(stage.reduced[0].dom, tir.Range(1, n))


def test_a_reduction_over_no_axes_is_its_term():
    (stage,) = stages_of(te.create_prim_func([x, te.compute([n], lambda i: te.sum(x[i], []))]))
    assert stage.init is None and isinstance(stage.value, tir.BufferLoad)


def test_tensors_that_share_an_axis_get_variables_of_their_own():
    k = te.reduce_axis((0, n))
    outputs = [te.compute([], lambda r=reducer: r(x[k], k)) for reducer in (te.sum, te.max)]
    first, second = stages_of(te.create_prim_func([x, *outputs]))
    assert first.axes[0].var is not second.axes[0].var


def test_the_extent_of_a_reduction_may_depend_on_the_element():
    def running_total(i):
        k = te.reduce_axis((0, i + 1))
        return te.sum(x[k], k)

    outer = root_block(te.create_prim_func([x, te.compute([n], running_total)])).body
    row, term = outer.body.body.block.iter_vars
    assert_structural_equal(outer.body.extent, outer.loop_var + 1)
    assert_structural_equal(term.dom.extent, row.var + 1)


def test_a_long_chain_of_tensors_needs_no_recursion():
    tensor = x
    for _ in range(1200):
        tensor = te.compute([n], tensor)
    assert len(root_block(te.create_prim_func([x, tensor])).body) == 1200


def test_a_uniform_tensor_is_never_loaded():
    ones = Uniform.of([n], tir.const(1.0))
    assert not loads(te.create_prim_func([te.compute([n], lambda i: ones[i] + 2)]))


def test_an_extern_statement_runs_once_for_all_its_outputs():
    def write(a, b):
        return tir.SeqStmt([tir.BufferStore(a, x[0], []), tir.BufferStore(b, a[()], [])])

    function = te.create_prim_func([x, *extern([([], "float32")] * 2, write, "out")])
    assert [store.buffer for store in root_block(function).body] == function.buffers[1:]


k = te.reduce_axis((0, n))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: te.compute([n], lambda i, j: x[i], "y"), "y has 1 dimensions, but its function"),
        (lambda: te.compute([], lambda: te.sum(x[k], k) + 1), "must be the whole"),
        (lambda: te.compute([n], lambda i: te.sum(x[i], [i])), "must come from te.reduce_axis"),
        (lambda: te.compute([n], lambda i: te.sum(x[i], i)), "must come from te.reduce_axis"),
        (lambda: te.create_prim_func([te.compute([n], x)]), "'x' is used but is not a parameter"),
        (lambda: te.create_prim_func([x, x]), "'x' is a parameter twice"),
    ],
)
def test_a_bad_definition_is_refused(build, message):
    with pytest.raises(ModelError, match=message):
        build()


def row_sums(dtype):
    x = te.placeholder((te.var("n", dtype), tir.const(4, dtype)))
    k = te.reduce_axis((0, x.shape[1]))
    return [x, te.compute(x.shape[:1], lambda i: te.sum(x[i][3 - k], axis=k), tag="sum")]


@pytest.mark.parametrize("given, wanted", [("int32", "int64"), ("int64", "int32")])
def test_the_dtype_of_indices_can_be_overridden(given, wanted):
    assert_structural_equal(
        te.create_prim_func(row_sums(given), wanted), te.create_prim_func(row_sums(wanted))
    )


def test_a_slice_needs_all_its_indices():
    x = te.placeholder((2, 2), name="x")
    for formula in (lambda i: x[i], lambda i: 1 + x[i], lambda i: x[i, i] * x[i]):
        with pytest.raises(ModelError, match="x has 2 dimensions, not 1"):
            te.compute((2,), formula)
