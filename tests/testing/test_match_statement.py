"""Every node of the loop IR, in the patterns that a user would write."""

import pytest

from tensel import tir
from tensel.ir.node import NODE_CLASSES
from tensel.tir.expr import BinaryOp, Shuffle
from tensel.tir.stmt import Allocate

i, n, flag = tir.Var("i", "int32"), tir.SizeVar("n", "int32"), tir.Var("flag", "bool")
A = tir.decl_buffer(n, "float32", "A")
store = tir.BufferStore(A, tir.exp(A[i]), [i])
block = tir.Block([tir.IterVar((0, n), i, tir.IterVar.DataPar)], name_hint="A", body=store)
BINARY = [kind for kind in NODE_CLASSES.values() if issubclass(kind, BinaryOp)]
NODES = [
    *(i, n, A, A[i], store, block, block.iter_vars[0], store.value),
    *(tir.const(1), tir.const(0.5), tir.StringImm("text"), i.astype("int64"), ~flag),
    *(tir.Select(flag, i, 0), tir.Let(i, n, i + 1), tir.Range(2, 5), tir.Evaluate(0)),
    *(tir.Ramp(i, 1, 4), tir.Broadcast(i, 4), Shuffle(tir.Ramp(i, 1, 4), [3])),
    *(tir.For(i, 0, n, tir.ForKind.PARALLEL, store), tir.While(flag, store)),
    *(tir.IfThenElse(flag, store), tir.SeqStmt([store, store]), tir.LetStmt(i, 0, store)),
    *(tir.AssertStmt(flag, "text", store), Allocate(A, store), tir.BlockRealize([0], flag, block)),
    tir.PrimFunc([A], store),
]


def matches(node):
    match node:
        case (
            tir.SizeVar("n")
            | tir.Var("i", "int32")
            | tir.IntImm("int32", 1)
            | tir.FloatImm(value=0.5)
            | tir.StringImm("text")
            | tir.Cast("int64", tir.Var())
            | tir.Not(tir.Var("flag"))
            | tir.Select(tir.Var(), tir.Var(), 0)
            | tir.Let(tir.Var("i"), tir.Var("n"), tir.Add(_, 1))
            | tir.Call("float32", intrinsic="exp", args=[tir.BufferLoad()])
            | tir.Ramp(tir.Var(), 1, 4)
            | tir.Broadcast(tir.Var(), 4)
            | Shuffle(tir.Ramp(), [3])
            | tir.Buffer([tir.Var("n")], "float32", "A")
            | tir.BufferLoad(tir.Buffer(name="A"), [tir.Var("i")])
            | tir.Range(2, extent=3)
            | tir.IterVar(tir.Range(0), tir.Var("i"), tir.IterVar.DataPar)
            | tir.BufferStore(tir.Buffer(), tir.Call(), [_])
            | tir.For(tir.Var("i"), 0, tir.Var("n"), tir.ForKind.PARALLEL, tir.BufferStore())
            | tir.While(tir.Var(), tir.BufferStore())
            | tir.IfThenElse(tir.Var(), tir.BufferStore(), None)
            | tir.SeqStmt([tir.BufferStore(), *_])
            | tir.LetStmt(tir.Var(), 0, tir.BufferStore())
            | tir.AssertStmt(tir.Var(), tir.StringImm("text"), tir.BufferStore())
            | Allocate(tir.Buffer(), tir.BufferStore())
            | tir.Evaluate(0)
            | tir.Block([tir.IterVar()], name_hint="A", init=None, body=tir.BufferStore())
            | tir.BlockRealize([0], tir.Var(), tir.Block())
            | tir.PrimFunc(params=[_], body=tir.BufferStore())
        ):
            return True
    return False


@pytest.mark.parametrize("node", NODES, ids=lambda node: type(node).__name__)
def test_a_node_matches_its_pattern(node):
    assert matches(node)


@pytest.mark.parametrize("node", [tir.const(2), tir.Evaluate(i), tir.Range(1, 4), A[n]], ids=str)
def test_a_node_with_other_parts_does_not(node):
    assert not matches(node)


@pytest.mark.parametrize("kind", BINARY)
def test_an_operation_binds_its_operands_in_order(kind):
    match kind(flag, True):
        case kind(a, tir.IntImm(value=1)):
            assert a is flag
        case other:
            pytest.fail(f"{other} did not match")


def test_no_class_is_left_out():
    classes = {kind for kind in NODE_CLASSES.values() if kind.__module__.startswith("tensel.tir.")}
    assert classes == {*map(type, NODES), *BINARY}
