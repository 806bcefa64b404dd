"""Reverse-mode differentiation of a list of bindings.

The bindings are emitted as they are, and then visited from the last to the first. Each passes its
variable's adjoint on to its operands, by the `gradient` of its operator. A value *varies* if it is
computed from one whose gradient is wanted; no other gets an adjoint.

A branch or a call of a graph function keeps nothing for the backward pass, which runs it again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tensel.error import ModelError, UnsupportedError
from tensel.ir.expr import GlobalVar, Op, StructInfo
from tensel.relax.analysis.effects import contains_impure_call, remove_all_unused
from tensel.relax.analysis.variables import bound_vars, free_vars
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import (
    Binding,
    Call,
    DataflowVar,
    Expr,
    Function,
    If,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
)
from tensel.relax.op.adjoints import in_field, no_rule, partials
from tensel.relax.op.definition import GRADIENT, Operator, operator_of, table_gradient
from tensel.relax.op.grad.marks import EndCheckpoint, NoGrad, StartCheckpoint
from tensel.relax.op.movement.creation import zeros, zeros_like
from tensel.relax.op.program.calls import CallTIR, CallTIRWithGrad
from tensel.relax.op.terms import Term, as_operand, fields_of_tuple, is_differentiable
from tensel.relax.renaming import rename, with_new_variables
from tensel.relax.struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    dims_of,
)
from tensel.relax.training.checkpoints import Checkpoints

_TE_GRADIENTS: dict[str, Callable[..., Any]] = {}


def register_te_gradient(te_grad_name: str, te_grad_func: Callable[..., Any] | None = None) -> Any:
    """Names the gradient of a `call_tir_with_grad`. Without `te_grad_func`, it is a decorator.

    The function takes the result's adjoint and the call's inputs as `te.Tensor`, and gives a list
    with the adjoint of each input.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _TE_GRADIENTS[te_grad_name] = function
        return function

    return register if te_grad_func is None else register(te_grad_func)


def may_hold_floats(info: StructInfo) -> bool:
    """Objects and closures count, so that a gradient through one is refused rather than lost."""
    if isinstance(info, TupleStructInfo):
        return any(map(may_hold_floats, info.fields))
    return is_differentiable(info) or isinstance(info, ObjectStructInfo | FuncStructInfo)


def in_one_scope(body: SeqExpr, is_dataflow: bool) -> SeqExpr:
    """A copy with new variables, of the kind that they need if all bindings are in one block."""
    returned = set(free_vars(body.body))

    def fresh(var: Var) -> Var:
        kind = DataflowVar if is_dataflow and var not in returned else Var
        return kind(var.name_hint, var.struct_info)

    inner = [each.var for each in body.bindings] if is_dataflow else bound_vars(body)
    return rename(body, {var: fresh(var) for var in inner})


