"""The typing rule of each expression and pattern."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.type import FuncType, TupleType, Type, TypeCall, TypeKind
from tensel.relay import adt, analysis, ty
from tensel.relay import expr as e
from tensel.relay.function import Function
from tensel.relay.inference.conditions import TypingSite
from tensel.relay.inference.solver import Solver, instantiate, instantiate_with_holes, symbols
from tensel.relay.traversal import Recursion, trampoline
from tensel.tir.expr import IntImm

_CONDITION = ty.scalar_type("bool")


class ModuleChecker:
    """Infers the types of all functions of a module with one solver.

    A callee is checked when it is first used, so its signature is complete unless it is recursive.
    """

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self.solver = Solver()
        self.functions: dict[str, FunctionChecker] = {}
        # Calls of generic functions whose signatures are still incomplete.
        self.postponed: deque[Callable[[], None]] = deque()
        # Postponed calls that were forced early. They are checked again against the final
        # signature.
        self.rechecks: list[Callable[[], object]] = []

    def check(self) -> None:
        for _, definition in self.module.data_types:
            analysis.check_kind(definition, self.module)
        for name, function in self.module.definitions:
            if isinstance(function, Function):
                trampoline(self.signature(name))
        self.solver.propagate()
        while self.postponed:
            self.postponed.popleft()()
            self.solver.propagate()
        for recheck in self.rechecks:
            recheck()
            self.solver.propagate()

    def signature(self, name: str) -> Recursion[Any]:
        """The type of a global function, which is checked first if it is new."""
        function = self.module[name]
        if name not in self.functions:
            self.functions[name] = FunctionChecker(self, name)
            yield self.functions[name].check(function)
        return self.functions[name].types[id(function)]


class FunctionChecker:
    """Infers the types in one global function.

    `types` and `type_args` are keyed by the id of a node. They may have holes until the whole
    module is checked.
    """

    def __init__(self, owner: ModuleChecker, name: str) -> None:
        self._owner, self._module, self._solver = owner, owner.module, owner.solver
        self._name = name
        self.types: dict[int, Any] = {}
        self.type_args: dict[int, Sequence[Type]] = {}
        # The ids of the symbolic dimensions that the parameters of enclosing functions bind.
        self._bound_symbols: Counter[int] = Counter()

    def site(self, expr: e.Expr) -> TypingSite:
        return TypingSite(self._solver, self._name, expr)

    def check(self, function: Function) -> Recursion[None]:
        for var in analysis.free_vars(function):
            raise self.site(function).error(f"%{var.name_hint} is used where nothing binds it")
        for type_var in analysis.free_type_vars(function):
            raise self.site(function).error(f"{type_var} is not a type parameter of any function")
        yield self._visit(function)

    def _annotation(self, given: Type | None, at: e.Expr) -> Type:
        """A written type, once its kind is checked, or a hole if there is none."""
        if given is None:
            return ty.IncompleteType()
        kind = self.site(at).attempt(lambda: analysis.check_kind(given, self._module))
        if kind != TypeKind.Type:
            raise self.site(at).error(f"{given} has kind {kind.name}, so no value has that type")
        return given

    def _var(self, var: e.Var) -> Any:
        if id(var) not in self.types:
            self.types[id(var)] = self._annotation(var.type_annotation, var)
        return self.types[id(var)]

    def _visit(self, expr: e.Expr) -> Recursion[Any]:
        if id(expr) not in self.types:
            self.types[id(expr)] = yield from self._rule(expr, self.site(expr))
            self._solver.propagate()
        return self.types[id(expr)]

    def _visit_all(self, exprs: Sequence[e.Expr]) -> Recursion[list[Type]]:
        types = []
        for expr in exprs:
            types.append((yield self._visit(expr)))
        return types

    def _rule(self, expr: e.Expr, site: TypingSite) -> Recursion[Any]:
        """The type of `expr`, by the typing rule of its class."""
        match expr:
            case e.Call(op=Op() as op):
                self.type_args[id(expr)] = args = yield self._visit_all(expr.args)
                return site.operator(expr, op, args)
            case e.Call(op=e.Expr() as callee):
                signature, *args = yield self._visit_all([callee, *expr.args])
                return self._call(expr, self._solver.find(signature), args)
            case e.Var():
                return self._var(expr)
            case e.GlobalVar(name_hint=name):
                if not isinstance(site.attempt(lambda: self._module[name]), Function):
                    raise site.error(f"@{name} is not a Relay function")
                return (yield self._owner.signature(name))
            case e.Constant(array=array):
                return ty.TensorType(array.shape, array.dtype.name)
            case adt.Constructor():
                return self.constructor(expr, site).checked_type
            case e.Tuple():
                return TupleType((yield self._visit_all(expr.fields)))
            case e.TupleGetItem():
                return site.projection((yield self._visit(expr.tuple_value)), expr.index)
            case Function():
                return (yield self._function(expr, None))
            case e.Let(var=var, value=Function() as value) if id(value) not in self.types:
                yield self._function(value, var)
                return (yield self._visit(expr.body))
            case e.Let(var=var, value=value):
                site.expect(
                    (yield self._visit(value)), self._var(var), f"the value of %{var.name_hint}"
                )
                return (yield self._visit(expr.body))
            case e.If():
                site.expect((yield self._visit(expr.cond)), _CONDITION, "the condition")
                branches = yield self._visit_all([expr.true_branch, expr.false_branch])
                return self._join_branches(branches, site, "a branch")
            case adt.Match():
                return (yield self._match(expr, site))
            case e.RefCreate():
                return ty.RefType(self._monomorphic((yield self._visit(expr.value)), site))
            case e.RefRead() | e.RefWrite():
                content = ty.IncompleteType()
                site.expect((yield self._visit(expr.ref)), ty.RefType(content), "the reference")
                if isinstance(expr, e.RefRead):
                    return content
                site.expect((yield self._visit(expr.value)), content, "the value written")
                return TupleType(())
        raise site.error(f"{type(expr).__name__} has no typing rule")

    def _function(self, function: Function, name: e.Var | None) -> Recursion[Type]:
        """The type of a function, which a `Let` may bind to the variable `name`.

        The signature is recorded before the body is checked, so that the body can call the
        function.
        """
        site, params = self.site(function), [self._var(param) for param in function.params]
        result = self._annotation(function.ret_type, function)
        self.types[id(function)] = signature = FuncType(params, result, function.type_params)
        if name is not None:
            site.expect(signature, self._var(name), f"the value of %{name.name_hint}")
        own = [id(symbol) for symbol in symbols(TupleType(params))]
        self._bound_symbols.update(own)
        site.expect((yield self._visit(function.body)), result, "the body")
        self._bound_symbols.subtract(own)
        return signature

    def _monomorphic(self, t: Type, site: TypingSite) -> Type:
        """`t`, instantiated with new holes if it is a generic function's type."""
        if not (isinstance(found := self._solver.find(t), FuncType) and found.type_params):
            return t
        instance = instantiate_with_holes(self._solver.resolve(found)[0])
        site.constrain(instance)
        return instance.replace(type_constraints=())

    def _join_branches(self, types: Sequence[Type], site: TypingSite, what: str) -> Any:
        """The common type of all branches.

        Where one branch has a constant dimension and another has `Any`, the result has the
        constant.
        """
        result: Any = self._monomorphic(types[0], site) if types else ty.IncompleteType()
        for other in types[1:]:
            site.expect(other, result, what)
            a, b = self._solver.find(result), self._solver.find(other)
            if isinstance(a, ty.TensorType) and ty.is_dynamic(a):
                pairs = zip(a.shape, b.shape, strict=True)
                shape = [
                    y if isinstance(x, ty.Any) and isinstance(y, IntImm) else x for x, y in pairs
                ]
                result = ty.TensorType(shape, a.dtype)
        return result

    def _call(self, call: e.Call, callee: Type, args: Sequence[Type]) -> Type:
        """The result type of a call of a function.

        The signature is instantiated for this call: each type parameter gets its given argument or
        a hole, and each symbolic dimension of the parameters gets a hole. The exception is a symbol
        that a local function shares with an enclosing function, which already has a value.
        """
        site = self.site(call)
        if isinstance(callee, ty.IncompleteType):
            hole = callee
            callee = FuncType([ty.IncompleteType() for _ in args], ty.IncompleteType())
            site.expect(hole, callee, "the callee")
        if not isinstance(callee, FuncType):
            raise site.error(f"the callee has type {site.show(callee)}, but a function is expected")
        if len(args) != len(callee.arg_types) or len(call.type_args) > len(callee.type_params):
            given = f"{len(args)} arguments"
            if call.type_args:
                given += f" and {len(call.type_args)} types"
            raise site.error(f"a function of type {site.show(callee)} cannot take {given}")
        chosen = [self._annotation(given, call) for given in call.type_args]
        chosen += [ty.IncompleteType(param.kind) for param in callee.type_params[len(chosen) :]]
        self.type_args[id(call)] = chosen
        known, holes = self._solver.resolve(callee)
        is_global = isinstance(call.op, e.GlobalVar)
        fresh_symbols = [
            s
            for s in symbols(TupleType(known.arg_types))
            if is_global or not self._bound_symbols[id(s)]
        ]

        def apply() -> Type:
            instance = instantiate(self._solver.resolve(callee)[0], chosen, fresh_symbols)
            for position, (arg, param) in enumerate(zip(args, instance.arg_types, strict=True), 1):
                wants_generic = getattr(self._solver.find(param), "type_params", ())
                site.expect(
                    arg if wants_generic else self._monomorphic(arg, site),
                    param,
                    f"argument {position}",
                )
            site.constrain(instance)
            return instance.ret_type

        if holes and (chosen or fresh_symbols):
            return self._postpone(apply, callee, site)
        return apply()

    def _postpone(self, apply: Callable[[], Type], callee: Type, site: TypingSite) -> Type:
        """A hole for the result of a generic call whose signature still has holes.

        Such a hole may turn out to contain a type parameter, so instantiating the signature now
        could be wrong. The call waits until the holes are filled. If nothing else fills them, the
        call is forced, and is checked once more at the end.
        """
        result = ty.IncompleteType()

        def finish() -> None:
            site.expect(apply(), result, "the result")

        def condition() -> Sequence[Node]:
            if not (holes := self._solver.resolve(callee)[1]):
                finish()
            return holes[-1:]

        def force() -> None:
            if self._solver.pending.pop(condition, None):
                finish()
                self._owner.rechecks.append(finish)

        self._solver.require(condition)
        self._owner.postponed.append(force)
        return result

    def constructor(self, used: adt.Constructor, site: TypingSite) -> adt.Constructor:
        """The module's own constructor of this name, with its type."""
        data = site.attempt(lambda: self._module[used.belong_to])
        if used not in data.constructors:
            raise site.error(f"{data.header} has no constructor {used.name_hint}")
        own: adt.Constructor = data.constructors[data.constructors.index(used)]
        if own._checked_type_ is None:
            result = TypeCall(data.header, data.type_vars)
            own._assign(_checked_type_=FuncType(own.inputs, result, data.type_vars))
        return own

    def _match(self, match: adt.Match, site: TypingSite) -> Recursion[Any]:
        data = yield self._visit(match.data)
        for clause in match.clauses:
            yield self._pattern(clause.lhs, data, site)
        if match.complete and (missing := analysis.unmatched_cases(match, self._module)):
            raise site.error(f"the match has no case for {', '.join(map(str, missing[::-1]))}")
        results = yield self._visit_all([clause.rhs for clause in match.clauses])
        return self._join_branches(results, site, "a clause")

    def _pattern(self, pattern: adt.Pattern, matched: Type, site: TypingSite) -> Recursion[None]:
        """Checks `pattern` against the type `matched`, and types its variables."""
        fields: Sequence[Type]
        match pattern:
            case adt.PatternVar(var=var):
                return site.expect(matched, self._var(var), f"the value of %{var.name_hint}")
            case adt.PatternTuple():
                fields = [ty.IncompleteType() for _ in pattern.patterns]
                whole: Type = TupleType(fields)
            case adt.PatternConstructor(constructor=used):
                generic = self.constructor(used, site).checked_type
                made = instantiate_with_holes(generic)
                fields, whole = made.arg_types, made.ret_type
                if len(fields) != len(pattern.patterns):
                    raise site.error(
                        f"the pattern {pattern} does not fit {used}, of type {generic}"
                    )
            case _:
                return None
        site.expect(matched, whole, "the value matched")
        for part, field in zip(pattern.patterns, fields, strict=True):
            yield self._pattern(part, field, site)
        return None
