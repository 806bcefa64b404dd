"""Optimisers. Each gives a graph function from parameters, gradients and state to new ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tensel import runtime
from tensel.error import ArgumentError, TenselError
from tensel.ir import dtype as dtypes
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import Function, TupleGetItem, Var, static_shape
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import TensorStructInfo, TupleStructInfo, dims_of

__all__ = ["SGD", "Adam", "MomentumSGD", "Optimizer"]

# Emits a term under a name, and gives its variable as a term.
Bind = Callable[[Term, str], Term]


class Optimizer:
    """After `init`, `state` is the initial state, and `get_function` gives the step.

    The state is the number of steps, then `scalars` numbers that start at 1, then `moments` lists
    with a tensor of zeros for each parameter. For 16-bit parameters it is float32, since a rate
    such as 0.999 would round to 1.
    """

    scalars = moments = 0

    def __init__(self, name: str, lr: float = 0, weight_decay: float = 0) -> None:
        self.name, self.lr, self.weight_decay = name, float(lr), float(weight_decay)
        self.param_list: list[Var] = []
        self.dtype, self.state = "", tuple[Any, ...]()

    def init(self, params: Var | Sequence[Var]) -> Self:
        """Sets the parameters, which are float tensors of one dtype."""
        listed = list(params) if isinstance(params, Sequence) else [params]
        infos = [_float_tensor(each) for each in listed]
        if len(set(listed)) < len(listed):
            raise ArgumentError("a parameter is listed twice")
        if len(found := {info.dtype for info in infos}) != 1:
            raise ArgumentError(f"the parameters need one dtype, but have {sorted(found)}")
        self.param_list, self.dtype = listed, infos[0].dtype
        wide = accumulator_of(self.dtype)
        arrays: list[np.ndarray] = [
            np.zeros((), np.int64),
            *(np.ones((), wide) for _ in range(self.scalars)),
        ]
        arrays += (np.zeros(shape_of(each), wide) for each in listed * self.moments)
        self.state = tuple(map(runtime.convert, arrays))
        return self

    def get_function(self) -> Function:
        """`(params, gradients, optim_states) -> (params, optim_states)`, all of them tuples."""
        if not self.param_list:
            raise TenselError("call the optimiser's init first")
        info = TupleStructInfo(each.struct_info for each in self.param_list)
        state_info = TupleStructInfo(TensorStructInfo(x.shape, x.dtype.name) for x in self.state)
        params, gradients = Var("params", info), Var("gradients", info)
        state, builder = Var("optim_states", state_info), BlockBuilder()

        def bind(term: Term, name: str) -> Term:
            return Term(builder.emit(term.expr, name))

        def field(of: Var, index: int, name: str) -> Term:
            return bind(Term(TupleGetItem(of, index)), name)

        with builder.function(self.name, [params, gradients, state]):
            with builder.dataflow():
                steps = bind(field(state, 0, "num_steps") + 1, "num_steps_new")
                old = [Term(TupleGetItem(state, 1 + at)) for at in range(self.scalars)]
                scalars, count = self.advanced(bind, *old), len(self.param_list)
                updated = []
                for at, name in enumerate(each.name_hint for each in self.param_list):
                    x = field(params, at, name).widened()
                    g = field(gradients, at, f"{name}_grad").widened()
                    places = range(1 + self.scalars + at, len(self.state), count)
                    moments = [field(state, place, f"{name}_moment") for place in places]
                    if self.weight_decay:
                        g = bind(self.weight_decay * x + g, f"{name}_grad_new")
                    direction, *moments = self.direction(bind, g, *scalars, *moments)
                    new = bind((x - self.lr * direction).astype(self.dtype), f"{name}_new")
                    updated.append([new.expr, *(each.expr for each in moments)])
                new_params, *new_moments = zip(*updated, strict=True)
                new_state = [x.expr for x in (steps, *scalars)] + [
                    x for xs in new_moments for x in xs
                ]
                result = builder.emit_output(new_params, "params_new")
                result_state = builder.emit_output(new_state, "optim_states_new")
            builder.emit_func_output((result, result_state))
        function: Function = builder.get()[self.name]
        return function

    def advanced(self, *args: Any, **_: Any) -> list[Term]:
        """Takes a `Bind` and the scalars of the state, and gives those after this step."""
        return []

    def direction(self, *args: Any, **_: Any) -> list[Term]:
        """Takes a `Bind`, a gradient, the new scalars, and that parameter's moments.

        Gives what the learning rate multiplies, and then the new moments.
        """
        raise NotImplementedError


def _float_tensor(param: object) -> TensorStructInfo:
    info = param.struct_info if isinstance(param, Var) else None
    if not isinstance(info, TensorStructInfo) or not (info.dtype and dtypes.is_float(info.dtype)):
        name = getattr(param, "name_hint", type(param).__name__)
        raise ArgumentError(f"a parameter must be a variable with a float tensor, unlike {name!r}")
    return info


def shape_of(param: Var) -> tuple[int, ...]:
    dims = dims_of(param.struct_info)
    if dims is None or (shape := static_shape(dims)) is None:
        raise ArgumentError(f"{param.name_hint!r} needs a constant shape, for its initial value")
    return shape


class SGD(Optimizer):
    """Gradient descent. `weight_decay` times the parameter is added to its gradient."""

    def __init__(self, lr: float, weight_decay: float = 0) -> None:
        super().__init__("SGD", lr, weight_decay)

    def direction(self, bind: Bind, g: Term) -> list[Term]:
        return [g]


class MomentumSGD(Optimizer):
    """Descent along a velocity, which is `momentum * velocity + (1 - dampening) * gradient`."""

    moments = 1

    def __init__(
        self,
        lr: float,
        momentum: float,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__("MomentumSGD", lr, weight_decay)
        self.momentum, self.dampening, self.nesterov = float(momentum), float(dampening), nesterov

    def direction(self, bind: Bind, g: Term, velocity: Term) -> list[Term]:
        dampened = (1 - self.dampening) * g if self.dampening else g
        velocity = bind(self.momentum * velocity + dampened, "velocity")
        return [g + self.momentum * velocity if self.nesterov else velocity, velocity]


class Adam(Optimizer):
    """Adam, as in PyTorch. The scalars of its state are the betas to the power of the step."""

    scalars = moments = 2

    def __init__(
        self,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__("Adam", lr, weight_decay)
        (self.beta1, self.beta2), self.eps = map(float, betas), float(eps)

    def advanced(self, bind: Bind, first: Term, second: Term) -> list[Term]:
        return [bind(first * self.beta1, "beta1_power"), bind(second * self.beta2, "beta2_power")]

    def direction(
        self, bind: Bind, g: Term, power1: Term, power2: Term, mean: Term, square: Term
    ) -> list[Term]:
        mean = bind(self.beta1 * mean + (1 - self.beta1) * g, "mean")
        square = bind(self.beta2 * square + (1 - self.beta2) * (g * g), "square")
        unbiased = bind(mean / (1 - power1), "unbiased_mean")
        return [unbiased / (ops.sqrt(square / (1 - power2)) + self.eps), mean, square]
