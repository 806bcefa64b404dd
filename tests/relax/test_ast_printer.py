import numpy as np
import pytest

from tensel import ir, relax, testing, tir
from tensel.relax.testing import dump_ast
from tensel.relax.testing.ast_printer import ASTPrinter

x = relax.Var("x", relax.TensorStructInfo(ndim=1))


def test_one_short_item_stays_inline_and_struct_info_comes_last():
    block = relax.DataflowBlock([relax.VarBinding(relax.DataflowVar('a"b'), relax.op.sum(x, 0))])
    assert dump_ast(block, indent_str=" ").splitlines() == [
        "DataflowBlock(",
        " bindings=[",
        "  VarBinding(",
        '   var=DataflowVar(name_hint="a\\"b"),',
        "   value=Call(",
        '    op=Op(name="relax.sum"),',
        "    args=[",
        "     Var(",
        '      name_hint="x",',
        "      struct_info=TensorStructInfo(",
        "       dtype=float32,",
        "       ndim=1",
        "      )",
        "     )",
        "    ],",
        "    attrs={",
        '     "axis": [0],',
        '     "keepdims": False',
        "    }",
        "   )",
        "  )",
        " ]",
        ")",
    ]


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (relax.ExternFunc("f"), 'ExternFunc(global_symbol="f")'),
        (relax.FuncStructInfo.opaque_func(), "FuncStructInfo(ret=ObjectStructInfo(),purity=False)"),
        (ir.TupleType([ir.PrimType("int8")]), "TupleType(fields=[PrimType(dtype=int8)])"),
        (tir.Var("n") + 1, "PrimExpr(value=`n+1`)"),
    ],
)
def test_any_node_prints(node, text):
    assert "".join(dump_ast(node).split()) == text


def test_a_subclass_overrides_a_hook():
    class Short(ASTPrinter):
        def visit_var_(self, op):
            return op.name_hint

    assert Short(include_struct_info_annotations=False).visit_expr(relax.Tuple([x])) == (
        "Tuple(fields=[x])"
    )


def test_arrays_are_close_only_if_their_shapes_are_equal():
    testing.assert_allclose(relax.const([1.0]).data, [1.0 + 1e-8])
    for other in np.ones(()), np.full(2, 1.001):
        with pytest.raises(AssertionError):
            testing.assert_allclose(np.ones(2), other)
