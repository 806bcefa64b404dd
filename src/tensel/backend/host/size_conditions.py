"""Lists a function's conditions on the sizes of its inputs, for `runtime.size_hints`."""

from __future__ import annotations

from collections.abc import Iterator

from tensel import relax, tir
from tensel.ir.traversal import children, post_order
from tensel.relax.op.definition import operator_of
from tensel.relax.op.program.calls import Require
from tensel.relax.struct_info import dims_of
from tensel.runtime.artifact import Step
from tensel.runtime.size_hints import OPERATIONS
from tensel.tir.analysis import conjuncts
from tensel.tir.expr import PrimExpr


def size_conditions(function: relax.Function) -> tuple[Step, ...]:
    """The checks that every call makes, and that the inputs' shapes alone decide."""
    places: dict[tir.Var, Step] = {}
    for position, param in enumerate(function.params):
        if isinstance(param.struct_info, relax.TensorStructInfo):
            for axis, dim in enumerate(dims_of(param.struct_info) or ()):
                if isinstance(dim, tir.Var):
                    places.setdefault(dim, ("size", position, axis))

    def is_known(node: PrimExpr) -> bool:
        if isinstance(node, tir.Var):
            return node in places
        return isinstance(node, tir.IntImm) or _name_of(node) in OPERATIONS

    steps: dict[Step, int] = {}
    for condition in _required(function):
        nodes = post_order(condition, _operands)
        if not all(map(is_known, nodes)):
            continue
        positions: dict[int, int] = {}
        for node in nodes:
            if isinstance(node, tir.Var):
                step = places[node]
            elif isinstance(node, tir.IntImm):
                step = "constant", int(node.value)
            else:
                step = _name_of(node), *(positions[id(each)] for each in _operands(node))
            positions[id(node)] = steps.setdefault(step, len(steps))
        steps.setdefault(("require", positions[id(condition)]), len(steps))
    return tuple(steps)


def _required(function: relax.Function) -> Iterator[PrimExpr]:
    for binding in function.body.bindings:
        if isinstance(call := binding.value, relax.Call) and type(operator_of(call)) is Require:
            assert isinstance(call.args[0], relax.PrimValue)
            yield from conjuncts(call.args[0].value)


def _name_of(node: PrimExpr) -> str:
    if isinstance(node, tir.Cast) and not node.dtype.startswith("int"):
        return ""
    return (node.intrinsic or "") if isinstance(node, tir.Call) else type(node).__name__


def _operands(node: PrimExpr) -> list[PrimExpr]:
    return [each for each in children(node) if isinstance(each, PrimExpr)]
