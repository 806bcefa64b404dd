"""Translates the graph functions that cannot be native into programs for the runtime's evaluator.

A program is a list of instructions on registers (`runtime.instructions`). Register 0 holds the
function itself. Its arguments follow, then the values that it captures, then constants and
temporaries.

`OutlineSegments` has already moved the tensor work into native functions. Arithmetic on symbols
goes into small native functions too, so that it gives the same results as in a host function.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensel import relax, tir
from tensel.backend.host.matching import Constraint, define_symbols, mismatch_template
from tensel.backend.host.values import spec_of
from tensel.error import ModelError, UnsupportedError
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.scoped_tables import scoped
from tensel.ir.traversal import find_all, substitute
from tensel.relax.analysis.variables import count_uses
from tensel.relax.lattice import definable_symbols, is_base_of
from tensel.relax.op.definition import fields_of, operator_of
from tensel.relax.op.program import external, in_place, objects
from tensel.relax.op.program.calls import output_infos
from tensel.relax.op.shape_rules import as_template
from tensel.relax.struct_info import dims_of
from tensel.runtime.evaluator.builtins import BUILTINS
from tensel.runtime.instructions import (
    Builtin,
    Close,
    Field,
    Instruction,
    Invoke,
    Jump,
    Program,
    Return,
)
from tensel.runtime.values.objects import ConstructorName
from tensel.tir.analysis import variables
from tensel.tir.expr import PrimExpr


class Programs:
    """The programs of a module. Adds a native function to the module for each scalar expression."""

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self.written: dict[str, Program] = {}
        self.scalar_functions: set[str] = set()
        self.names = NameSupply(name for name, _ in module.definitions)
        self.called: list[str] = []

    def add(self, name: str) -> list[str]:
        """Translates a function, and returns the functions of the module that it needs."""
        self.called = []
        self.written[name] = _Translator(self, self.module[name]).program()
        return self.called

    def scalar_function(self, expr: PrimExpr) -> tuple[str, list[tir.Var]]:
        """Adds a function that computes `expr`. Returns its name and the symbols that it takes."""
        symbols = {var: var.replace() for var in variables(expr)}
        params = [relax.Var(v.name, relax.PrimStructInfo(value=v)) for v in symbols.values()]
        value = relax.PrimValue(substitute(expr, symbols))
        body = relax.SeqExpr([], value)
        relax.update_struct_info(body, value.struct_info)
        name = self.names.fresh("scalar")
        self.module[name] = relax.Function(params, body)
        self.scalar_functions.add(name)
        return name, list(symbols)


class _Translator:
    """Translates one function. `itself` is the variable by which a local function calls itself."""

    def __init__(
        self, programs: Programs, function: relax.Function, itself: relax.Var | None = None
    ) -> None:
        self._programs, self._function = programs, function
        self._code: list[Instruction] = []
        # The register of each variable and symbol.
        self._registers: dict[Any, int] = {v: i for i, v in enumerate([itself, *function.params])}
        self._count = 1 + len(function.params)
        self._constants: dict[int, Any] = {}
        # The registers that hold local functions, whose results need no check.
        self._closures = {0}
        # Whether anything reads the binding that is being translated. If not, it needs no check.
        self._uses, self._is_read = count_uses(function), True
        # A function from Relay has been type-checked, so it matches its arguments only to read
        # symbols from them.
        self._is_typed = bool(function.attrs.get("Typed"))

    def program(self) -> Program:
        params, arity = self._function.params, self._count - 1
        matched = [p for p in params if not self._is_typed or definable_symbols([p.struct_info])]
        self._match([(f"input {p.name_hint!r}", p, self._registers[p]) for p in matched])
        self._sequence(self._function.body, None)
        initial = tuple(map(self._constants.get, range(1 + arity, self._count)))
        return Program(arity, initial, tuple(self._code))

    def _closure(self, function: relax.Function, itself: relax.Var | None) -> int:
        """Translates a local function, which captures the variables and symbols that it names."""
        name = self._programs.names.fresh(itself.name_hint if itself else "function")
        inner, captured = _Translator(self._programs, function, itself), []
        for var in [*find_all(function, relax.Var), *find_all(function, tir.Var)]:
            if var in self._registers and var not in inner._registers:
                captured.append(self._registers[var])
                inner._registers[var] = inner._new_register()
                if self._registers[var] in self._closures:
                    inner._closures.add(inner._registers[var])
        self._programs.written[name] = inner.program()
        closure = self._emit(Close, name, tuple(captured))
        self._closures.add(closure)
        return closure

    def _new_register(self) -> int:
        self._count += 1
        return self._count - 1

    def _emit(self, kind: Any, *fields: Any) -> int:
        """Appends an instruction that writes a new register, and returns that register."""
        self._code.append(kind(self._count, *fields))
        return self._new_register()

    def _constant(self, value: Any) -> int:
        self._constants[self._count] = value
        return self._new_register()

    def _builtin(self, name: str, *operands: int, settings: tuple[Any, ...] = ()) -> int:
        return self._emit(Builtin, name, settings, operands)

    def _callee(self, expr: relax.Expr) -> int | str:
        """The name of a function of the artifact, or the register that holds any other callee."""
        if not isinstance(expr, relax.GlobalVar):
            return self._value(expr)
        if isinstance(function := self._programs.module[expr], relax.ExternFunc):
            return self._value(function)
        self._programs.called.append(expr.name_hint)
        return expr.name_hint

    def _invocation(self, call: relax.Call) -> tuple[int | str, tuple[int, ...]]:
        callee, *args = call.args if call.op is objects.Apply.op else (call.op, *call.args)
        return self._callee(callee), tuple(map(self._value, args))

    def _scalar(self, expr: PrimExpr) -> int:
        if isinstance(expr, tir.Var):
            return self._registers[expr]
        if isinstance(expr, tir.IntImm | tir.FloatImm | tir.StringImm):
            return self._constant(bool(expr.value) if expr.dtype == "bool" else expr.value)
        name, symbols = self._programs.scalar_function(expr)
        self._programs.called.append(name)
        return self._emit(Invoke, name, tuple(map(self._scalar, symbols)))

    def _match(self, named: Sequence[tuple[str, relax.Var, int]]) -> None:
        """Binds each variable to its register, after checking that against its struct info."""
        constraints: list[Constraint[int]] = []
        for place, var, register in named:
            self._registers[var] = held = self._conformed(register, var.struct_info, place)
            constraints += self._constraints(held, var.struct_info, as_template(place))
        origins = define_symbols(constraints, self._registers)
        for pattern, register, place in constraints:
            is_shape = isinstance(pattern, relax.Var)
            wanted = self._registers[pattern] if is_shape else self._scalar(pattern)
            if wanted != register:
                template = mismatch_template(pattern, place, origins)
                self._builtin("expect", register, wanted, settings=(template,))

    def _conformed(self, register: int, info: relax.StructInfo, place: str) -> int:
        """Checks a value's kind, rank and dtype against `info`, and returns its new register."""
        if self._is_typed or isinstance(info, relax.ObjectStructInfo | relax.FuncStructInfo):
            return register
        return self._builtin("conform", register, settings=(spec_of(info, place), place))

    def _constraints(
        self, register: int, info: relax.StructInfo, place: str
    ) -> Iterator[Constraint[int]]:
        match info:
            case relax.TupleStructInfo():
                for index, field in enumerate(info.fields):
                    held = self._emit(Field, register, index)
                    yield from self._constraints(held, field, f"field {index} of {place}")
            case relax.PrimStructInfo(value=PrimExpr() as value):
                yield Constraint(value, register, place)
            case relax.TensorStructInfo(shape=relax.Var() as shape):
                held = self._builtin("shape_of", register)
                yield Constraint(shape, held, f"the shape of {place}")
            case _ if dims := dims_of(info):
                if isinstance(info, relax.TensorStructInfo):
                    register = self._builtin("shape_of", register)
                for axis, dim in enumerate(dims):
                    held = self._emit(Field, register, axis)
                    yield Constraint(dim, held, f"dimension {axis} of {place}")

    def _checked(self, register: int, info: relax.StructInfo, place: str) -> int:
        var = relax.Var("checked", info)
        self._match([(place, var, register)])
        return self._registers[var]

    def _sequence(self, body: relax.SeqExpr, target: int | None) -> None:
        """Translates the bindings. The result goes into `target`, or without one is returned."""
        bindings, returns = body.bindings, self._function.ret_struct_info
        # Whether the result is returned without a check.
        is_tail = target is None and is_base_of(returns, body.body.struct_info)
        for binding in bindings:
            var, value = binding.var, binding.value
            is_last = binding is bindings[-1] and var is body.body and is_tail
            self._is_read = isinstance(binding, relax.MatchCast) or self._uses[var] > 0
            if isinstance(binding, relax.MatchCast):
                place = f"the match_cast to {var.name_hint!r}"
                self._registers[var] = self._checked(self._value(value), binding.struct_info, place)
            elif is_last and isinstance(value, relax.If):
                self._branch(value, None)
                return
            elif is_last and isinstance(value, relax.Call) and self._is_trusted(value):
                self._code.append(Invoke(None, *self._invocation(value)))
                return
            else:
                self._registers[var] = self._value(value, var)
        result = self._value(body.body)
        if target is not None:
            self._code.append(Builtin(target, "move", (), (result,)))
        elif is_tail:
            self._code.append(Return(result))
        else:
            self._code.append(Return(self._checked(result, returns, "the returned value")))

    def _branch(self, branch: relax.If, target: int | None) -> None:
        condition = self._value(branch.cond)
        info = branch.cond.struct_info
        if not isinstance(info, relax.PrimStructInfo) and dims_of(info) != ():
            condition = self._builtin("truth", condition)
        # Each arm starts with a jump over it, whose target is filled in afterwards.
        jumps = []
        for body, unless in (branch.true_branch, condition), (branch.false_branch, None):
            jumps.append(len(self._code))
            self._code.append(Jump(0, unless))
            with scoped(self._registers):
                self._sequence(body, target)
        self._code[jumps[0]] = Jump(jumps[1] + 1, condition)
        self._code[jumps[1]] = Jump(len(self._code))

    def _value(self, expr: relax.Expr, var: relax.Var | None = None) -> int:
        """Translates an expression, and returns the register that holds it."""
        match expr:
            case relax.Var():
                return self._registers[expr]
            case relax.Constant():
                array = expr.array.copy()
                array.flags.writeable = False
                return self._constant(array)
            case relax.StringImm() | relax.DataTypeImm():
                return self._constant(expr.value)
            case relax.PrimValue():
                return self._scalar(expr.value)
            case relax.ShapeExpr():
                return self._builtin("shape", *map(self._scalar, expr.values))
            case relax.Tuple():
                return self._builtin("tuple", *map(self._value, expr.fields))
            case relax.TupleGetItem():
                return self._emit(Field, self._value(expr.tuple_value), expr.index)
            case relax.GlobalVar():
                callee = self._callee(expr)
                return self._emit(Close, callee, ()) if isinstance(callee, str) else callee
            case relax.ExternFunc():
                return self._builtin("registered", settings=(expr.global_symbol,))
            case relax.Function():
                return self._closure(expr, var)
            case relax.If():
                target = self._constant(None)
                self._branch(expr, target)
                return target
            case relax.Call() if isinstance(operator_of(expr), objects.Apply | None):
                result = self._emit(Invoke, *self._invocation(expr))
                if self._is_trusted(expr):
                    return result
                return self._checked_result(result, expr, expr.op)
            case relax.Call():
                return self._operator(expr)
        raise UnsupportedError(f"a {type(expr).__name__} cannot be evaluated")

    def _is_trusted(self, call: relax.Call) -> bool:
        """Whether the call's result is sure to have its struct info, and so needs no check."""
        if isinstance(call.op, relax.GlobalVar):
            return not isinstance(self._programs.module[call.op], relax.ExternFunc)
        if call.op is objects.Apply.op or self._registers.get(call.op) in self._closures:
            return True
        return operator_of(call) is None and isinstance(call.struct_info, relax.ObjectStructInfo)

    def _checked_result(self, register: int, call: relax.Call, callee: relax.Expr) -> int:
        if not self._is_read:
            return register
        name = callee.value if isinstance(callee, relax.StringImm) else ""
        name = getattr(callee, "global_symbol", None) or getattr(callee, "name_hint", name)
        return self._checked(register, call.struct_info, f"the result of {name!r}")

    def _operator(self, call: relax.Call) -> int:
        operator = operator_of(call)
        assert operator is not None
        match operator, call.args:
            case external.MakeClosure(), [relax.GlobalVar() as function, relax.Tuple() as captured]:
                if isinstance(callee := self._callee(function), str):
                    return self._emit(Close, callee, tuple(map(self._value, captured.fields)))
        args = [self._value(arg) for arg in call.args]
        match operator:
            case external.NullValue():
                return self._constant(None)
            case objects.Construct(constructor, tag):
                settings = (ConstructorName(constructor, tag),)
                return self._builtin("construct", *args, settings=settings)
            case external.CallPurePacked():
                return self._call_python(call, args[0], args[1:])
            case in_place.CallInplacePacked(written):
                inputs = [
                    self._builtin("writable", arg) if index in written else arg
                    for index, arg in enumerate(args[1:])
                ]
                return self._call_python(call, args[0], inputs)
            case external.InvokePureClosure():
                return self._call_python(call, args[0], self._fields(args[1], call.args[1]))
            case external.CallBuiltinWithContext():
                inputs = [self._constant(None), *self._fields(args[1], call.args[1])]
                if call.sinfo_args:
                    return self._call_python(call, args[0], inputs)
                self._emit(Invoke, args[0], tuple(inputs))
                return self._constant(())
            case external.CallPyFunc():
                caller = self._builtin("registered", settings=("vm.builtin.call_py_func",))
                return self._call_python(call, caller, [self._builtin("tuple", *args)])
            case external.CallTIRDyn():
                *tensors, sizes = self._fields(args[1], call.args[1])
                scalars = self._items(sizes, fields_of(call.args[1].struct_info)[-1])
                self._emit(Invoke, args[0], (*tensors, *scalars))
                return self._constant(())
            case external.CallDPSPacked():
                return self._call_with_destinations(call, args, [-1] * len(output_infos(call)))
            case in_place.CallTIRInplace(indices):
                return self._call_with_destinations(call, args, indices)
        # Any other operator is the builtin of its name, given its attributes and its operands.
        name = operator.op.name.removeprefix("relax.")
        if name not in BUILTINS:
            raise UnsupportedError(f"the operator {name} cannot run on these operands")
        return self._builtin(name, *args, settings=tuple(vars(operator).values()))

    def _call_python(self, call: relax.Call, callee: int, inputs: Sequence[int]) -> int:
        return self._checked_result(self._emit(Invoke, callee, tuple(inputs)), call, call.args[0])

    def _call_with_destinations(
        self, call: relax.Call, args: Sequence[int], indices: Sequence[int]
    ) -> int:
        """A call whose callee fills each result: the input at that index, or for -1 a new one."""
        inputs = [
            self._builtin("writable" if index in indices else "read_only", register)
            for index, register in enumerate(self._fields(args[1], call.args[1]))
        ]
        results, added = [], []
        for index, info in zip(indices, output_infos(call), strict=True):
            if index == -1:
                assert info.shape is not None
                shape = self._value(info.shape)
                added.append(self._builtin("allocate", shape, settings=(info.dtype,)))
                results.append(added[-1])
            else:
                results.append(self._checked(inputs[index], info, f"in-place argument {index}"))
        scalars = self._items(args[2], call.args[2].struct_info) if len(args) > 2 else []
        self._emit(Invoke, args[0], (*inputs, *added, *scalars))
        is_tuple = isinstance(call.struct_info, relax.TupleStructInfo)
        return self._builtin("tuple", *results) if is_tuple else results[0]

    def _items(self, register: int, shape: relax.StructInfo) -> list[int]:
        if not isinstance(shape, relax.ShapeStructInfo) or shape.ndim < 0:
            raise ModelError("a loop function's scalars must be a shape of known length")
        return [self._emit(Field, register, axis) for axis in range(shape.ndim)]

    def _fields(self, register: int, expr: relax.Expr) -> tuple[int, ...]:
        assert isinstance(expr.struct_info, relax.TupleStructInfo)
        count = len(expr.struct_info.fields)
        return tuple(self._emit(Field, register, i) for i in range(count))
