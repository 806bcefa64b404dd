"""Which variables a piece of graph uses."""

from __future__ import annotations

from collections import Counter

from tensel import tir
from tensel.ir.expr import GlobalVar
from tensel.ir.node import Node
from tensel.ir.traversal import children, walk
from tensel.relax.expr import Binding, Function, Var
from tensel.relax.struct_info import ShapeExpr, TensorStructInfo


def used_vars(root: Node) -> list[Var]:
    """Each use of a variable in `root`, in order, with repeats. Definitions are not uses.

    A variable that some struct info takes as its shape counts as used there.
    """
    found: list[Var] = []
    stack = [root]
    while stack:
        match node := stack.pop():
            case Var():
                found.append(node)
            case Binding():
                stack.extend(reversed([*children(node.var), *children(node)[1:]]))
            case Function():
                stack.extend([node.ret_struct_info, node.body])
            case TensorStructInfo(shape=Var() as shape):
                found.append(shape)
            case ShapeExpr() | TensorStructInfo() | tir.PrimExpr() | tir.PrimFunc():
                pass
            case _:
                stack.extend(reversed(children(node)))
    return found


def count_uses(root: Node) -> Counter[Var]:
    return Counter(used_vars(root))


def all_global_vars(expr: Node) -> list[GlobalVar]:
    """The functions of the module that `expr` names, in order of first mention."""
    nodes = walk(expr, lambda node: not node._is_variable)
    return list(dict.fromkeys(node for node in nodes if isinstance(node, GlobalVar)))
