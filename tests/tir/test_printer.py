import ast
import textwrap

from tensel import ir, te, tir
from tensel.tir.op import address_of
from tensel.tir.stmt import Allocate

n, i, j = (tir.Var(name, "int64") for name in "nij")
A = tir.decl_buffer([n], name="A")
NOTHING = tir.SeqStmt([])


def assert_ends(node, expected):
    text = node.script()
    ast.parse(text)
    lines = textwrap.dedent(expected).strip().splitlines()
    assert text.splitlines()[-len(lines) :] == lines


def store(index, value=0):
    return tir.BufferStore(A, value, [index])


def test_a_tensor_expression_prints_as_blocks_under_an_implied_root():
    x, k = te.placeholder([n, 4], name="x"), te.reduce_axis((0, 4), "k")
    sums = te.compute([n], lambda i: te.sum(x[i, k], k), "sums")
    first = te.compute([], lambda: sums[0], "first")
    expected = """
        # from tensel.script import tir as T

        @T.prim_func
        def head(x_handle: T.handle, first: T.Buffer((), "float32")):
            T.func_attr({"tir.noalias": True})
            n = T.int64()
            x = T.match_buffer(x_handle, (n, 4), "float32")
            # with T.block("root"):
            sums = T.alloc_buffer((n,), "float32")
            for i, k in T.grid(n, 4):
                with T.block("sums"):
                    v_i, v_k = T.axis.remap("SR", [i, k])
                    with T.init():
                        sums[v_i] = T.float32(0.0)
                    sums[v_i] = sums[v_i] + x[v_i, v_k]
            with T.block("first"):
                first[()] = sums[0]
    """
    attrs = {"global_symbol": "head", "tir.noalias": True}
    assert_ends(te.create_prim_func([x, first]).with_attrs(attrs), expected)


def test_a_missing_or_needless_root_block_is_said():
    block = tir.BlockRealize([], True, tir.Block([], name_hint="root", body=store(0)))
    assert 'with T.block("root")' in tir.PrimFunc([A], block).script().splitlines()[-2]
    assert "root_block" not in tir.PrimFunc([A], block).script()
    assert "root_block=False" in tir.PrimFunc([A], tir.For(i, 0, n, 0, block)).script()


def test_parameters_keep_their_kinds_strides_and_true_names():
    size = tir.SizeVar("size", "int64")
    view = tir.decl_buffer([2], "int8", "a.b", strides=[size], scope="shared")
    expected = """
        @T.prim_func(private=True, names={"a_b": "a.b"})
        def main(a_b_handle: T.handle, size: T.int64(is_size_var=True), n: T.int64):
            a_b = T.match_buffer(a_b_handle, (2,), "int8", strides=(size,), scope="shared")
            pass
    """
    assert_ends(tir.PrimFunc([view, size, n], NOTHING), expected)


def test_loops_keep_their_kind_and_exact_bounds():
    kinds = tir.ForKind
    loops = [
        tir.For(i, 0, 4, kinds.PARALLEL, tir.For(j, 0, n, kinds.VECTORIZED, NOTHING)),
        tir.For(i, 2, 3, kinds.UNROLLED, NOTHING, annotations={"depth": 2}),
        tir.For(i, 0, n, kinds.THREAD_BINDING, NOTHING, "threadIdx.x"),
        tir.For(i, 0, n, kinds.SERIAL, tir.For(j, 0, i, kinds.SERIAL, NOTHING)),
        tir.For(i, 1, n - 1, kinds.SERIAL, tir.For(j, i, n, kinds.SERIAL, NOTHING)),
    ]
    expected = """
        n = T.int64()
        for i in T.parallel(T.int64(4)):
            for j in T.vectorized(n):
                pass
        for i in T.unroll(T.int64(2), T.int64(5), annotations={"depth": 2}):
            pass
        for i in T.thread_binding(n, thread="threadIdx.x"):
            pass
        for i in range(n):
            for j in range(i):
                pass
        for i in range(1, n):
            for j in T.serial(i, extent=n):
                pass
    """
    assert_ends(tir.SeqStmt(loops), expected)


def test_a_block_shows_axes_that_do_not_follow_a_loop():
    axes = [
        tir.IterVar(tir.Range(n), "v", tir.IterVar.DataPar),
        tir.IterVar((1, 3), tir.Var("r", "int64"), tir.IterVar.CommReduce),
    ]
    block = tir.Block(axes, name_hint='a "b"', body=store(axes[0]), annotations={"c": 1})
    expected = r"""
        with T.block("a \"b\""):
            v = T.axis.spatial(n, i * 4 + j)
            r = T.axis.reduce((1, 3), 2, dtype="int64")
            T.where(i * 4 + j < n)
            T.block_attr({"c": 1})
            A[v] = T.float32(0.0)
    """
    assert_ends(tir.BlockRealize([i * 4 + j, 2], i * 4 + j < n, block), expected)
    assert "no_realize=True" in block.script()


def test_lets_checks_and_allocations_hold_the_rest_of_their_suite():
    scratch = tir.decl_buffer([i], name="scratch")
    check = tir.AssertStmt(i < n, "{0} is past {1}", Allocate(scratch, store(i)), [i, n])
    last = tir.AssertStmt(n > 0, "empty", tir.SeqStmt([tir.Evaluate(0)]))
    expected = """
        with T.scope():
            i: T.int64 = 3
            assert i < n, ("{0} is past {1}", i, n)
            scratch = T.decl_buffer((i,), "float32")
            A[i] = T.float32(0.0)
        assert n > 0, "empty"
        with T.sequence():
            T.evaluate(0)
    """
    assert_ends(tir.SeqStmt([tir.LetStmt(i, 3, check), last]), expected)


def test_branches_chain_and_an_empty_else_is_kept():
    lanes = tir.Ramp(n, 1, 4)
    masked = tir.BufferStore(A, 1, [lanes], lanes < 8)
    chain = tir.IfThenElse(n < 1, store(0), tir.IfThenElse(n < 2, masked, NOTHING))
    expected = """
        while n > 0:
            if n < 1:
                A[0] = T.float32(0.0)
            elif n < 2:
                A.vstore([T.Ramp(n, 1, 4)], {one}, predicate=T.Ramp(n, 1, 4) < {eight})
            else:
                pass
    """.format(one="T.Broadcast(T.float32(1.0), 4)", eight="T.Broadcast(T.int64(8), 4)")
    assert_ends(tir.While(n > 0, chain), expected)


def test_a_call_of_another_loop_function_goes_through_the_module():
    call = tir.Call("int32", ir.GlobalVar("tile"), [address_of(A[1]), n])
    functions = {"main": tir.PrimFunc([A], tir.Evaluate(call)), "tile": tir.PrimFunc([], NOTHING)}
    lines = ir.IRModule(functions).script().splitlines()
    assert "        cls = Module" in lines
    assert '        cls.tile(T.address_of(A[1]), n, dtype="int32")' in lines


def test_a_long_chain_of_lets_stays_flat():
    body = store(0)
    for _ in range(10_000):
        body = tir.LetStmt(tir.Var("v", "int64"), n, body)
    (function,) = ast.parse(tir.PrimFunc([A], body).script()).body
    names = {each.target.id for each in function.body if isinstance(each, ast.AnnAssign)}
    assert len(names) == 10_000
