"""The pass `Gradient`, which adds a function's adjoint function to its module."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext

from tensel.error import ModelError, UnsupportedError
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.relax.analysis.effects import contains_impure_call, remove_all_unused
from tensel.relax.analysis.writes import writing_functions
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import Expr, Function, If, Var
from tensel.relax.op.terms import Term, is_differentiable, ops
from tensel.relax.renaming import with_new_variables
from tensel.relax.signature import describe
from tensel.relax.struct_info import TensorStructInfo, TupleStructInfo
from tensel.relax.training.backward import Backward, in_one_scope

_OF_RESULTS = "global_symbol", "output_names", "output_kinds"


class Gradient(Pass):
    """Adds `<func_name>_adjoint`, which gives the function's result and a tuple of gradients.

    def main(x):                        def main_adjoint(x):
        y = R.sum(x)            ->          y = R.sum(x)
        return y                            return y, (R.broadcast_to(R.ones(()), x.shape),)

    What is differentiated is the result, or its field `target_index` if it is a tuple. That must be
    a float scalar. `require_grads` are variables of the function; by default, all its parameters.
    """

    def __init__(
        self,
        func_name: str,
        require_grads: Var | Iterable[Var] | None = None,
        target_index: int = 0,
    ) -> None:
        super().__init__()
        self._name, self._index = func_name, target_index
        given = [require_grads] if isinstance(require_grads, Var) else require_grads
        self._wanted = None if given is None else list(given)

    def transform(self, module: IRModule) -> IRModule:
        if not isinstance(original := module[self._name], Function):
            raise ModelError(f"{self._name!r} is not a graph function")
        if self._name in writing_functions(module):
            raise UnsupportedError(
                f"cannot differentiate {self._name!r}: it changes tensors in place, and the "
                "backward pass needs them as they were"
            )
        function, is_dataflow = with_new_variables(original), _is_dataflow(original)
        function = function.replace(body=in_one_scope(function.body, is_dataflow))
        wanted = self._wanted_in(original, function)
        name, is_private = f"{self._name}_adjoint", "global_symbol" not in original.attrs
        # The attributes that describe the function's results are not true of the adjoint's.
        attrs = {key: value for key, value in function.attrs.items() if key not in _OF_RESULTS}
        builder = BlockBuilder(module)
        with builder.function(name, function.params, attrs, function.is_pure, is_private):
            with builder.dataflow() if is_dataflow else nullcontext():
                target = self._target(function.body.body)
                backward = Backward(builder, function.body.bindings, wanted)
                backward.run(function.body.body, target)
                emit = builder.emit_output if is_dataflow else builder.emit
                adjoints = list(map(backward.gradient_of, wanted))
                pairs = zip(adjoints, wanted, strict=True)
                gradients = [emit(each, f"{var.name_hint}_adjoint_out") for each, var in pairs]
            builder.emit_func_output((function.body.body, gradients))
        builder.update_func(name, remove_all_unused(builder.get()[name]))
        return builder.get()

    def _wanted_in(self, original: Function, copy: Function) -> list[Var]:
        """The variables of the copy whose gradients are wanted."""
        if self._wanted is None:
            return list(copy.params)
        copies = dict(zip(_own_variables(original), _own_variables(copy), strict=True))
        for var in self._wanted:
            if var not in copies:
                raise ModelError(
                    f"{getattr(var, 'name_hint', var)!r} is no variable of {self._name!r}"
                )
            if not is_differentiable(var.struct_info):
                raise ModelError(f"{var.name_hint!r} holds no floats, so it has no gradient")
        if len(set(self._wanted)) < len(self._wanted):
            raise ModelError("require_grads names a variable twice")
        return [copies[var] for var in self._wanted]

    def _target(self, result: Expr) -> Term | list[Term | None]:
        """The adjoint of the function's result: 1 for the scalar that is differentiated."""
        is_tuple = isinstance(info := result.struct_info, TupleStructInfo)
        fields = info.fields if isinstance(info, TupleStructInfo) else [info]
        if not 0 <= self._index < len(fields):
            raise ModelError(
                f"the target index is {self._index}, but there are {len(fields)} results"
            )
        target = fields[self._index]
        is_scalar = isinstance(target, TensorStructInfo) and target.ndim == 0 and target.dtype
        if not is_scalar or not is_differentiable(target):
            raise ModelError(f"only a float scalar can be differentiated, not {describe(target)}")
        one: Term = ops.ones((), target.dtype)  # type: ignore[attr-defined]
        return (
            [one if at == self._index else None for at in range(len(fields))] if is_tuple else one
        )


def _own_variables(function: Function) -> list[Var]:
    return [*function.params, *(binding.var for binding in function.body.bindings)]


def _is_dataflow(function: Function) -> bool:
    """Whether all of a function's bindings may stand in one dataflow block."""
    branches = any(isinstance(binding.value, If) for binding in function.body.bindings)
    return not branches and not contains_impure_call(function)
