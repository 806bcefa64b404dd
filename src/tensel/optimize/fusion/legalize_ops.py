"""Legalisation: replaces each operator by its run-time shape checks and a loop function call."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from tensel import relax, tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.structural import exact_key
from tensel.ir.transform import Pass
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass
from tensel.relax.analysis.native import is_data
from tensel.relax.analysis.variables import all_bindings, count_uses
from tensel.relax.op.definition import Operator, operator_of
from tensel.relax.op.program.calls import require
from tensel.relax.op.program.host import CallInPlace
from tensel.relax.rewriting.rewriter import Rewriter
from tensel.relax.struct_info import dims_of
from tensel.relax.te_call import Kernel, KernelScope
from tensel.te.tensor import Uniform

_log = logging.getLogger(__name__)

Rule = Callable[[relax.BlockBuilder, relax.Call], relax.Expr]


class LegalizeOps(Pass):
    """Replaces each operator by a call of a loop function, made from its portable definition.

    y = R.add(a, b)    # (n,), (m,)   ->   R.require(n == m or n == 1 or m == 1, ...)
                                           y = R.call_tir(cls.add, (a, b), ...)

    An operator is left alone if `skip_ops` names it, or if an operand's rank or dtype is unknown;
    `enable_warning` logs the second case. `customize_legalize_map` maps an operator's name to a
    rule `(builder, call) -> expression`, which replaces the definition.
    """

    def __init__(
        self,
        customize_legalize_map: Mapping[str, Rule] | None = None,
        skip_ops: Iterable[str] | None = None,
        enable_warning: bool = False,
    ) -> None:
        super().__init__()
        self._rules = {Op.get(name): rule for name, rule in (customize_legalize_map or {}).items()}
        self._rules |= {Op.get(name): lambda builder, call: call for name in skip_ops or ()}
        self._warns = enable_warning

    def transform(self, module: IRModule) -> IRModule:
        return _Legalizer(module, self._rules, self._warns).apply()


class LegalizeForMachine(MachinePass):
    """`LegalizeOps`, with the machine's template for each operator that has one."""

    def __init__(self, machine: Machine) -> None:
        # Instruments and progress messages know it by the public pass's name.
        super().__init__(machine, "LegalizeOps")

    def transform(self, module: IRModule) -> IRModule:
        return _Legalizer(module, rules={}, warns=False, machine=self.machine).apply()


class _Traced(NamedTuple):
    """A loop function that was made for one call, and that all equal calls share."""

    name: relax.GlobalVar
    kernel: Kernel
    # Which of the flattened operands the loop function takes. Scalar constants are not among them.
    positions: list[int]