class Backward:
    """Emits bindings into the builder's current block, and then their backward pass."""

    def __init__(
        self,
        builder: BlockBuilder,
        bindings: Sequence[Binding],
        wanted: Iterable[Var],
        pullbacks: dict[Any, GlobalVar] | None = None,
    ) -> None:
        self._builder, self._bindings = builder, bindings
        # For a graph function and the positions of its varying parameters, its backward function.
        self._pullbacks = {} if pullbacks is None else pullbacks
        self._varying, self._checkpoints = set(wanted), Checkpoints(bindings)
        self._adjoints: dict[Var, Any] = {}
        for binding in bindings:
            builder.emit_normalized(_without_marks(binding, builder))
            if may_hold_floats(binding.var.struct_info) and self._varies(binding.value):
                self._varying.add(binding.var)

    def _varies(self, expr: Expr) -> bool:
        return not self._varying.isdisjoint(free_vars(expr))

    def run(self, result: Expr, adjoint: Any) -> None:
        """Passes the adjoint of `result` back through all the bindings."""
        self._add(result, adjoint)
        for binding in reversed(self._bindings):
            own = self._adjoints.get(binding.var)
            if own is not None and self._varies(value := binding.value):
                try:
                    for operand, share in self._shares(binding.var, value, own):
                        self._add(operand, share)
                except (ModelError, UnsupportedError) as error:
                    place = f"{value.span.describe()}: " if value.span else ""
                    name = binding.var.name_hint
                    raise type(error)(f"{place}cannot differentiate {name!r}: {error}") from None

    def gradient_of(self, var: Var) -> Expr:
        """After `run`, the adjoint of a variable, with zeros wherever it has none."""
        return self._filled(self._adjoints.get(var), var, f"{var.name_hint}_adjoint")

    def _filled(self, adjoint: Any, value: Expr, name: str = "") -> Expr:
        if isinstance(info := value.struct_info, TupleStructInfo):
            fields = fields_of_tuple(value)
            pairs = zip(adjoint or [None] * len(fields), fields, strict=True)
            return Tuple(self._filled(*pair, name) for pair in pairs)
        if adjoint is not None or not isinstance(info, TensorStructInfo):
            return value if adjoint is None else adjoint.expr
        dims = dims_of(info) if info.dtype and info.vdevice is None else None
        return self._builder.emit(
            zeros_like(value) if dims is None else zeros(dims, info.dtype), name
        )

    def _add(self, operand: Expr, share: Any) -> None:
        if isinstance(operand, Tuple) and share is not None:
            for pair in zip(operand.fields, share, strict=True):
                self._add(*pair)
        elif isinstance(operand, Var) and operand in self._varying:
            name = f"{operand.name_hint}_adjoint"
            self._adjoints[operand] = self._sum(self._adjoints.get(operand), share, name)

    def _sum(self, old: Any, share: Any, name: str) -> Any:
        """Emits the sum of two adjoints."""
        if isinstance(share, list):
            pairs = enumerate(zip(old or [None] * len(share), share, strict=True))
            return [self._sum(*pair, f"{name}_{index}") for index, pair in pairs]
        if share is None:
            return old
        return Term(self._builder.emit((share if old is None else old + share).expr, name))

    def _shares(self, var: Var, value: Expr, adjoint: Any) -> Iterable[tuple[Expr, Any]]:
        """Each operand of a binding, with its share of the binding's adjoint."""
        match value:
            case Var() | Tuple():
                return [(value, adjoint)]
            case TupleGetItem():
                return [(value.tuple_value, in_field(value, adjoint))]
            case If():
                return self._through_branches(var, value, adjoint)
            case Call(op=GlobalVar() as callee) if isinstance(
                self._builder.get()[callee], Function
            ):
                return self._through_function(var, value, adjoint)
            case Call(op=Op() as op) if op.get_attr(GRADIENT) is not table_gradient:
                return self._by_registered_rule(var, value, adjoint)
            case Call() if isinstance(operator_of(value), CallTIRWithGrad):
                return self._by_te_gradient(var, value, adjoint)
            case Call() if isinstance(operator_of(value), Operator):
                return self._by_table(var, value, adjoint)
        source = getattr(getattr(value, "op", None), "name", "a closure or an external function")
        raise UnsupportedError(
            f"it comes from {source.removeprefix('relax.')}, and only operators, branches, graph "
            "functions and call_tir_with_grad have gradients"
        )

    def _by_table(self, var: Var, call: Call, adjoint: Any) -> Iterable[tuple[Expr, Any]]:
        pairs = []
        for position, pair in enumerate(zip(call.args, partials(call, var, adjoint), strict=True)):
            if self._varies(pair[0]):
                if pair[1] is NotImplemented:
                    raise no_rule(call, position)
                pairs += _varying_leaves(*pair, self._varies)
        shares = self._recomputed(share.expr for _, share in pairs)
        return [(operand, Term(share)) for (operand, _), share in zip(pairs, shares, strict=True)]

    def _recomputed(self, exprs: Iterable[Expr]) -> Sequence[Expr]:
        return fields_of_tuple(self._checkpoints.recomputed(self._builder, Tuple(exprs)))

    def _by_registered_rule(self, var: Var, call: Call, adjoint: Any) -> Iterator[tuple[Expr, Any]]:
        assert isinstance(call.op, Op)
        result, again = self._recomputed([var, call])
        found = call.op.get_attr(GRADIENT)(result, again, self._filled(adjoint, var), self._builder)
        for operand, share in zip(call.args, found, strict=False):
            if not isinstance(operator_of(share), NoGrad) and self._varies(operand):
                yield operand, as_operand(self._builder.normalize(share))

    def _by_te_gradient(self, var: Var, call: Call, adjoint: Any) -> Iterable[tuple[Expr, Any]]:
        operator: Any = operator_of(call)
        if (name := operator.te_grad_name) not in _TE_GRADIENTS:
            raise ModelError(f"no gradient is registered as {name!r}: use register_te_gradient")
        inputs = fields_of_tuple(call.args[1])
        given = self._filled(adjoint, var), *self._recomputed(inputs)
        options = dict(operator.te_grad_kwargs or {}, primfunc_name_hint=name)
        found = as_operand(self._builder.emit_te(_TE_GRADIENTS[name], *given, **options))
        shares = found if isinstance(found, list) else [found]
        if len(shares) != len(inputs):
            raise ModelError(f"{name!r} gives {len(shares)} gradients for {len(inputs)} inputs")
        return [(call.args[1], shares)]

    def _through_branches(self, var: Var, choice: If, adjoint: Any) -> Iterable[tuple[Expr, Any]]:
        captured = [each for each in free_vars(choice) if each in self._varying]
        branches = []
        for branch in choice.true_branch, choice.false_branch:
            with self._builder._open_sequence() as blocks:
                found = self._again(branch, captured, adjoint)
                result = self._builder.normalize_argument(found)
            branches.append(SeqExpr(blocks, result))
        return _regrouped(captured, self._builder.emit(If(choice.cond, branches[0], branches[1])))

    def _through_function(self, var: Var, call: Call, adjoint: Any) -> Iterable[tuple[Expr, Any]]:
        assert isinstance(call.op, GlobalVar)
        positions = tuple(at for at, each in enumerate(call.args) if self._varies(each))
        callee = self._pullbacks.get((call.op, positions)) or self._define(call.op, positions)
        adjoints = _float_tensors(self._filled(adjoint, var))
        found = self._builder.emit(Call(callee, [*self._recomputed(call.args), *adjoints]))
        return _regrouped([call.args[at] for at in positions], found)

    def _define(self, name: GlobalVar, positions: tuple[int, ...]) -> GlobalVar:
        """Adds a function from a callee's parameters and its result's adjoints to theirs."""
        builder = self._builder
        function = builder.get()[name]
        assert isinstance(function, Function)
        function = with_new_variables(function)
        result, wanted = (
            Var("result", function.ret_struct_info),
            [function.params[at] for at in positions],
        )
        adjoints = [Var("adjoint", each.struct_info) for each in _float_tensors(result)]
        params = [*function.params, *adjoints]
        returned = TupleStructInfo(each.struct_info for each in _float_tensors(Tuple(wanted)))
        pullback = builder.declare_func(f"{name.name_hint}_pullback", params, returned)
        self._pullbacks[name, positions] = pullback
        with builder._open_sequence(params) as blocks:
            adjoint = _as_adjoint(result.struct_info, iter(adjoints))
            found = self._again(function.body, wanted, adjoint)
            body = builder.normalize_argument(found)
        defined = builder.normalize(Function(params, SeqExpr(blocks, body), returned))
        builder.update_func(pullback, remove_all_unused(defined))
        return pullback

    def _again(self, body: SeqExpr, wanted: Sequence[Var], adjoint: Any) -> Tuple:
        """Emits a body and its backward pass. Gives the flattened adjoints of `wanted`."""
        if contains_impure_call(body):
            raise UnsupportedError("it has side effects, so the backward pass cannot run it again")
        body = in_one_scope(body, is_dataflow=False)
        inner = Backward(self._builder, body.bindings, wanted, self._pullbacks)
        inner.run(body.body, adjoint)
        return Tuple(_float_tensors(Tuple(map(inner.gradient_of, wanted))))


