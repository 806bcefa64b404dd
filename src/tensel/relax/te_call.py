"""Turns a function on tensor expressions (`te`) into a loop function and a `call_tir` of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir.expr import GlobalVar
from tensel.ir.traversal import find_all, substitute
from tensel.relax.expr import Call, Expr, Tuple, TupleGetItem
from tensel.relax.op.program.calls import call_tir
from tensel.relax.op.shape_rules import Requirement
from tensel.relax.signature import describe
from tensel.relax.struct_info import (
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    dims_of,
)
from tensel.te.create_prim_func import checks_of, function_of
from tensel.te.tensor import copy
from tensel.tir.analysis import variables
from tensel.tir.expr import PrimExpr
from tensel.tir.widening import widen_indices


class Kernel(NamedTuple):
    """A loop function, the struct info of its results, and the symbols to pass as arguments."""

    function: tir.PrimFunc
    results: list[TensorStructInfo]
    symbols: list[PrimExpr]

    def call(self, name: GlobalVar, args: Sequence[Expr]) -> Call:
        return call_tir(name, args, self.results, self.symbols or None)


class KernelScope:
    """Collects the parameters of a loop function that is being traced.

    `args` are the graph's operands, and `inputs` the matching placeholders. Functions share no
    symbols, so each symbol of the graph gets a copy inside the loop function.
    """

    def __init__(self) -> None:
        self.args: list[Expr] = []
        self.inputs: list[Any] = []
        # The checks of the traced tensors. They go in the graph, so that the kernel can be fused.
        self.requirements: list[Requirement] = []
        self._symbols: dict[tir.Var, tir.Var] = {}

    def localize(self, value: Any) -> Any:
        """Dimensions, or one scalar expression, rewritten in the loop function's own symbols."""
        for var in variables(value):
            if var not in self._symbols:
                self._symbols[var] = var.replace()
        return substitute(value, self._symbols)

    def convert(self, value: Any) -> Any:
        """An argument in the form that tensor expressions take.

        A tensor becomes a placeholder, a shape or a scalar becomes scalar expressions, and a tuple
        becomes a list.
        """
        if isinstance(value, PrimExpr):
            return self.localize(value)
        if isinstance(value, tuple | list):
            return type(value)(self.convert(item) for item in value)
        if isinstance(value, Mapping):
            return {key: self.convert(item) for key, item in value.items()}
        if not isinstance(value, Expr):
            return value
        match info := value.struct_info:
            case TupleStructInfo():
                if isinstance(value, Tuple):
                    return self.convert(list(value.fields))
                return [self.convert(TupleGetItem(value, i)) for i in range(len(info.fields))]
            case ShapeStructInfo(values=tuple() as dims):
                return self.localize(dims)
            case PrimStructInfo(value=PrimExpr() as known) if all(
                var.dtype == "int64" for var in variables(known)
            ):
                return self.localize(known)
            case PrimStructInfo():
                return self.add_input(value, tir.Var("scalar", info.dtype))
            case TensorStructInfo() if info.dtype and (shape := dims_of(info)) is not None:
                name = chr(ord("A") + len(self.inputs) % 26)
                return self.add_input(value, te.placeholder(self.localize(shape), info.dtype, name))
        raise ModelError(
            f"a tensor expression needs known shapes and dtypes, but got {describe(info)}: "
            "name its dimensions with match_cast"
        )

    def add_input(self, arg: Expr, parameter: Any) -> Any:
        self.args.append(arg)
        self.inputs.append(parameter)
        return parameter

    def finish(self, function: tir.PrimFunc) -> Kernel:
        """Completes a loop function whose arguments are the inputs and then the outputs.

        Each symbol that it uses, but that no buffer's shape defines, becomes a scalar parameter.
        """
        defined, used = set(function.shape_vars), set(find_all(function, tir.Var))
        undefined = {
            local: graph for graph, local in self._symbols.items() if local in used - defined
        }
        outer = {local: graph for graph, local in self._symbols.items()}
        results = [
            TensorStructInfo([substitute(dim, outer) for dim in output.shape], output.dtype)
            for output in function.arguments[len(self.inputs) :]
            if isinstance(output, tir.Buffer)
        ]
        # `call_tir` gives each output memory of its own, and inputs are only read.
        attrs = {**function.attrs, "tir.noalias": True}
        function = function.replace(arguments=[*function.arguments, *undefined], attrs=attrs)
        return Kernel(function, results, list(undefined.values()))

    def trace(self, compute: Callable[[], Any]) -> Kernel:
        """The kernel for an operator's definition, `compute`, which returns its tensors."""
        return self.finish(function_of(self._arguments(compute())))

    def trace_call(
        self,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        has_checks: bool = False,
    ) -> Kernel:
        """The kernel, with int64 indices, for a call of a user's function on graph expressions.

        The checks of its tensors go into `requirements`, or with `has_checks` into the kernel.
        """
        arguments = self._arguments(func(*self.convert(args), **self.convert(kwargs)))
        checks = checks_of(arguments)
        if not has_checks:
            outer = {local: graph for graph, local in self._symbols.items()}
            for each in substitute(checks, outer):
                self.requirements.append(
                    Requirement(each.condition, each.message.value, each.values)
                )
        function = function_of(arguments, checks if has_checks else ())
        # `func` may name the graph's symbols directly, through its closure.
        return self.finish(widen_indices(substitute(function, self._symbols)))

    def _arguments(self, result: Any) -> list[Any]:
        """The inputs, and then a distinct output for each tensor of `result`."""
        tensors = list(result) if isinstance(result, tuple | list) else [result]
        if not all(isinstance(tensor, te.Tensor) for tensor in tensors):
            raise ModelError(
                "a tensor expression function must return te.Tensor, or a list of them"
            )
        outputs: list[te.Tensor] = []
        for tensor in tensors:
            needs_copy = tensor.op is None or tensor in outputs
            outputs.append(copy(tensor) if needs_copy else tensor)
        return [*self.inputs, *outputs]
