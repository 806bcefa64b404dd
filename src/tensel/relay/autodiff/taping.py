"""Differentiates any program, by recording at run time what each operator owes to its operands.

Each tensor of floats becomes a pair of itself and a reference to its adjoint. The *tape* is a
reference to a closure, which each operator replaces by one that first does that operator's part:

    exp(%x)    becomes    let %y = (exp(%x.0), ref(zeros));
                          let %earlier = %tape^;
                          %tape := fn () { %x.1 := %x.1^ + pullback((%x.0,), %y.1^); %earlier() };
                          %y

Calling the tape at the end thus runs all parts in reverse. Everything else in the program keeps its
form. A global function gets a *twin* that takes the tape too, and a data type with floats in its
definition gets a twin that holds pairs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensel.error import UnsupportedError
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.traversal import rewrite
from tensel.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeCall, TypeVar
from tensel.relay import adt, op
from tensel.relay import expr as e
from tensel.relay.autodiff.adjoints import (
    at_path,
    float_paths,
    has_floats,
    operand_adjoints,
    seeded_paths,
)
from tensel.relay.function import Function
from tensel.relay.inference.solver import instantiate, substitute
from tensel.relay.lowering.types import data_types_in
from tensel.relay.steps import Steps
from tensel.relay.traversal import rebuild
from tensel.relay.ty import RefType, TensorType

_TAPE_TYPE = RefType(FuncType([], TupleType([])))
# A data type whose recursion changes its type arguments would need endlessly many conversions.
_MAX_CONVERSIONS = 64

# Converts one tensor of floats, to a pair or from one.
_Conversion = Callable[[e.Expr], e.Expr]


def _paired(tensor: e.Expr) -> e.Expr:
    return e.Tuple([tensor, e.RefCreate(op.zeros_like(tensor))])


def _value(pair: e.Expr) -> e.Expr:
    return e.TupleGetItem(pair, 0)


def _adjoint(pair: e.Expr) -> e.Expr:
    return e.RefRead(e.TupleGetItem(pair, 1))


def _accumulate(pair: e.Expr, share: e.Expr) -> e.Expr:
    return e.RefWrite(e.TupleGetItem(pair, 1), op.add(_adjoint(pair), share))


def taped_gradient(
    function: Function, typed: IRModule, target: IRModule, all_fields: bool
) -> e.Expr:
    """The tuple of the result and the gradients, for a function of the module `typed`.

    The twins that it uses are added to `target`.
    """
    taping, steps, signature = _Taping(typed), Steps(), function.checked_type
    tape = steps.add(e.RefCreate(Function([], e.Tuple([]))), "tape")
    args = [
        steps.add(taping.convert(x, x.checked_type, _paired), x.name_hint) for x in function.params
    ]
    result = steps.add(e.Call(taping.twin_of(function), [*args, tape]), "result")
    for path in seeded_paths(signature.ret_type, all_fields):
        steps.add(_accumulate(pair := at_path(result, path), op.ones_like(_value(pair))))
    steps.add(e.Call(e.RefRead(tape), []))
    gradients = (
        taping.convert(x, t, _adjoint) for x, t in zip(args, signature.arg_types, strict=True)
    )
    whole = e.Tuple([taping.convert(result, signature.ret_type, _value), e.Tuple(gradients)])
    target.update(taping.finish())
    return steps.then(whole)


class _Taping:
    def __init__(self, module: IRModule) -> None:
        self._module, self._added = module, IRModule()
        self._names = NameSupply(
            [name for name, _ in (*module.definitions, *module.data_types)], "_"
        )
        self._twins: dict[str, e.GlobalVar] = {}
        self._pending: list[str] = []
        self._headers: dict[GlobalTypeVar, GlobalTypeVar] = {}
        self._converters: dict[tuple[Type, _Conversion], e.GlobalVar] = {}

    def finish(self) -> IRModule:
        """The twins and the converters that have been asked for."""
        while self._pending:
            name = self._pending.pop()
            self._added[self._twins[name]] = self.twin_of(self._module[name])
        return self._added

    def _holds_floats(self, t: Type) -> bool:
        return has_floats([t, *(data.inputs for data in data_types_in(t, self._module))])

    def _type(self, t: Type) -> Any:
        """The type of a value once its tensors of floats are pairs."""

        def replacement(part: Any) -> Any:
            if isinstance(part, TensorType):
                return TupleType([part, RefType(part)]) if has_floats(part) else part
            return self._header(part) if isinstance(part, GlobalTypeVar) else None

        return rewrite(t, before=replacement)

    def _header(self, header: GlobalTypeVar) -> GlobalTypeVar:
        if header not in self._headers and self._holds_floats(header):
            name = self._names.fresh(f"{header.name_hint}_taped")
            twin = self._headers[header] = GlobalTypeVar(name)
            data, suffix = self._module[header], name.removeprefix(header.name_hint)
            constructors = [
                adt.Constructor(each.name_hint + suffix, map(self._type, each.inputs), twin)
                for each in data.constructors
            ]
            self._added[twin] = adt.TypeData(twin, data.type_vars, constructors)
        return self._headers.setdefault(header, header)

    def _constructor(self, original: adt.Constructor) -> adt.Constructor:
        if (header := self._header(original.belong_to)) == original.belong_to:
            return original
        position = self._module[original.belong_to].constructors.index(original)
        twin: adt.Constructor = self._added[header].constructors[position]
        return twin

    def convert(self, value: e.Expr, t: Type, conversion: _Conversion) -> e.Expr:
        """Applies `conversion` to each tensor of floats in a value whose original type is `t`."""
        if isinstance(t, TupleType):
            fields = enumerate(t.fields)
            return e.Tuple(self.convert(at_path(value, (i,)), f, conversion) for i, f in fields)
        if not self._holds_floats(t):
            is_zero = conversion is _adjoint and isinstance(t, TensorType)
            return op.zeros_like(value) if is_zero else value
        if isinstance(t, TensorType):
            return conversion(value)
        if not isinstance(t, TypeCall):
            raise UnsupportedError(f"gradient cannot take or return a value of type {t}")
        return e.Call(self._converter(t, conversion), [value])

    def _converter(self, t: TypeCall, conversion: _Conversion) -> e.GlobalVar:
        """A global function that is `convert` for one data type."""
        if (t, conversion) in self._converters:
            return self._converters[t, conversion]
        assert isinstance(t.func, GlobalTypeVar)
        data = self._module[t.func]
        if len(self._converters) >= _MAX_CONVERSIONS:
            raise UnsupportedError(
                f"gradient cannot take or return a {data.header}: it is too varied"
            )
        name = e.GlobalVar(self._names.fresh(f"{data.header.name_hint}{conversion.__name__}"))
        self._converters[t, conversion] = name
        arguments = dict(zip(map(id, data.type_vars), t.args, strict=True))
        step, clauses = 1 if conversion is _paired else -1, []
        for constructor in data.constructors:
            old, new = (constructor, self._constructor(constructor))[::step]
            fields = [e.Var("field") for _ in constructor.inputs]
            converted = [
                self.convert(field, substitute(each, arguments), conversion)
                for field, each in zip(fields, constructor.inputs, strict=True)
            ]
            pattern = adt.PatternConstructor(old, map(adt.PatternVar, fields))
            clauses.append(adt.Clause(pattern, e.Call(new, converted)))
        before, after = (t, self._type(t))[::step]
        given = e.Var("data", before)
        self._added[name] = Function([given], adt.Match(given, clauses), after)
        return name

    def twin_of(self, function: Function) -> Function:
        """A typed global function, rewritten to record on the tape that it takes last."""
        tape = e.Var("tape", _TAPE_TYPE)
        twin: Function = rebuild(function, partial(self._rewrite, tape))
        return twin.replace(params=[*twin.params, tape])

    def _call_twin(
        self, callee: e.GlobalVar, args: Sequence[e.Expr], type_args: Sequence[Type]
    ) -> e.Call:
        if (name := callee.name_hint) not in self._twins:
            self._twins[name] = e.GlobalVar(self._names.fresh(f"{name}_taped"))
            self._pending.append(name)
        return e.Call(self._twins[name], args, None, type_args)

    def _rewrite(self, tape: e.Var, old: Any, new: Any) -> Any:
        """The replacement of the node `old`. `new` is `old` with its children replaced."""
        match old:
            case e.Var():
                return e.Var(old.name_hint, self._type(old.checked_type))
            case e.Constant():
                return self.convert(old, old.checked_type, _paired)
            case adt.Constructor():
                return self._constructor(old)
            case e.GlobalVar():  # As a value, it is a closure over the tape.
                generic = self._type(old.checked_type)
                own = [TypeVar(each.name_hint) for each in generic.type_params]
                signature = instantiate(generic, own)
                params = [e.Var("x", each) for each in signature.arg_types]
                call = self._call_twin(old, [*params, tape], own)
                return Function(params, call, signature.ret_type, own)
            case Function():
                return new.replace(ret_type=self._type(old.checked_type.ret_type), attrs=None)
            case e.Call(op=Op()):
                return self._operator(tape, old, new.args)
            case e.Call():
                type_args = list(map(self._type, old.type_args))
                if isinstance(old.op, e.GlobalVar):
                    return self._call_twin(old.op, [*new.args, tape], type_args)
                return new.replace(type_args=type_args)
        return new

    def _operator(self, tape: e.Var, old: e.Call, args: Sequence[e.Expr]) -> e.Expr:
        steps, operands = Steps(), []
        # By position, the operands that have adjoints, with their tensors as pairs.
        varying: dict[int, e.Var] = {}
        for index, (original, arg) in enumerate(zip(old.args, args, strict=True)):
            if not isinstance(original, e.Constant):
                paired = steps.add(arg, "paired")
                plain = steps.add(self.convert(paired, original.checked_type, _value), "x")
                plain._assign(_checked_type_=original.checked_type)
                varying |= {index: paired} if has_floats(original.checked_type) else {}
            operands.append(original if isinstance(original, e.Constant) else plain)
        t = old.checked_type
        result = steps.add(self.convert(old.replace(args=operands), t, _paired), "y")
        if varying and has_floats(t):
            earlier, backward = steps.add(e.RefRead(tape), "earlier"), Steps()
            call = old.replace(args=operands)
            call._assign(_checked_type_=t)
            adjoint = backward.add(self.convert(result, t, _adjoint), "adjoint")
            shares = operand_adjoints(call, adjoint, list(varying))
            for (index, paired), share in zip(varying.items(), shares, strict=True):
                for path in float_paths(old.args[index].checked_type):
                    backward.add(_accumulate(at_path(paired, path), at_path(share, path)))
            steps.add(e.RefWrite(tape, Function([], backward.then(e.Call(earlier, [])))))
        return steps.then(result)
