"""`relax.training.Trainer`, which keeps the tensors of a training run between its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensel import relax, runtime
from tensel.error import ArgumentError, ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.relax.lattice import BaseCheckResult, struct_info_base_check
from tensel.relax.rewriting.rewriter import dtype_of
from tensel.relax.signature import describe
from tensel.relax.training.optimizer import shape_of
from tensel.tvm_interface.setup_trainer import SetupTrainer

Values = Sequence[Any] | Mapping[str, Any]


class _Tensors:
    """The values of a function's parameters or of its states, on a device.

    `tied` maps the name of one that the function does not read to the one that it reads instead.
    """

    def __init__(
        self, kind: str, variables: Sequence[relax.Var], device: Any, tied: Mapping[str, str]
    ) -> None:
        self._kind, self._variables, self._device = kind, variables, device
        self._names = names = [var.name_hint for var in variables]
        self._read = [names.index(tied[x]) if x in tied else at for at, x in enumerate(names)]
        self.values: list[Any] = [None] * len(variables)

    def fill(self, draw: Callable[[tuple[int, ...]], np.ndarray]) -> None:
        self.load([draw(shape_of(x)).astype(dtypes.to_numpy(dtype_of(x))) for x in self._variables])

    def load(self, given: Values) -> None:
        """After an error, nothing has changed."""
        if isinstance(given, Mapping):
            if unknown := [name for name in given if name not in self._names]:
                raise ArgumentError(f"the model has no {self._kind} {unknown[0]!r}")
            placed = {self._names.index(name): value for name, value in given.items()}
        elif len(placed := dict(enumerate(given))) != len(self._names):
            raise ArgumentError(f"the model has {len(self._names)} {self._kind}s, not {len(given)}")
        loaded = {self._read[at]: self._conformed(at, value) for at, value in placed.items()}
        self.values = [loaded.get(read, self.values[read]) for read in self._read]

    def _conformed(self, position: int, value: Any) -> Any:
        tensor, wanted = runtime.tensor(value, self._device), self._variables[position].struct_info
        given = relax.TensorStructInfo(tensor.shape, tensor.dtype.name)
        if struct_info_base_check(wanted, given) < BaseCheckResult.FAIL_L2:
            name = self._names[position]
            raise ArgumentError(f"{name!r} must be {describe(wanted)}, not {describe(given)}")
        return tensor

    def by_name(self) -> dict[str, Any]:
        return {name: self.values[read] for name, read in zip(self._names, self._read, strict=True)}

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
        backbone = train_mod[SetupTrainer.BACKBONE_FUNC]
        variables = backbone.params[self._input_count :]
        tied = dict(backbone.attrs.get("tied_params", {}))
        self._target_count = len(train_mod[SetupTrainer.ADJOINT_FUNC].params) - len(backbone.params)
        self._params = _Tensors("parameter", variables[:params], device, tied)
        self._states = _Tensors("state", variables[params:], device, {})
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

    def _arguments(self, inputs: Any, targets: Any = None) -> list[Any]:
        is_training, targets = targets is not None, () if targets is None else targets
        inputs, targets = (x if isinstance(x, list | tuple) else [x] for x in (inputs, targets))
        if len(inputs) != self._input_count:
            raise ArgumentError(f"the model takes {self._input_count} inputs, not {len(inputs)}")
        if is_training and len(targets) != self._target_count:
            raise ArgumentError(
                f"the loss takes {self._target_count} targets, not a list of {len(targets)}"
            )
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
