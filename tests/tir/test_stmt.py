import pytest

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir import assert_structural_equal
from tensel.tir.analysis import as_accumulation, identity_of, loads, stores, variables
from tensel.tir.builder import NestBuilder
from tensel.tir.stage import as_stage, function_of_nests, stages_of, substitute_stage
from tensel.tir.stmt import Allocate, sequence

n, i = tir.Var("n", "int64"), tir.Var("i", "int64")
A, B = tir.decl_buffer([n], name="A"), tir.decl_buffer([n], name="B")


def test_sequences_are_flat():
    a, b = tir.Evaluate(0), tir.Evaluate(1)
    assert tir.SeqStmt([tir.SeqStmt([a, b]), tir.SeqStmt([]), a]).seq == (a, b, a)
    assert sequence(tir.SeqStmt([]), a) is a


def test_a_store_converts_to_the_buffers_dtype_without_a_detour():
    assert_structural_equal(tir.BufferStore(A, i, [i]).value, tir.Cast("float32", i))
    assert tir.BufferStore(tir.decl_buffer([], "float64"), 0.1, []).value.value == 0.1


def test_loop_bounds_take_the_variables_dtype():
    loop = tir.For(i, 0, 4, tir.ForKind.SERIAL, tir.Evaluate(0))
    assert loop.min.dtype == loop.extent.dtype == "int64"


def test_a_range_keeps_its_extent_when_it_is_rebuilt():
    assert_structural_equal(tir.Range(2, n).extent, n - 2)
    assert tir.Range.from_min_extent(2, n).replace(min=i).extent is n


def test_a_function_takes_buffers_directly_or_through_handles():
    handle, body = tir.Var("a", "handle"), tir.BufferStore(A, 0, [0])
    function = tir.PrimFunc([handle], body, buffer_map={handle: A})
    assert_structural_equal(function, tir.PrimFunc([A], body))
    assert function.buffer_map[function.params[0]] is A
    assert function.shape_vars == [n]
    assert tir.PrimFunc([A, n], body).shape_vars == []


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tir.For(i, 0, 1.5, 0, tir.Evaluate(0)), "needs integer bounds"),
        (lambda: tir.While(i, tir.Evaluate(0)), "must be a boolean, not int64"),
        (lambda: tir.LetStmt(i, A[0], tir.Evaluate(0)), "its value is float32"),
        (lambda: tir.BlockRealize([i], True, tir.Block([])), "0 axes, not 1"),
    ],
)
def test_a_bad_statement_is_refused(build, message):
    with pytest.raises(ModelError, match=message):
        build()


def test_the_builder_wraps_declarations_around_what_follows_them():
    nest = NestBuilder()
    with nest.loop(n, "i") as index:
        nest.store(B, [index], 0)
        scratch = nest.allocate([1], "float32", "scratch")
        value = nest.let("value", A[index])
        with nest.when(value > 0):
            nest.store(scratch, [0], value)
        with nest.otherwise():
            nest.require(index > 0, "at {0}", index)
    check = tir.AssertStmt(i > 0, "at {0}", tir.SeqStmt([]), [i])
    choice = tir.IfThenElse(value > 0, tir.BufferStore(scratch, value, [0]), check)
    body = [tir.BufferStore(B, 0, [i]), Allocate(scratch, tir.LetStmt(value, A[i], choice))]
    assert_structural_equal(nest.finish(), tir.For(i, 0, n, 0, tir.SeqStmt(body)))


def test_analyses_find_accesses_but_not_the_variables_of_shapes():
    store = tir.BufferStore(B, A[i] + B[0], [i])
    assert variables(store) == [i]
    assert [load.buffer for load in loads(store)] == [A, B]
    assert stores(store, B) == [store] and stores(store, A) == []


def test_an_accumulation_reads_its_own_element_once():
    term = A[i]
    assert as_accumulation(tir.BufferStore(B, tir.max(term, B[0]), [0])) == (tir.Max, term)
    for value in B[0] - term, B[1] + term, B[0] + B[i]:
        assert as_accumulation(tir.BufferStore(B, value, [0])) is None


def test_identities_leave_every_value_unchanged():
    assert identity_of(tir.Max, "float32").value == -float("inf")
    assert identity_of(tir.Min, "int8").value == 127
    assert identity_of(tir.Mul, "int32").value == 1


def row_sums():
    x, k = te.placeholder([n, 4], name="x"), te.reduce_axis((0, 4), "k")
    squares = te.compute([n, 4], lambda i, j: x[i, j] * x[i, j], "squares")
    return te.create_prim_func([x, te.compute([n], lambda i: te.sum(squares[i, k], k), "sums")])


def test_a_function_is_rebuilt_from_its_stages():
    function = row_sums()
    squares, sums = stages_of(function)
    assert (len(sums.spatial), len(sums.reduced), squares.init) == (1, 1, None)
    assert sums.value.buffer is squares.buffer
    nests = [squares.loop_nest(), sums.loop_nest()]
    assert_structural_equal(function_of_nests(function.arguments, nests), function)


def test_stages_must_write_a_buffer_once_and_before_it_is_read():
    function = row_sums()
    squares, sums = (stage.loop_nest() for stage in stages_of(function))
    for nests in [sums, squares], [squares, squares, sums]:
        assert stages_of(function_of_nests(function.arguments, nests)) is None


def test_a_scheduled_or_partial_nest_is_no_stage():
    nest = stages_of(row_sums())[0].loop_nest()
    assert as_stage(nest) is not None
    assert as_stage(nest.replace(kind=tir.ForKind.PARALLEL)) is None
    assert as_stage(nest.replace(extent=n - 1)) is None


def test_a_copy_of_a_stage_has_axes_of_its_own():
    stage = stages_of(row_sums())[1]
    copy = substitute_stage(stage, {stage.buffer: B}, "copy")
    assert copy.buffer is copy.init.buffer is B
    assert not {axis.var for axis in copy.axes} & {axis.var for axis in stage.axes}
