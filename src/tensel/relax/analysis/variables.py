"""The variables that a part of a graph program defines and uses, in order of first occurrence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from tensel import tir
from tensel.ir import summary
from tensel.ir.expr import GlobalVar
from tensel.ir.node import Node
from tensel.ir.traversal import children, walk
from tensel.relax.expr import Binding, BindingBlock, Expr, Function, SeqExpr, Var, VarBinding
from tensel.relax.struct_info import ShapeExpr


def _occurrences(root: Node) -> Iterator[tuple[Var, bool]]:
    """Each variable in `root`, with repeats, and whether it is defined there.

    A variable that some struct info takes as its shape counts as used there.
    """
    stack: list[Node | tuple[Var, bool]] = [root]
    while stack:
        if isinstance(node := stack.pop(), tuple):
            yield node
        elif node._summary != summary.ANYTHING:
            continue  # It holds no graph variable.
        elif isinstance(node, Var):
            yield node, False
        elif isinstance(node, Binding):
            stack.append((node.var, True))
            stack += [*node.var._children, *node._children[1:]][::-1]
        elif isinstance(node, Function):
            stack.extend([node.ret_struct_info, node.body])
            for param in reversed(node.params):
                stack.extend([(param, True), param.struct_info])
        elif not isinstance(node, tir.PrimFunc):
            stack += node._children[::-1]


def used_vars(root: Node) -> list[Var]:
    """Each use of a variable in `root`, with repeats. Definitions are not uses."""
    return [var for var, is_defined in _occurrences(root) if not is_defined]


def count_uses(root: Node) -> Counter[Var]:
    return Counter(used_vars(root))


def all_vars(expr: Node) -> list[Var]:
    """The variables that `expr` defines or uses."""
    return list(dict.fromkeys(var for var, _ in _occurrences(expr)))


def bound_vars(expr: Node) -> list[Var]:
    """The parameters in `expr`, and the variables of its bindings."""
    return list(dict.fromkeys(var for var, is_defined in _occurrences(expr) if is_defined))


def free_vars(expr: Node) -> list[Var]:
    """The variables that `expr` uses and does not define."""
    bound = set(bound_vars(expr))
    return [var for var in all_vars(expr) if var not in bound]


def all_global_vars(expr: Node) -> list[GlobalVar]:
    """The functions of the module that `expr` names."""
    nodes = walk(expr, lambda node: not node._is_variable, summary.GLOBAL)
    return list(dict.fromkeys(node for node in nodes if isinstance(node, GlobalVar)))


def all_bindings(root: Node) -> list[Binding]:
    """The bindings in `root`, including those inside branches and local functions."""

    def may_hold(node: Node) -> bool:
        is_graph = isinstance(node, Expr | Binding | BindingBlock)
        return is_graph and not isinstance(node, Var | ShapeExpr | tir.PrimFunc)

    return [node for node in walk(root, may_hold) if isinstance(node, Binding)]


def name_to_binding(func: Function) -> dict[str, list[Binding]]:
    """The bindings of each name. Names need not be unique."""
    found: dict[str, list[Binding]] = {}
    for binding in all_bindings(func):
        found.setdefault(binding.var.name_hint, []).append(binding)
    return found


def get_var2val(func: Function) -> dict[Var, Expr]:
    """The value bound to each variable, apart from parameters and the results of `match_cast`."""
    return {each.var: each.value for each in all_bindings(func) if isinstance(each, VarBinding)}


def udchain(dfb: BindingBlock) -> dict[Var, list[Var]]:
    """Use-def chains: for each variable in a block, the variables whose bindings use it."""
    users: dict[Var, list[Var]] = {}
    for binding in dfb.bindings:
        for var in free_vars(binding):
            users.setdefault(var, []).append(binding.var)
        users.setdefault(binding.var, [])
    return users


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    """Calls `fvisit` on each use of an expression, operands first. Uses no recursion."""
    stack: list[tuple[Expr, bool]] = [(expr, False)]
    while stack:
        node, is_open = stack.pop()
        if is_open:
            fvisit(node)
            continue
        if isinstance(node, SeqExpr):
            operands = [*(binding.value for binding in node.bindings), node.body]
        elif isinstance(node, Function):
            operands = [node.body]
        else:
            operands = [child for child in children(node) if isinstance(child, Expr)]
        stack.append((node, True))
        stack.extend((operand, False) for operand in reversed(operands))
