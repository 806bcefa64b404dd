"""Parses graph functions: the meaning of each statement under `@R.function`.

An assignment emits a binding through a `BlockBuilder`, which normalises the value and infers its
struct info. An `if` on a graph expression becomes an `If`. An `if` or a `for` on Python values is
resolved while parsing.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensel import relax, tir
from tensel.error import ModelError
from tensel.ir.expr import StructInfo
from tensel.ir.traversal import find_all
from tensel.relax import lattice
from tensel.relax.expr import is_leaf, to_expr
from tensel.relax.inference import is_pure
from tensel.relax.normalizer import check_castable, check_condition
from tensel.relax.op.shape_rules import as_template
from tensel.relax.signature import describe
from tensel.relax.struct_info import as_struct_info
from tensel.script.parsing.evaluator import OutOfScope
from tensel.script.parsing.operators import is_symbolic
from tensel.script.parsing.source import Definition
from tensel.script.parsing.statements import MetaVar, Module, Parser

_EMPTY_TUPLE = relax.TupleStructInfo([])


@dataclass(frozen=True)
class Cast:
    """The result of `R.match_cast`. It becomes a `MatchCast` once it is bound to a variable."""

    value: relax.Expr
    struct_info: StructInfo


@dataclass
class Dataflow:
    """The value of `with R.dataflow() as block`: the variables that `R.output` has listed."""

    output_vars: list[relax.Var] = field(default_factory=list)


@dataclass
class _Sequence:
    """The state of the function body or branch that is being parsed."""

    blocks: list[relax.BindingBlock] = field(default_factory=list)
    result: relax.Expr | None = None
    # The last name that was bound, with its variable. In a branch, this is the result.
    last: tuple[str, relax.Var] | None = None
    # Variables from lines such as `y: R.Tensor`, which the next assignment to the name binds.
    declared: dict[str, relax.Var] = field(default_factory=dict)
    # Whether the open dataflow block has had its `R.output`.
    after_output: bool = False
    dataflow: Dataflow = field(default_factory=Dataflow)


class GraphParser(Parser):
    """Parses one function with `@R.function`, and the local functions in it."""

    kind = "R.function"

    def __init__(self, definition: Definition, module: Module | None) -> None:
        super().__init__(definition, module)
        self.builder = relax.BlockBuilder() if module is None else module.builder
        self._sequence = _Sequence()
        self._block_vars: set[relax.Var] = set()

    def declared_info(self) -> relax.FuncStructInfo:
        """The function's struct info according to its signature alone."""
        with self.active():
            params, result = self._parse_signature(self.definition.node)
        return _function_info(params, result, self.definition.options.get("pure", True))

    def parse(self, name: str) -> relax.Function:
        node = self.definition.node
        with self.active():
            params, result = self._parse_signature(node)
            body = self._body(node, params)
            # A bare `-> R.Tuple` means the empty tuple, but TVM's programs also write it for any.
            is_bare = node.returns and not isinstance(node.returns, ast.Call)
            if is_bare and result == _EMPTY_TUPLE:
                result = None if getattr(body.struct_info_, "fields", ()) else result
            is_pure = self.definition.options.get("pure", True)
            attrs = self.global_attrs(name)
            return relax.Function(params, body, result, is_pure, attrs, self.source.span(node))

    def _parse_signature(self, node: ast.FunctionDef) -> tuple[list[relax.Var], StructInfo | None]:
        params = self.parameters(node, self._parameter)
        self.share_captured([param.struct_info for param in params])
        return params, self._annotated(node.returns) if node.returns else None

    def _parameter(self, arg: ast.arg, annotation: Any) -> relax.Var:
        info = _annotation_info(annotation)
        return relax.Var(self.true_name(arg.arg), info, self.source.span(arg))

    def _annotated(self, node: ast.expr) -> StructInfo:
        with self.at(node):
            return _annotation_info(self.annotation(node))

    def _body(self, node: ast.FunctionDef, params: list[relax.Var]) -> relax.Expr:
        self.builder.begin_scope(params)
        sequence = self._suite(node.body)
        if sequence.result is None:
            raise ModelError(f"{node.name} must end with a return")
        body = self.builder.normalize(relax.SeqExpr(sequence.blocks, sequence.result))
        self.builder.end_scope()
        return body

    def _suite(self, lines: list[ast.stmt]) -> _Sequence:
        with self.sequence() as sequence:
            self.run(lines)
        return sequence

    @contextmanager
    def sequence(self) -> Iterator[_Sequence]:
        """Opens a function's body or a branch. Its blocks are complete after the `with`."""
        with self.builder._open_sequence() as blocks:
            outer, self._sequence = self._sequence, _Sequence(blocks)
            yield self._sequence
        self._sequence = outer

    def declare_next(self, var: relax.Var) -> None:
        """Has the next binding under the name of `var` bind that variable itself."""
        self._sequence.declared[var.name_hint] = var

    def statement(self, line: ast.stmt) -> None:
        if self._sequence.result is not None:
            raise ModelError("nothing can follow a return")
        match line:
            case ast.AnnAssign(ast.Name(name), annotation, None):
                is_blank = isinstance(annotation, ast.Constant) and annotation.value is None
                var = self._variable(name, None if is_blank else self._annotated(annotation))
                self.scopes[name] = self._sequence.declared[name] = var
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                self.scopes[name] = self.emit(self.value(value), name, self._annotated(annotation))
            case ast.Return(value):
                self.return_value(value and self.value(value))
            case ast.If():
                self._branches(line)
            case ast.For(orelse=[]):
                self.unroll(line, self.value(line.iter))
            case ast.Assert(test, message):
                text = self.value(message) if message else ast.unparse(test)
                self.emit(relax.op.assert_op(self.value(test), format=as_template(text)), "_")
            case ast.FunctionDef():
                self._local_function(line)
            case _:
                super().statement(line)

    def return_value(self, value: Any) -> None:
        value = self._emit_if_cast(value)
        result = to_expr(() if value is None else value)
        if not self._sequence.after_output:
            result = self.builder.normalize_argument(result)
        if self.builder.current_block_is_dataflow():  # A returned variable must outlive the block.
            for var in find_all(result, relax.DataflowVar):
                _make_output(var)
        self._sequence.result = result

    def bind(self, target: ast.Name, value: Any) -> None:
        if isinstance(value, tir.Var) and value.name in ("", target.id):
            self.declare(target.id, value)
            return
        if isinstance(value, tuple):
            with suppress(ModelError):  # A tuple that is not all expressions stays a Python value.
                value = to_expr(value)
        if isinstance(value, relax.Expr | Cast | int | float | np.number):
            value = self.emit(value, target.id)
        self.alias(target, value)

    def expression_statement(self, value: Any) -> None:
        if value is None or isinstance(value, relax.Var):
            return
        if not isinstance(value, relax.Expr | Cast):
            raise ModelError(f"a {type(value).__name__} does nothing on a line of its own")
        var = self.emit(value, "_")
        bound, info = self.builder.lookup_binding(var), var.struct_info
        is_impure = isinstance(bound, relax.Call) and not is_pure(bound)
        has_effect = is_impure or isinstance(value, Cast)
        if not has_effect and info not in (_EMPTY_TUPLE, relax.ObjectStructInfo()):
            raise ModelError(f"the result, {describe(info)}, must be given a name")

    def unpack(self, value: Any) -> list[Any]:
        value = self._emit_if_cast(value)
        if isinstance(value, relax.Expr) and not isinstance(value, relax.Tuple):
            value = self.builder.normalize_argument(value)
        return list(value)

    def subscript(self, whole: Any, index: Any) -> Any:
        whole = self._emit_if_cast(whole)
        if isinstance(whole, relax.Expr) and (isinstance(index, slice) or int(index) < 0):
            return tuple(self.unpack(whole))[index]
        return super().subscript(whole, index)

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        return callee(*map(self._emit_if_cast, args), **keywords)

    def _emit_if_cast(self, value: Any) -> Any:
        """`value` as an operand. A `Cast` is no expression, so it is bound to a variable first."""
        return self.emit(value) if isinstance(value, Cast) else value

    def _variable(self, name: str, info: StructInfo | None) -> relax.Var:
        var = self.builder._new_var(info, self.true_name(name))
        return var.replace(span=self.source.span(self.line))

    def emit(self, value: Any, name: str = "", info: StructInfo | None = None) -> relax.Var:
        """Binds `value` to a new variable. `info` is its annotation."""
        if self._sequence.after_output:
            raise ModelError("R.output must be the last line of its dataflow block")
        cast = value.struct_info if isinstance(value, Cast) else None
        if cast is not None:
            value = self.builder.normalize(value.value)
            check_castable(value.struct_info, cast)
            info = cast if info is None else _checked_annotation(info, cast)
        else:
            value, info = self._normalized(value, info)
        var = self._sequence.declared.pop(name, None) or self._variable(name, info)
        if var.struct_info_ is None:
            relax.update_struct_info(var, info)
        span = self.source.span(self.line)
        self.builder.emit_normalized(
            relax.VarBinding(var, value, span)
            if cast is None
            else relax.MatchCast(var, value, cast, span)
        )
        self._block_vars.add(var)
        self._sequence.last = name, var
        return var

    def _normalized(self, value: Any, info: StructInfo | None) -> tuple[relax.Expr, StructInfo]:
        """The normalised value, and the struct info for its variable.

        The annotation `info` replaces struct info that would be inferred, but not any that the
        value has already.
        """
        value = value.value if isinstance(value, MetaVar) else value
        value = relax.const(value) if isinstance(value, int | float | np.number) else to_expr(value)
        if info is not None and isinstance(value, relax.Call) and value.struct_info_ is None:
            # Trust the annotation here. The well-formedness check compares it with inference.
            callee, *args = map(self.builder.normalize_argument, (value.op, *value.args))
            value = value.replace(op=callee, args=args)
            relax.update_struct_info(value, info)
            return value, info
        is_inferred = value.struct_info_ is None or isinstance(value, relax.GlobalVar)
        value = self.builder.normalize(value)
        if info is not None:
            _checked_annotation(info, value.struct_info)
        return value, info if info is not None and is_inferred else value.struct_info

    @contextmanager
    def dataflow(self) -> Iterator[Dataflow]:
        """Handles `with R.dataflow()`. Afterwards, only the block's outputs keep their names."""
        if self.builder.current_block_is_dataflow():
            raise ModelError("dataflow blocks cannot be nested")
        sequence = self._sequence
        self._block_vars, sequence.dataflow = set(), Dataflow()
        sequence.blocks.append(self.builder._end_block())
        self.builder._begin_dataflow_block()
        with self.scope() as names:
            yield sequence.dataflow
        sequence.blocks.append(self.builder._end_block())
        sequence.after_output = False
        self.builder._begin_binding_block()
        for name, value in names.items():
            if not isinstance(value, relax.DataflowVar):
                self.scopes[name] = value
            elif self.scopes.get(name) is None:
                reason = f"{name} ends with its dataflow block: list it in R.output"
                self.scopes[name] = OutOfScope(reason)

    def output(self, outputs: tuple[Any, ...]) -> None:
        """Handles `R.output`, which makes variables outlive their dataflow block."""
        if not self.builder.current_block_is_dataflow() or self._sequence.after_output:
            raise ModelError("R.output belongs at the end of a dataflow block, once")
        for var in outputs:
            if not isinstance(var, relax.Var) or var not in self._block_vars:
                raise ModelError("R.output takes variables that its own block binds")
            _make_output(var)
        self._sequence.dataflow.output_vars += outputs
        self._sequence.after_output = True

    def _branches(self, line: ast.If) -> None:
        if not is_symbolic(condition := self.value(line.test)):
            return self.run(line.body if condition else line.orelse)
        if self.builder.current_block_is_dataflow():
            raise ModelError("a dataflow block cannot hold an if")
        with self.at(line.test):
            condition = self.builder.normalize_argument(condition)
            check_condition(condition.struct_info)
        (name, first), (other, second) = self._branch(line.body), self._branch(line.orelse)
        if name != other:
            raise ModelError(
                "both branches must end by assigning to one name, or both with a return"
            )
        choice = relax.If(condition, first, second, self.source.span(line))
        if name is None:
            return self.return_value(choice)
        self.scopes[name] = self.emit(choice, name)
        return None

    def _branch(self, lines: list[ast.stmt]) -> tuple[str | None, relax.SeqExpr]:
        """The name that a branch assigns last, or None if it returns, and the parsed branch."""
        with self.scope() as names:
            sequence = self._suite(lines)
        blocks = sequence.blocks
        for name in names.keys() - {sequence.last and sequence.last[0]}:
            if name.isidentifier() and self.scopes.get(name) is None and name not in self.captured:
                reason = f"{name} ends with its branch: only the last assignment leaves an if"
                self.scopes[name] = OutOfScope(reason)
        if sequence.result is not None:
            return None, relax.SeqExpr(blocks, sequence.result)
        if sequence.last is None:
            return "_", relax.SeqExpr([], relax.Tuple([]))
        name, var = sequence.last
        if isinstance(var, relax.DataflowVar):
            raise ModelError(f"{name} is the result of its branch, so R.output must list it")
        match blocks[-1].bindings[-1:]:
            case [relax.VarBinding(value=value)] if is_leaf(value):
                blocks[-1] = relax.BindingBlock(blocks[-1].bindings[:-1])
                return name, relax.SeqExpr(blocks, value)
        return name, relax.SeqExpr(blocks, var)

    def _local_function(self, node: ast.FunctionDef) -> None:
        match node.decorator_list:
            case [ast.Call(func=callee) as call]:
                options = self.arguments(call)[1]
            case [callee]:
                options = {}
            case _:
                raise ModelError("a local function needs the one decorator @R.function")
        if getattr(self.value(callee), "script_kind", None) != self.kind:
            raise ModelError("only a function with @R.function can be local: put it in the module")
        pure = options.get("pure", True)
        declared = self._sequence.declared
        outer = self.attrs, self._block_vars
        self.attrs, self._block_vars = {}, set()
        with self.scope() as names:
            params, result = self._parse_signature(node)
            if node.name not in declared and _mentions(node, node.name):
                info = _function_info(params, result, pure)
                declared[node.name] = names[node.name] = self._variable(node.name, info)
            body = self._body(node, params)
        function = relax.Function(params, body, result, pure, self.attrs, self.source.span(node))
        self.attrs, self._block_vars = outer
        self.scopes[node.name] = self.emit(function, node.name)