def _without_marks(binding: Binding, builder: BlockBuilder) -> Binding:
    """The binding as the forward pass runs it."""
    value, operator = binding.value, operator_of(binding.value)
    if isinstance(value, Call) and isinstance(operator, StartCheckpoint | EndCheckpoint):
        return binding.replace(value=value.args[0])
    if isinstance(value, Call) and isinstance(operator, CallTIRWithGrad):
        return binding.replace(value=builder.normalize(value.replace(op=CallTIR.op, attrs=None)))
    return binding


def _varying_leaves(
    operand: Expr, share: Any, varies: Callable[[Expr], bool]
) -> list[tuple[Expr, Term]]:
    """Each varying tensor in an operand that has a share, with that share."""
    if share is None or not varies(operand):
        return []
    if not isinstance(share, list):
        return [(operand, share)]
    pairs = zip(fields_of_tuple(operand), share, strict=True)
    return [leaf for pair in pairs for leaf in _varying_leaves(*pair, varies)]


def _float_tensors(value: Expr) -> list[Expr]:
    """The tensors that have an adjoint, in a value and its nested tuples."""
    if isinstance(value.struct_info, TupleStructInfo):
        return [each for field in fields_of_tuple(value) for each in _float_tensors(field)]
    return [value] if is_differentiable(value.struct_info) else []


def _as_adjoint(info: StructInfo, tensors: Iterator[Expr]) -> Any:
    """The adjoint of a value, from those of its `_float_tensors`."""
    if isinstance(info, TupleStructInfo):
        return [_as_adjoint(field, tensors) for field in info.fields]
    return Term(next(tensors)) if is_differentiable(info) else None


def _regrouped(values: Sequence[Expr], adjoints: Expr) -> list[tuple[Expr, Any]]:
    """Each value with its adjoint, from a flat tuple of those of their `_float_tensors`."""
    tensors = iter(fields_of_tuple(adjoints))
    return [(value, _as_adjoint(value.struct_info, tensors)) for value in values]
