"""Inlines all calls and bindings of a function, to leave only operators, tuples and branches.

fn (%x) { let %f = fn (%y) { exp(%y) }; %f(%f(%x)) }    becomes    fn (%x) { exp(exp(%x)) }
"""

from __future__ import annotations

from collections import ChainMap
from typing import Any, NamedTuple

from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, map_children
from tensel.ir.type import TupleType, Type
from tensel.relay import expr as e
from tensel.relay.function import Function
from tensel.relay.traversal import Recursion, subexpressions, trampoline
from tensel.relay.ty import TensorType

# The value of each variable in scope: an expression, or a `_Closure`.
_Variables = ChainMap[e.Var, Any]


class _Closure(NamedTuple):
    function: Function
    variables: _Variables


class _NotFirstOrder(Exception):
    """The program has recursion, data types, references, or a function that is used as data."""


def inlined(function: Function, module: IRModule) -> Function | None:
    """The typed `function` with everything inlined, or None if that is not possible."""
    signature = function.checked_type
    parts = find_all([*signature.arg_types, signature.ret_type], Type)
    if not all(isinstance(part, TensorType | TupleType) for part in parts):
        return None
    try:
        call = _Inliner(module).call(_Closure(function, ChainMap()), list(function.params))
        return Function(function.params, trampoline(call))
    except _NotFirstOrder:
        return None


class _Inliner:
    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._active: set[Function] = set()

    def call(self, callee: Any, args: list[Any]) -> Recursion[Any]:
        if not isinstance(callee, _Closure) or callee.function in self._active:
            raise _NotFirstOrder
        function = callee.function
        variables = callee.variables.new_child(dict(zip(function.params, args, strict=True)))
        self._active.add(function)
        result = yield self._value(function.body, variables, {})
        self._active.remove(function)
        return result

    def _value(self, node: e.Expr, variables: _Variables, done: dict[int, Any]) -> Recursion[Any]:
        """What `node` becomes. `done` has the nodes that this call of its function has reached."""
        match node:
            case _ if id(node) in done:
                return done[id(node)]
            case e.Constant():
                return node
            case e.Var():
                return variables[node]
            case e.GlobalVar():
                return _Closure(self._module[node], ChainMap())
            case Function():
                return _Closure(node, variables)
            case e.Let():
                variables[node.var] = yield self._value(node.value, variables, done)
                done[id(node)] = yield self._value(node.body, variables, done)
                return done[id(node)]
        if not isinstance(node, e.Call | e.Tuple | e.TupleGetItem | e.If):
            raise _NotFirstOrder
        parts, values = subexpressions(node), []
        for part in parts:
            values.append((yield self._value(part, variables, done)))
        if isinstance(node, e.Call) and not isinstance(node.op, Op):
            done[id(node)] = yield self.call(values[0], values[1:])
        elif any(isinstance(value, _Closure) for value in values):
            raise _NotFirstOrder
        else:
            new = dict(zip(map(id, parts), values, strict=True))
            # A copy even if nothing changed, as two calls in two branches must share no node.
            done[id(node)] = map_children(node, lambda part: new.get(id(part), part)).replace()
        return done[id(node)]
