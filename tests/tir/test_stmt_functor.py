from tensel import tir
from tensel.ir import assert_structural_equal
from tensel.tir import stmt_functor

i, n = tir.Var("i"), tir.Var("n")
y = tir.decl_buffer((8,), "int32")


def loop(extent, value):
    return tir.For(i, 0, extent, tir.ForKind.SERIAL, tir.BufferStore(y, value, [i]))


def test_visits_come_in_order_and_can_skip_children():
    after, before = [], []
    stmt_functor.post_order_visit(loop(n, i + n).body, after.append)
    stmt_functor.pre_order_visit(
        loop(n, n + n).body, lambda node: before.append(node) or not isinstance(node, tir.Add)
    )
    assert list(map(type, after)) == [tir.Var, tir.Var, tir.Add, tir.BufferStore]
    assert list(map(type, before)) == [tir.BufferStore, tir.Add, tir.Var]


def test_only_enabled_nodes_are_transformed():
    new = stmt_functor.ir_transform(loop(n, i + n), None, lambda add: add.a * add.b, ["tir.Add"])
    assert_structural_equal(stmt_functor.substitute(new, {n: 8}), loop(8, i * 8))
