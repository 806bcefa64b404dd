"""Lowers Relay expressions to the bindings of a graph function, in order of evaluation.

Each node lowers to a `Value`: a graph leaf (a variable, a constant or a tuple of leaves), or a
function known at compile time, which becomes a closure only where it is needed as data. The methods
that return `Recursion` are recursive generators for `traversal.trampoline`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensel import relax, tir
from tensel.error import ModelError
from tensel.ir.expr import Op
from tensel.ir.scoped_tables import scoped
from tensel.ir.traversal import find_all, substitute
from tensel.ir.type import TupleType, Type
from tensel.relax.lattice import is_base_of
from tensel.relax.op.definition import known_dims
from tensel.relax.op.program import objects
from tensel.relax.op.program.external import make_closure
from tensel.relax.struct_info import dims_of
from tensel.relay.adt import Clause, Constructor, Match
from tensel.relay.expr import (
    Call,
    Constant,
    Expr,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from tensel.relay.function import Function
from tensel.relay.lowering.instances import InstanceTable, KnownFunction, Template, Value
from tensel.relay.lowering.patterns import bind_pattern, field_of, tag_tests
from tensel.relay.lowering.types import TypeArguments, struct_info_of, symbolic_struct_info_of
from tensel.relay.op.table import translate
from tensel.relay.traversal import Recursion, trampoline
from tensel.relay.ty import TensorType


@dataclass
class _Frame:
    """The lowered values of one function body, for one instance or one inlined call."""

    template: Template
    types: TypeArguments
    values: dict[Expr, Value]

    def info(self, node: Expr) -> relax.StructInfo:
        return struct_info_of(node.checked_type, self.types)


class Emitter:
    """Emits the bindings for Relay expressions into the open block of a builder."""

    def __init__(
        self, instances: InstanceTable, builder: relax.BlockBuilder, generation: int
    ) -> None:
        self._instances = instances
        self._builder = builder
        self._generation = generation
        # For each tensor that was cast to a symbolic shape in an open scope, the cast's variable.
        self._sized: dict[relax.Expr, relax.Expr] = {}

    def body(self, known: KnownFunction, types: TypeArguments, args: Sequence[Value]) -> relax.Expr:
        """Emits the body of a function for these arguments, and returns its result as a leaf."""
        return self._as_leaf(trampoline(self._inline(known, types, args)))

    def _inline(
        self, known: KnownFunction, types: TypeArguments, args: Sequence[Value]
    ) -> Recursion[Any]:
        function = known.template.function
        values = known.initial_values()
        values.update(zip(function.params, args, strict=True))
        return self._value(function.body, _Frame(known.template, types, values))

    def _as_leaf(self, value: Value) -> relax.Expr:
        """`value` as a graph leaf. A known function becomes a closure."""
        if not isinstance(value, KnownFunction):
            return value
        name = self._instances.instance(value.template).name
        return self._builder.emit(make_closure(name, value.captured), value.template.name)

    def _value(self, node: Expr, frame: _Frame) -> Recursion[Any]:
        """Lowers `node` once in each frame, however many users it has."""
        if node not in frame.values:
            frame.values[node] = yield from self._compute(node, frame)
        return frame.values[node]

    def _leaves(self, nodes: Sequence[Expr], frame: _Frame) -> Recursion[Any]:
        leaves = []
        for node in nodes:
            leaves.append(self._as_leaf((yield self._value(node, frame))))
        return leaves

    def _compute(self, node: Expr, frame: _Frame) -> Recursion[Any]:
        builder = self._builder
        match node:
            case Constant():
                return self._instances.constant(node)
            case GlobalVar():
                return KnownFunction(self._instances.template(node.name_hint))
            case Constructor():
                return builder.emit(make_closure(self._instances.constructor(node), ()))
            case Function():
                return (yield self._function(node, None, frame))
            case Let(var=var, value=value, body=body):
                if isinstance(value, Function) and value not in frame.values:
                    frame.values[value] = yield self._function(value, var, frame)
                frame.values[var] = yield self._value(value, frame)
                return (yield self._value(body, frame))
            case Tuple():
                return relax.Tuple((yield from self._leaves(node.fields, frame)))
            case TupleGetItem():
                return field_of((yield self._value(node.tuple_value, frame)), node.index, builder)
            case Call():
                return (yield from self._call(node, frame))
            case If():
                condition = yield self._value(node.cond, frame)
                yield from self._outer_values(node, frame)
                first, second = (
                    self._value(x, frame) for x in (node.true_branch, node.false_branch)
                )
                return (yield self._if_else(condition, first, second))
            case Match():
                [data] = yield from self._leaves([node.data], frame)
                yield from self._outer_values(node, frame)
                return (yield self._match(node, 0, data, frame))
            case RefCreate():
                operands = yield from self._leaves([node.value], frame)
                return builder.emit(objects.RefCreate().call(*operands))
            case RefRead():
                operands = yield from self._leaves([node.ref], frame)
                return builder.emit(
                    objects.RefRead().call(*operands, sinfo_args=[frame.info(node)])
                )
            case RefWrite():
                operands = yield from self._leaves([node.ref, node.value], frame)
                return builder.emit(objects.RefWrite().call(*operands))
        assert isinstance(node, Var)
        raise ModelError(f"in {frame.template.name}: the variable {node.name_hint} is not bound")

    def _outer_values(
        self, node: Expr, frame: _Frame, self_var: Var | None = None
    ) -> Recursion[Any]:
        """Lowers the values that the regions of `node` share or take from outside.

        This comes before the regions, or a shared value would be bound inside the first branch that
        uses it, where the other users cannot see it.
        """
        values = {}
        for each in frame.template.outer_values.get(node, ()):
            if each is not self_var:
                values[each] = yield self._value(each, frame)
        return values

    def _function(self, function: Function, self_var: Var | None, frame: _Frame) -> Recursion[Any]:
        """A local function as a known one. Its body is emitted only when it is used."""
        environment = yield from self._outer_values(function, frame, self_var)
        name = self_var.name_hint if self_var else f"{frame.template.name}_function"
        template = Template(
            name,
            function,
            frame.template.outer_values,
            frame.types,
            environment,
            self_var,
            self._generation,
        )
        return KnownFunction(template, tuple(template.captured))

    def _call(self, call: Call, frame: _Frame) -> Recursion[Any]:
        builder, callee = self._builder, call.op
        if isinstance(callee, Op):
            args = yield from self._leaves(call.args, frame)
            sized = [
                self._with_symbolic_shape(x, a.checked_type)
                for x, a in zip(args, call.args, strict=True)
            ]
            symbols = {
                n: self._value_of_symbol(n, call, frame) for n in find_all(call.attrs, tir.Var)
            }
            attrs = substitute(call.attrs, symbols)
            return builder.normalize_argument(translate(callee, attrs, builder, sized))
        if isinstance(callee, Constructor):
            args = yield from self._leaves(call.args, frame)
            return builder.emit(objects.Construct(callee.name_hint, callee.tag).call(*args))
        function = yield self._value(callee, frame)
        args = []
        for arg in call.args:
            args.append((yield self._value(arg, frame)))
        infos = [struct_info_of(each, frame.types) for each in call.type_args]
        if isinstance(function, KnownFunction) and function.template.is_inlined:
            return (yield self._inline(function, function.template.types_with(infos), args))
        return self.call(function, infos, args, frame.info(call))

    def call(
        self,
        function: Value,
        type_args: Sequence[relax.StructInfo],
        args: Sequence[Value],
        result: relax.StructInfo,
    ) -> relax.Expr:
        """Emits a call: of an instance if the function is known, and otherwise of a closure."""
        if not isinstance(function, KnownFunction):
            leaves = [function, *map(self._as_leaf, args)]
            return self._builder.emit(objects.Apply().call(*leaves, sinfo_args=[result]))
        name, template, types, known_args = self._instances.instance(
            function.template, type_args, args
        )
        leaves = []
        for arg, known_arg in zip(args, known_args, strict=True):
            leaves += (
                arg.captured
                if known_arg and isinstance(arg, KnownFunction)
                else [self._as_leaf(arg)]
            )
        leaves += function.captured
        if all(param in types for param in template.function.type_params):
            return self._builder.emit(relax.Call(name, leaves))
        # The general instance returns objects for its type parameters, so state the true result.
        return self._builder.emit(objects.Apply().call(name, *leaves, sinfo_args=[result]))

    def _with_symbolic_shape(self, value: relax.Expr, relay_type: Type) -> relax.Expr:
        """An operator's operand, cast so that each dimension is a constant or a symbol.

        The cast is emitted at the use and not where the value is made, because a call that is
        followed by a cast is no longer a tail call.
        """
        if isinstance(relay_type, TupleType):
            return relax.Tuple(
                self._with_symbolic_shape(field_of(value, index, self._builder), field)
                for index, field in enumerate(relay_type.fields)
            )
        assert isinstance(relay_type, TensorType)
        value = self._sized.get(value, value)
        wanted = symbolic_struct_info_of(relay_type, {}, getattr(value, "name_hint", "operand"))
        if (known := dims_of(value.struct_info)) is not None:
            pairs = zip(relay_type.shape, known, strict=True)
            dims = [stated if isinstance(stated, tir.IntImm) else dim for stated, dim in pairs]
            wanted = relax.TensorStructInfo(dims, relay_type.dtype)
            if is_base_of(wanted, value.struct_info):
                return value
        self._sized[value] = self._builder.match_cast(
            value, wanted, getattr(value, "name_hint", "")
        )
        return self._sized[value]

    def _value_of_symbol(self, symbol: tir.Var, call: Call, frame: _Frame) -> tir.PrimExpr:
        """The value of a symbol in a call's attributes, read from a tensor's shape that has it."""
        template = frame.template
        for node in *call.args, *template.function.params, *template.environment:
            if isinstance(relay_type := node.checked_type, TensorType):
                for axis in (axis for axis, dim in enumerate(relay_type.shape) if dim is symbol):
                    tensor = self._with_symbolic_shape(
                        self._as_leaf(frame.values[node]), relay_type
                    )
                    return known_dims(tensor)[axis].astype(symbol.dtype)
        raise ModelError(f"in {template.name}: no parameter has the dimension {symbol.name}")

    def _if_else(self, condition: relax.Expr, *branches: Recursion[Value]) -> Recursion[Any]:
        """Emits an `If`, lowering each branch in a scope of its own."""
        builder = self._builder
        bodies = []
        for branch in branches:
            with scoped(self._sized), builder._open_sequence() as blocks:
                result = self._as_leaf((yield branch))
            bodies.append(relax.SeqExpr(blocks, result))
        return builder.emit(relax.If(condition, bodies[0], bodies[1]))

    def _match(self, match: Match, first: int, data: relax.Expr, frame: _Frame) -> Recursion[Any]:
        """Emits a chain of `If`s for the clauses from `first` on.

        The last clause of a complete match needs no test.
        """
        if first == len(match.clauses):
            miss = objects.NoMatch(frame.template.name)
            return self._builder.emit(miss.call(data, sinfo_args=[frame.info(match)]))
        taken = self._clause(match.clauses[first], data, frame)
        tests = tuple(tag_tests(match.clauses[first].lhs))
        if not tests or (match.complete and first == len(match.clauses) - 1):
            return (yield taken)
        condition = self._builder.emit(objects.HasTags(tests).call(data))
        return (yield self._if_else(condition, taken, self._match(match, first + 1, data, frame)))

    def _clause(self, clause: Clause, data: relax.Expr, frame: _Frame) -> Recursion[Any]:
        frame.values.update(bind_pattern(clause.lhs, data, self._builder, frame.types))
        return (yield self._value(clause.rhs, frame))