def _make_output(var: relax.Var) -> None:
    """Turns a `DataflowVar` into a `Var`. It can change in place, as only the parser has it."""
    object.__setattr__(var, "__class__", relax.Var)


def _annotation_info(annotation: Any) -> StructInfo:
    if annotation is None or isinstance(annotation, tuple | list):
        return relax.TupleStructInfo(map(_annotation_info, annotation or ()))
    return as_struct_info(annotation)


def _checked_annotation(annotation: StructInfo, actual: StructInfo) -> StructInfo:
    """Returns `annotation`, or raises if no value could fit both it and `actual`."""
    if lattice.struct_info_base_check(annotation, actual) == lattice.BaseCheckResult.FAIL_L0:
        raise ModelError(
            f"the value is {describe(actual)}, but is annotated {describe(annotation)}"
        )
    return annotation


def _function_info(
    params: list[relax.Var], result: StructInfo | None, pure: bool
) -> relax.FuncStructInfo:
    infos = [param.struct_info for param in params]
    return relax.FuncStructInfo(infos, result or relax.ObjectStructInfo(), pure)


def _mentions(function: ast.FunctionDef, name: str) -> bool:
    names = (each for each in ast.walk(function) if isinstance(each, ast.Name))
    return any(each.id == name and isinstance(each.ctx, ast.Load) for each in names)