class _Legalizer(Rewriter):
    def __init__(
        self, mod: IRModule, rules: Mapping[Any, Rule], warns: bool, machine: Machine | None = None
    ) -> None:
        super().__init__(mod)
        self._machine = machine
        self._rules = dict(rules)
        self._warns = warns
        self._traced: dict[Hashable, _Traced] = {}

    def visit_function_(self, function: relax.Function) -> Any:
        _check_overwritten_operands(function)
        return super().visit_function_(function)

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        """Moves an operator call out of a `match_cast` into its own binding, for `rewrite`."""
        if isinstance(operator_of(binding.value), Operator):
            kind = relax.DataflowVar if self.builder_.current_block_is_dataflow() else relax.Var
            var = kind(self.builder_.get_unique_name("uncast"), binding.value.struct_info)
            self.visit_binding(relax.VarBinding(var, binding.value))
            binding = binding.replace(value=var)
        super().visit_match_cast_(binding)

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        operator = operator_of(value)
        if isinstance(value, relax.Call) and value.op in self._rules:
            # If a rule's result calls the same operator, that call gets the built-in definition.
            rule = self._rules.pop(value.op)
            result = self._expanded(value, partial(rule, self.builder_, value))
            self._rules[value.op] = rule
            return value if result is None else result
        if not isinstance(value, relax.Call) or not isinstance(operator, Operator):
            return value
        if not all(is_data(arg.struct_info, settled=True) for arg in value.args):
            if self._warns:
                _log.warning("%s is not legalised: a rank or dtype is unknown", operator.op.name)
            return value
        args = [self._made_explicit(arg) for arg in value.args]
        is_loose = dims_of(value.struct_info) is None  # An annotation may hide the shape.
        if is_loose or any(new is not old for new, old in zip(args, value.args, strict=True)):
            value = self.builder_.normalize(value.replace(args=args))
            assert isinstance(value, relax.Call)
        key = exact_key((value.op, value.attrs, [_kernel_key(arg) for arg in args]))
        self._emit_checks(value, operator)
        decompose = partial(operator.decompose, self.builder_, *value.args)
        parts = self._expanded(value, decompose)
        if parts is not None:
            return parts
        if key not in self._traced:
            self._traced[key] = self._trace(operator, value)
        name, kernel, positions = self._traced[key]
        leaves = list(_leaves(args))
        inputs = [leaves[position] for position in positions]
        if operator.overwrites_last_operand:
            call = kernel.call(name, [*inputs, args[-1]]).replace(op=CallInPlace.op)
        else:
            call = kernel.call(name, inputs)
        return call.replace(sinfo_args=[value.struct_info], span=value.span)

    def _expanded(self, call: relax.Call, expand: Callable[[], Any]) -> relax.Expr | None:
        """Legalises the bindings that `expand` emits in place of `call`. None if it declines."""
        builder = self.builder_
        if builder.current_block_is_dataflow():
            builder._begin_dataflow_block()
        else:
            builder._begin_binding_block()
        try:
            parts = expand()
            result = None if parts is None or parts is call else builder.normalize_argument(parts)
        finally:
            block = builder._end_block()
        for binding in block.bindings:
            if isinstance(binding.value, relax.Call):
                binding = binding.replace(value=binding.value.replace(span=call.span))
            self.visit_binding(binding)
        return None if result is None else self.visit_expr(result)

    def _made_explicit(self, arg: relax.Expr) -> relax.Expr:
        """`arg` with tuples as explicit fields, and a symbolic dimension for each unknown size."""
        match info := arg.struct_info:
            case relax.TupleStructInfo():
                items = map(self.builder_.normalize_argument, arg)  # type: ignore[call-overload]
                fields = [self._made_explicit(item) for item in items]
                is_same = isinstance(arg, relax.Tuple) and fields == list(arg.fields)
                return arg if is_same else relax.Tuple(fields)
            case relax.TensorStructInfo(shape=None | relax.Var()):
                named: relax.StructInfo = info.replace(shape=dims_of(info) or _new_dims(info.ndim))
            case relax.ShapeStructInfo(values=None):
                named = relax.ShapeStructInfo(_new_dims(info.ndim))
            case relax.PrimStructInfo(dtype="int64", value=None):
                named = relax.PrimStructInfo(value=tir.Var("scalar", "int64"))
            case _:
                return arg
        # A dataflow variable ends with its block, so only its own uses can share its cast.
        key = "cast", id(arg)
        if key in self.seen:
            cast: relax.Expr = self.seen[key]
            return cast
        cast = self.builder_.match_cast(arg, named)
        if isinstance(arg, relax.DataflowVar) or not isinstance(cast, relax.DataflowVar):
            self.seen[key] = cast
        return cast

    def _emit_checks(self, call: relax.Call, operator: Operator) -> None:
        """Emits an `R.require` for each condition of the shape rule that could not be proved."""
        for requirement in operator.outcome(call).requirements:
            if (condition := exact_key(requirement.condition)) not in self.seen:
                check = require(requirement).replace(span=call.span)
                self.seen[condition] = self.builder_.emit(check, "_")

    def _trace(self, operator: Operator, call: relax.Call) -> _Traced:
        """Runs the operator's definition on placeholders, and adds the loop function it gives."""
        scope = KernelScope()
        positions: list[int] = []
        counter = itertools.count()

        def convert(arg: relax.Expr) -> Any:
            if isinstance(arg, relax.Tuple):
                return [convert(field) for field in arg.fields]
            position, taken = next(counter), len(scope.args)
            if (number := _scalar_constant(arg)) is not None:
                return Uniform.of(dims_of(arg.struct_info) or (), number)
            converted = scope.convert(arg)
            positions.extend([position] * (len(scope.args) - taken))
            return converted

        operands = [convert(arg) for arg in call.args]
        if operator.overwrites_last_operand:  # The kernel takes it as its result.
            del scope.args[-1], scope.inputs[-1], positions[-1]
        info = call.struct_info
        if isinstance(info, relax.TupleStructInfo):
            shape = [scope.localize(dims_of(field)) for field in info.fields]
        else:
            shape = scope.localize(dims_of(info))
        machine, add_function = self._machine, self.builder_.add_func
        template = machine.operator_template(operator, add_function) if machine else None
        compute = template or operator.compute
        kernel = scope.trace(lambda: compute(shape, *operands))
        name = self.builder_.add_func(kernel.function, operator.op.name.rpartition(".")[2])
        return _Traced(name, kernel, positions)


def _check_overwritten_operands(function: relax.Function) -> None:
    """Passes share constants and equal values, and move reads, so only a parameter may change."""
    uses = cache(partial(count_uses, function))
    for call in (binding.value for binding in all_bindings(function)):
        if isinstance(operator := operator_of(call), Operator) and operator.overwrites_last_operand:
            assert isinstance(call, relax.Call)
            changed = call.args[-1]
            if not any(param is changed and uses()[param] == 1 for param in function.params):
                raise ModelError(
                    f"{operator.op.name} overwrites its last operand, "
                    "which must be a parameter that nothing else reads"
                )


def _new_dims(count: int) -> list[tir.PrimExpr]:
    return [tir.SizeVar(f"d{axis}", "int64") for axis in range(count)]


def _scalar_constant(arg: relax.Expr) -> tir.PrimExpr | None:
    """The value of a constant with one element. The kernel holds it as an immediate operand."""
    if not isinstance(arg, relax.Constant) or arg.array.size != 1:
        return None
    dtype = arg.array.dtype.name
    return tir.const(
        float(arg.array.flat[0]) if dtypes.is_float(dtype) else arg.array.item(), dtype
    )


def _kernel_key(arg: relax.Expr) -> Any:
    """Everything about an operand that the loop function depends on."""
    if isinstance(arg, relax.Tuple):
        return [_kernel_key(field) for field in arg.fields]
    return arg.struct_info, _scalar_constant(arg)


def _leaves(args: Sequence[relax.Expr]) -> Iterator[relax.Expr]:
    for arg in args:
        yield from _leaves(arg.fields) if isinstance(arg, relax.Tuple) else [arg]
