"""Parses loop functions: the meaning of each statement under `@T.prim_func`.

An assignment to an element is a store. An assignment of a scalar to a name is a let, or a store if
the name is a mutable scalar (`mutable_scalars.py`). A `for` over `range` or `T.serial` and the like
is a loop in the IR, and a `for` over Python values is unrolled.
"""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

import numpy as np

from tensel import tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import GlobalVar
from tensel.script.parsing import views
from tensel.script.parsing.mutable_scalars import MutableScalar, reassigned
from tensel.script.parsing.operators import is_symbolic
from tensel.script.parsing.scalars import ScalarType
from tensel.script.parsing.source import Definition
from tensel.script.parsing.statements import Module
from tensel.script.parsing.suites import Grid, Loop, SuiteParser
from tensel.tir.analysis import loads
from tensel.tir.expr import as_expr, bound_value, promote
from tensel.tir.op import address_of
from tensel.tir.printer import implies_root

_SCALAR = tir.PrimExpr | int | float | np.number


class LoopParser(SuiteParser):
    """Parses one function with `@T.prim_func`."""

    def __init__(self, definition: Definition, module: Module | None) -> None:
        super().__init__(definition, module)
        self.params: list[tir.Buffer | tir.Var] = []
        self.mutable_targets = reassigned(definition.node.body)

    def parse(self, name: str) -> tir.PrimFunc:
        node = self.definition.node
        with self.active():
            self.params = self.parameters(node, self._parameter)
            if node.returns is not None and self.annotation(node.returns) is not None:
                with self.at(node.returns):
                    raise ModelError("a loop function returns nothing: it writes into a buffer")
            return self.function(name, self._body(node.body))

    def function(self, name: str, body: tir.Stmt) -> tir.PrimFunc:
        """The finished function, with a root block around `body` if it needs one."""
        buffers = self._blocks[0].buffers
        if buffers or (self.definition.options.get("root_block", True) and implies_root(body)):
            root = tir.Block([], name_hint="root", body=body, alloc_buffers=buffers)
            body = tir.BlockRealize([], True, root)
        attrs, span = self.global_attrs(name), self.source.span(self.definition.node)
        return tir.PrimFunc(self.params, body, attrs=attrs, span=span)

    def _parameter(self, arg: ast.arg, annotation: Any) -> tir.Buffer | tir.Var:
        param = annotation() if isinstance(annotation, ScalarType) else annotation
        if not isinstance(param, tir.Buffer | tir.Var):
            raise ModelError(
                "a parameter is a T.Buffer(...), a T.handle or a scalar such as T.int64"
            )
        param = param.replace(name=self.true_name(arg.arg), span=self.source.span(arg))
        if isinstance(param, tir.Var):
            return self.declare(arg.arg, param)
        self.buffers.append(param)
        return param

    def statement(self, line: ast.stmt) -> None:
        match line:
            case ast.AnnAssign(ast.Name() as target, annotation, ast.expr() as value):
                self._annotated(target, self.annotation(annotation), self.value(value))
            case ast.Assign(targets) if self._overwrites(targets):
                value = self._snapshot(self.value(line.value))
                for each in targets:
                    self.assign(each, value)
            case ast.For(orelse=[]):
                self._loop(line)
            case ast.While(test, body, []):
                self.emit(tir.While(condition(self.value(test)), self._body(body)))
            case ast.If(test, body, orelse):
                if not is_symbolic(value := self.value(test)):
                    return self.run(body if value else orelse)
                branches = self._body(body), self._body(orelse) if orelse else None
                self.emit(tir.IfThenElse(condition(value), *branches))
            case ast.Assert(test, message):
                text = self.value(message) if message else f"{ast.unparse(test)} does not hold"
                self.require(self.value(test), *text if isinstance(text, tuple) else [text])
            case ast.Return(None) if line is self.definition.node.body[-1]:
                pass
            case ast.Return():
                raise ModelError(
                    "a loop function runs to its end, and writes its results to buffers"
                )
            case _:
                super().statement(line)
        return None

    def _overwrites(self, targets: list[ast.expr]) -> bool:
        """Whether assigning one target may change the value meant for another, as in a swap."""
        if len(targets) == 1 and not isinstance(targets[0], ast.Tuple | ast.List):
            return False
        return any(
            isinstance(each, ast.Subscript)
            or (isinstance(each, ast.Name) and isinstance(self.scopes.get(each.id), MutableScalar))
            for target in targets
            for each in ast.walk(target)
        )

    def _snapshot(self, value: Any) -> Any:
        """`value` with its loads bound to variables now, so that later stores do not change it."""
        if isinstance(value, tuple | list):
            return [self._snapshot(each) for each in value]
        if not isinstance(value := views.as_value(value), tir.PrimExpr) or not loads(value):
            return value
        self.let(var := tir.Var("value", value.dtype), value)
        return var

    def require(self, test: Any, message: str, *values: Any) -> None:
        """Emits an assertion, which covers the rest of the suite."""
        if not isinstance(message, str | tir.StringImm):
            raise ModelError("the message of an assertion must be a string")
        self.emit_around_rest(tir.AssertStmt, condition(test), message, values=values)

    def _loop(self, line: ast.For) -> None:
        match line.iter:
            case ast.Call(callee) if self.value(callee) is range:
                with self.at(line.iter):
                    args, keywords = self.arguments(line.iter)
                    values = Loop.over(*args, **keywords)
            case _:
                values = self.value(line.iter)
        if not isinstance(values, Loop | Grid):
            return self.unroll(line, values)
        with values as indices:
            self.assign(line.target, indices, self.alias)
            return self.run(line.body)

    def unpack(self, value: Any) -> list[Any]:
        return [value] if isinstance(value, tir.PrimExpr) else list(value)

    def alias(self, target: ast.Name, value: Any) -> None:
        """Names a value for the parser. An unnamed variable or buffer also takes the name."""
        is_several = isinstance(value, list | tuple)
        for position, each in enumerate(value if is_several else [value]):
            if isinstance(each, tir.Var | tir.Buffer) and not each.name:
                name = f"{target.id}_{position}" if is_several else self.true_name(target.id)
                self.with_span(each, target)._assign(name=name)
        super().alias(target, value)

    def bind(self, target: ast.Name, value: Any) -> None:
        if isinstance(value, tir.Var) and not value.name and value not in self.domains:
            self.declare(target.id, value)
        elif not isinstance(value, _SCALAR) or (isinstance(value, tir.Var) and not value.name):
            self.alias(target, value)
        elif isinstance(scalar := self.scopes.get(target.id), MutableScalar):
            self._update(scalar, value)
        elif isinstance(scalar, _SCALAR) and target.id not in self.scopes.maps[0]:
            raise ModelError(f"{target.id} cannot change: copy it to a variable of another name")
        elif isinstance(value, tir.Var) and target not in self.mutable_targets:
            self.alias(target, value)
        else:
            self._define(target, tir.Var("", as_expr(value).dtype), value)

    def _annotated(self, target: ast.Name, annotation: Any, value: Any) -> None:
        var = annotation() if isinstance(annotation, ScalarType) else annotation
        if isinstance(var, tir.Var) and not isinstance(self.scopes.get(target.id), MutableScalar):
            self._define(target, var.replace(name=""), views.as_value(value))
        else:
            self.bind(target, value)

    def _define(self, target: ast.Name, var: tir.Var, value: Any) -> None:
        """Defines a local scalar: as a let, or in a buffer if it is assigned again."""
        self.alias(target, var)
        if target in self.mutable_targets:
            buffer = tir.Buffer([], var.dtype, var.name)
            self.emit_around_rest(tir.Allocate, buffer)
            self.emit(tir.BufferStore(buffer, bound_value(var, value), []))
            self.alias(target, MutableScalar(buffer, self._concurrent_loops))
        else:
            self.let(var, value)

    def _update(self, scalar: MutableScalar, value: Any) -> None:
        """Stores a new value in a mutable scalar."""
        name, dtype = scalar.buffer.name, scalar.buffer.dtype
        if scalar.depth != self._concurrent_loops:
            raise ModelError(f"the iterations of a loop that is not serial cannot all set {name}")
        if (value := promote(scalar.buffer[()], value)[1]).dtype != dtype:
            raise ModelError(f"{name} is {dtype}, but its new value is {value.dtype}")
        self.emit(tir.BufferStore(scalar.buffer, value, []))

    def localize(self, value: Any) -> Any:
        return value.buffer[()] if isinstance(value, MutableScalar) else super().localize(value)

    def store(self, whole: Any, index: Any, value: Any, predicate: Any = None) -> None:
        if not isinstance(whole, tir.Buffer | views.View):
            return super().store(whole, index, value)
        buffer, indices = views.element(whole, views.subscripts(whole, index))
        return self.emit(tir.BufferStore(buffer, views.as_value(value), indices, predicate))

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, tir.Buffer) and name == "vload":
            return lambda indices, predicate=None: tir.BufferLoad(owner, indices, predicate)
        if isinstance(owner, tir.Buffer) and name == "vstore":
            return partial(self.store, owner)
        return super().attribute(owner, name)

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if not isinstance(callee, GlobalVar):
            return callee(*args, **keywords)
        if keywords.keys() - {"dtype"}:
            raise ModelError("the arguments of a loop function go by position")
        return tir.Call(keywords.get("dtype", ""), callee, map(self._argument, args))

    def _argument(self, value: Any) -> Any:
        """An argument for another loop function. A buffer is passed as its address."""
        buffer = value if isinstance(value, tir.Buffer) else self.owner_of(value)
        return value if buffer is None else address_of(tir.BufferLoad(buffer, [0] * buffer.ndim))

    def owner_of(self, handle: object) -> tir.Buffer | None:
        """The buffer whose `data` is `handle`, if there is one."""
        return next((buffer for buffer in self.buffers if buffer.data is handle), None)

    def expression_statement(self, value: Any) -> None:
        if isinstance(value, tir.Stmt):
            self.emit(value)
        elif isinstance(value, _SCALAR):
            self.emit(tir.Evaluate(as_expr(value)))
        elif not isinstance(value, tir.Buffer | views.View | None):
            raise ModelError(f"a {type(value).__name__} does nothing on a line of its own")


def condition(value: Any) -> tir.PrimExpr:
    """`value` as a boolean. A number is true if it is not 0."""
    value = as_expr(value)
    return value if dtypes.is_bool(value.dtype) else tir.NE.of(value, 0)
