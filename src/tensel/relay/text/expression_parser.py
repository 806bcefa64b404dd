"""Parses Relay's expressions and patterns.

The methods that return `Recursion` are generators for `traversal.trampoline`, so that expressions
may nest to any depth.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensel.ir.attrs import DictAttrs
from tensel.ir.expr import Op
from tensel.ir.serialization.construction import make_node
from tensel.relay import adt
from tensel.relay import expr as e
from tensel.relay.function import Function
from tensel.relay.op.table import OPERATORS
from tensel.relay.text.metadata import Metadata
from tensel.relay.text.tokens import Token, Tokens
from tensel.relay.text.type_parser import TypeParser
from tensel.relay.traversal import Recursion, rebuild_forwarding, trampoline

# The precedence of each infix operator, and the operator that it calls. All associate to the left.
_INFIX = {
    "==": (1, "equal"),
    "!=": (1, "not_equal"),
    "<": (2, "less"),
    "<=": (2, "less_equal"),
    ">": (2, "greater"),
    ">=": (2, "greater_equal"),
    "+": (3, "add"),
    "-": (3, "subtract"),
    "*": (4, "multiply"),
    "/": (4, "divide"),
}
_REFERENCE_FORMS: dict[str, Any] = {
    "ref": e.RefCreate,
    "ref_read": e.RefRead,
    "ref_write": e.RefWrite,
}


class ExpressionParser(TypeParser):
    def __init__(self, tokens: Tokens, metadata: Metadata) -> None:
        super().__init__(tokens, metadata)
        self.constructors: dict[str, adt.Constructor] = {}
        # Each global variable, with the token that first names it.
        self.globals: dict[str, tuple[e.GlobalVar, Token]] = {}
        # What each `%name` in scope stands for, innermost last, and the names in order of binding.
        self._locals: dict[str, list[e.Expr]] = {}
        self._bound: list[str] = []
        # A recursive function may use a temporary that is defined after it. A placeholder stands
        # for that temporary until `complete` has the whole expression.
        self._awaited: dict[str, tuple[e.Var, Token]] = {}
        self._arrived: dict[e.Var, tuple[Token, e.Expr]] = {}

    def complete(self, parse: Recursion[Any]) -> Any:
        """Runs `parse` on an outermost expression, and replaces the placeholders in it."""
        root = trampoline(parse)
        for _, token in self._awaited.values():
            raise self.tokens.error(f"{token.text} is not defined", token)
        arrived, self._arrived, self._symbols = self._arrived, {}, {}
        try:
            return (
                rebuild_forwarding(root, {var: value for var, (_, value) in arrived.items()})
                if arrived
                else root
            )
        except KeyError as cycle:
            token = arrived[cycle.args[0]][0]
            raise self.tokens.error(f"{token.text} is defined in terms of itself", token) from None

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = len(self._bound)
        yield
        while len(self._bound) > outer:
            self._locals[self._bound.pop()].pop()

    def _bind(self, name: str, value: e.Expr) -> None:
        self._locals.setdefault(name, []).append(value)
        self._bound.append(name)

    def _binder(self) -> tuple[str, e.Var]:
        """A new variable with its optional annotation, and the name to bind it to."""
        tokens = self.tokens
        if (token := tokens.peek()).kind not in ("local", "temporary"):
            raise tokens.expected("a variable, such as %x")
        tokens.take()
        annotation = self.type() if tokens.accept(":") and not tokens.accept("_") else None
        return token.text, e.Var(tokens.unquoted(token), annotation, tokens.span(token))

    def _bound_variable(self) -> e.Var:
        name, var = self._binder()
        self._bind(name, var)
        return var

    def global_var(self, token: Token) -> e.GlobalVar:
        name = self.tokens.unquoted(token)
        return self.globals.setdefault(name, (e.GlobalVar(name), token))[0]

    def sequence(self) -> Recursion[Any]:
        """Bindings and statements, each ended by a semicolon, and then the result."""
        tokens = self.tokens
        lets: list[tuple[Token, e.Var, e.Expr]] = []
        with self._scope():
            while True:
                first = tokens.peek()
                if tokens.accept("free_var"):
                    self._bound_variable()
                elif tokens.accept("let"):
                    var, value = yield self._let()
                    lets.append((first, var, value))
                elif first.kind == "temporary" and tokens.peek(1).text == "=":
                    tokens.position += 2
                    self._bind(first.text, value := (yield self._operand()))
                    if awaited := self._awaited.pop(first.text, None):
                        self._arrived[awaited[0]] = awaited[1], value
                else:
                    result = yield self._expression()
                    if tokens.peek().text != ";":
                        break
                    lets.append((first, e.Var("_"), self._as_value(result, first)))
                tokens.expect(";")
        for start, var, value in reversed(lets):
            result = e.Let(var, value, self._as_value(result, first), tokens.span(start))
        return result

    def _let(self) -> Recursion[tuple[e.Var, e.Expr]]:
        name, var = self._binder()
        self.tokens.expect("=")
        if self.tokens.peek().text == "fn":  # Only a function sees the variable that names it.
            self._bind(name, var)
        value = yield self._operand()
        self._bind(name, var)
        return var, value

    def _as_value(self, parsed: e.Expr | Op, first: Token) -> e.Expr:
        if isinstance(parsed, Op):
            raise self.tokens.error(f"the operator {parsed.name} must be called", first)
        return parsed

    def _operand(self, parse: Recursion[Any] | None = None) -> Recursion[e.Expr]:
        """What `parse` reads, by default an expression, checked not to be a bare operator."""
        first = self.tokens.peek()
        return self._as_value((yield parse or self._expression()), first)

    def _block(self) -> Recursion[Any]:
        self.tokens.expect("{")
        result = yield self._operand(self.sequence())
        self.tokens.expect("}")
        return result

    def _expression(self, precedence: int = 0) -> Recursion[Any]:
        """An expression whose infix operators all bind more tightly than `precedence`."""
        tokens, first = self.tokens, self.tokens.peek()
        left = yield self._prefixed()
        while (infix := _INFIX.get(tokens.peek().text)) and infix[0] > precedence:
            tokens.take()
            right = yield self._operand(self._expression(infix[0]))
            operands = self._as_value(left, first), right
            left = e.Call(Op.get(infix[1]), operands, span=tokens.span(first))
        if not precedence and tokens.accept(":="):
            value = yield self._operand()
            return e.RefWrite(self._as_value(left, first), value, tokens.span(first))
        return left

    def _prefixed(self) -> Recursion[Any]:
        """Minus signs, an atom, and then its calls, projections and dereferences."""
        tokens, first, negations = self.tokens, self.tokens.peek(), 0
        result: Any
        while tokens.accept("-"):
            negations += 1
        if tokens.peek().kind == "number":
            result, negations = self.scalar((-1) ** negations), 0
        else:
            result = yield from self._atom()
        while True:
            if tokens.peek().text in ("(", "["):
                result = yield from self._call(result, first)
            elif tokens.peek().kind == "field":
                index = int(tokens.take().text[1:])
                result = e.TupleGetItem(self._as_value(result, first), index, tokens.span(first))
            elif tokens.accept("^"):
                result = e.RefRead(self._as_value(result, first), tokens.span(first))
            else:
                break
        for _ in range(negations):
            operand = self._as_value(result, first)
            result = e.Call(Op.get("negative"), [operand], span=tokens.span(first))
        return result

    def _call(self, callee: e.Expr | Op, first: Token) -> Recursion[e.Call]:
        tokens, args = self.tokens, []
        fields: dict[str, Any] = {}
        type_args = self.types("]") if tokens.accept("[") else []
        tokens.expect("(")
        for _ in tokens.items(")"):
            if self.at_attribute():
                self.attribute(fields)
            else:
                args.append((yield self._operand()))
        attrs = tokens.attempt(lambda: _call_attributes(callee, fields), first)
        return e.Call(callee, args, attrs, type_args, tokens.span(first))

    def _atom(self) -> Recursion[Any]:
        tokens, token = self.tokens, self.tokens.peek()
        if token.kind in ("local", "temporary"):
            return self._variable(tokens.take())
        if token.kind == "global":
            return self.global_var(tokens.take())
        if token.text == "{":
            return (yield self._block())
        if token.text == "meta":
            node = self.meta()
            return tokens.attempt(lambda: e.as_expr(node), token)
        if tokens.accept("&"):
            return self._constructor(tokens.expect_kind("name", "a constructor"))
        if tokens.accept("("):
            fields = []
            for _ in tokens.items(")"):
                fields.append((yield self._operand(self.sequence())))
            return fields[0] if self._only_groups(fields) else e.Tuple(fields, tokens.span(token))
        name = tokens.expect_kind("name", "an expression").text
        if name in ("True", "False"):
            return e.const(name == "True", "bool", tokens.span(token))
        if name == "fn":
            return (yield self.function(token))
        if name == "if":
            return (yield self._if(token))
        if name in ("match", "match?"):
            return (yield self._match(token))
        if name in self.constructors:
            constructor = self.constructors[name]
            is_value = not constructor.inputs and tokens.peek().text not in ("(", "[")
            return e.Call(constructor, (), span=tokens.span(token)) if is_value else constructor
        if name in _REFERENCE_FORMS:
            tokens.expect("(")
            operands = [(yield self._operand())]
            if name == "ref_write":
                tokens.expect(",")
                operands.append((yield self._operand()))
            tokens.expect(")")
            return _REFERENCE_FORMS[name](*operands, tokens.span(token))
        if name not in OPERATORS:
            raise tokens.error(f"{name} is neither an operator nor a constructor", token)
        return OPERATORS[name].op

    def _variable(self, token: Token) -> e.Expr:
        if values := self._locals.get(token.text):
            return values[-1]
        if token.kind == "temporary":
            return self._awaited.setdefault(token.text, (e.Var(token.text), token))[0]
        raise self.tokens.error(f"{token.text} is not defined", token)

    def _constructor(self, token: Token) -> adt.Constructor:
        if token.text not in self.constructors:
            raise self.tokens.error(f"{token.text} is not a constructor", token)
        return self.constructors[token.text]

    def function(self, first: Token) -> Recursion[Function]:
        """A function, from after its `fn` or its name."""
        tokens, params = self.tokens, []
        attrs: dict[str, Any] = {}
        with self.type_params() as type_params, self._scope():
            tokens.expect("(")
            for _ in tokens.items(")"):
                if self.at_attribute():
                    self.attribute(attrs)
                else:
                    params.append(self._bound_variable())
            result = self.type() if tokens.accept("->") else None
            body = yield self._block()
        return Function(params, body, result, type_params, attrs, tokens.span(first))

    def _in_parentheses(self) -> Recursion[Any]:
        self.tokens.expect("(")
        value = yield self._operand(self.sequence())
        self.tokens.expect(")")
        return value

    def _if(self, first: Token) -> Recursion[e.If]:
        tokens = self.tokens
        condition = yield self._in_parentheses()
        taken = yield self._block()
        tokens.expect("else")
        other = yield self._if(tokens.take()) if tokens.peek().text == "if" else self._block()
        return e.If(condition, taken, other, tokens.span(first))

    def _match(self, first: Token) -> Recursion[adt.Match]:
        tokens, clauses = self.tokens, []
        data = yield self._operand()
        tokens.expect("{")
        while not tokens.accept("}"):
            with self._scope():
                pattern = self._pattern()
                tokens.expect("=>")
                is_block = tokens.peek().text == "{"
                result = yield self._block() if is_block else self._operand(self.sequence())
            clauses.append(adt.Clause(pattern, result))
            tokens.accept(",")
        return adt.Match(data, clauses, first.text == "match", tokens.span(first))

    def _pattern(self) -> adt.Pattern:
        tokens = self.tokens
        if tokens.accept("_"):
            return adt.PatternWildcard()
        if tokens.peek().kind in ("local", "temporary"):
            return adt.PatternVar(self._bound_variable())
        if tokens.accept("("):
            fields = [self._pattern() for _ in tokens.items(")")]
            return fields[0] if self._only_groups(fields) else adt.PatternTuple(fields)
        constructor = self._constructor(tokens.expect_kind("name", "a pattern"))
        fields = [self._pattern() for _ in tokens.items(")")] if tokens.accept("(") else []
        return adt.PatternConstructor(constructor, fields)


def _call_attributes(callee: e.Expr | Op, fields: dict[str, Any]) -> Any:
    """The attribute record of a call. A callee with no record of its own takes a dictionary."""
    if key := fields.pop("attrs_type_key", None):
        return make_node(str(key), **fields)
    if isinstance(callee, Op) and (record := OPERATORS[callee.name].record):
        return record._from_arguments(fields)
    return DictAttrs(fields) if fields else None
