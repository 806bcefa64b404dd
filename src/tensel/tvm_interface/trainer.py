"""`relax.training.Trainer`, which keeps the tensors of a training run between its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensel import relax, runtime
from tensel.error import ArgumentError, ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.relax.rewriting.rewriter import dtype_of
from tensel.relax.training.optimizer import shape_of
from tensel.tvm_interface.setup_trainer import SetupTrainer

Values = Sequence[Any] | Mapping[str, Any]


class _Tensors:
    """The values of a function's parameters or of its states, on a device."""

    def __init__(self, kind: str, variables: Sequence[relax.Var], device: Any) -> None:
        self._kind, self._variables, self._device = kind, variables, device
        self._names = [var.name_hint for var in variables]
        self.values: list[Any] = [None] * len(variables)

    def fill(self, draw: Callable[[tuple[int, ...]], np.ndarray]) -> None:
        self.load([draw(shape_of(x)).astype(dtypes.to_numpy(dtype_of(x))) for x in self._variables])

    def load(self, given: Values) -> None:
        if not isinstance(given, Mapping):
            if len(given) != len(self._names):
                raise ArgumentError(
                    f"the model has {len(self._names)} {self._kind}s, not {len(given)}"
                )
            self.values = [runtime.tensor(each, self._device) for each in given]
            return
        if unknown := [name for name in given if name not in self._names]:
            raise ArgumentError(f"the model has no {self._kind} {unknown[0]!r}")
        for name, value in given.items():
            self.values[self._names.index(name)] = runtime.tensor(value, self._device)

    def by_name(self) -> dict[str, Any]:
        return dict(zip(self._names, self.values, strict=True))

    def checked(self) -> list[Any]:
        for name, value in zip(self._names, self.values, strict=True):
            if value is None:
                raise ArgumentError(
                    f"the {self._kind} {name!r} has no value: load or initialise it"
                )
        return self.values


class Trainer:
    """Runs the result of `SetupTrainer`, which `vm` holds compiled. A step is one native call."""

    def __init__(
        self, train_mod: IRModule, vm: Any, device: Any, zero_init_param_state: bool = True
    ) -> None:
        if SetupTrainer.STEP_FUNC not in train_mod:
            raise ModelError("a Trainer needs the result of SetupTrainer, with legalize=True")
        self.mod, self.vm, self.device = train_mod, vm, device
        counts = (int(train_mod.attrs[f"{name}_num"]) for name in ("input", "param", "state"))
        self._input_count, params, self._state_count = counts
        variables = train_mod[SetupTrainer.BACKBONE_FUNC].params[self._input_count :]
        self._params = _Tensors("parameter", variables[:params], device)
        self._states = _Tensors("state", variables[params:], device)
        self._optim_state = [
            runtime.tensor(x.array, device) for x in train_mod.attrs["optim_state"]
        ]
        if zero_init_param_state:
            self.zero_init_params()
            self.zero_init_states()

    def zero_init_params(self) -> None:
        self._params.fill(np.zeros)

    def zero_init_states(self) -> None:
        self._states.fill(np.zeros)

    def xaiver_uniform_init_params(self) -> None:
        """Glorot's uniform initialisation, from NumPy's global generator. The spelling is TVM's."""
        self._params.fill(
            lambda shape: np.random.uniform(-1, 1, shape) * np.sqrt(6 / (sum(shape) or 1))
        )

    def load_params(self, params: Values) -> None:
        """Takes all parameters in order, or some by name."""
        self._params.load(params)

    def load_states(self, states: Values) -> None:
        """Takes all states in order, or some by name."""
        self._states.load(states)

    def export_params(self) -> dict[str, Any]:
        return self._params.by_name()

    def export_states(self) -> dict[str, Any]:
        return self._states.by_name()

    def _arguments(self, inputs: Any, targets: Any = ()) -> list[Any]:
        inputs, targets = (x if isinstance(x, list | tuple) else [x] for x in (inputs, targets))
        if len(inputs) != self._input_count:
            raise ArgumentError(f"the model takes {self._input_count} inputs, not {len(inputs)}")
        return [*inputs, *self._params.checked(), *self._states.checked(), *targets]

    def predict(self, *input_instances: Any) -> Any:
        """The backbone's predictions, without its states."""
        result = self.vm[SetupTrainer.BACKBONE_FUNC](*self._arguments(input_instances))
        if not self._state_count:
            return result
        predictions = result[: -self._state_count]
        return predictions[0] if len(predictions) == 1 else predictions

    def update(self, input_instances: Any, targets: Any) -> Any:
        """Takes a step, and gives the loss before it. Several inputs or targets come in a list."""
        arguments = *self._arguments(input_instances, targets), self._optim_state
        result, params, self._optim_state = self.vm[SetupTrainer.STEP_FUNC](*arguments)
        loss, *self._states.values = result if self._state_count else [result]
        self._params.values = list(params)
        return loss

    def profile_adjoint(self, input_instances: Any, targets: Any) -> Any:
        """The virtual machine's profile of one forward and backward pass. It changes nothing."""
        return self.vm.profile(
            SetupTrainer.ADJOINT_FUNC, *self._arguments(input_instances, targets)
        )
