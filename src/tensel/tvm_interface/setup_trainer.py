"""`relax.training.SetupTrainer`, which adds a loss, its gradient and an optimiser to a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import relax
from tensel.driver.pipeline import checked
from tensel.error import ModelError
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.simplify.decompose_ops import DecomposeOpsForInference, DecomposeOpsForTraining
from tensel.relax.renaming import with_new_variables
from tensel.relax.training.append_loss import AppendLoss
from tensel.relax.training.gradient import Gradient
from tensel.relax.training.loss import Loss
from tensel.relax.training.optimizer import Optimizer


class SetupTrainer(Pass):
    """Takes a module with `backbone(inputs, parameters, states) -> (predictions, states)`.

    The module's attributes "param_num" and "state_num" count the last two groups. States are what
    a step changes without a gradient, such as the statistics of a batch norm. This adds:

        backbone_loss(inputs, parameters, states, targets) -> (loss, states)
        backbone_loss_adjoint(the same) -> ((loss, states), gradients)
        optimizer(parameters, gradients, optim_states) -> (parameters, optim_states)
        train_step(inputs, parameters, states, targets, optim_states)
            -> ((loss, states), parameters, optim_states)

    and the attributes "input_num" and "optim_state". Without `legalize` there is no `train_step`,
    which `Trainer` needs. Operators are never legalised here: compiling does that better.
    """

    BACKBONE_FUNC, BACKBONE_LOSS_FUNC = "backbone", "backbone_loss"
    ADJOINT_FUNC, OPTIMIZER_FUNC, STEP_FUNC = "backbone_loss_adjoint", "optimizer", "train_step"

    def __init__(
        self, loss: Loss, optimizer: Optimizer, loss_args: Sequence[Any], legalize: bool = True
    ) -> None:
        super().__init__()
        self._loss, self._optimizer, self._loss_args = loss, optimizer, loss_args
        self._adds_step = legalize

    def transform(self, module: IRModule) -> IRModule:
        module = checked(module, "the backbone's module")
        trained = self._parameter_positions(module)
        loss, count = self._loss(*self._loss_args), self._loss.num_backbone_outputs
        for step in (
            AppendLoss(self.BACKBONE_FUNC, loss, count, self.BACKBONE_LOSS_FUNC),
            DecomposeOpsForInference(self.BACKBONE_FUNC),
            DecomposeOpsForTraining(self.BACKBONE_LOSS_FUNC),
        ):
            module = step.transform(module)
        params = module[self.BACKBONE_LOSS_FUNC].params[trained]
        module = Gradient(self.BACKBONE_LOSS_FUNC, params).transform(module)
        update = self._optimizer.init(params).get_function()
        module[self.OPTIMIZER_FUNC] = update.with_attr("global_symbol", self.OPTIMIZER_FUNC)
        module = self._with_step(module, trained) if self._adds_step else module
        state = [relax.Constant(each) for each in self._optimizer.state]
        return module.with_attrs({"input_num": trained.start, "optim_state": state})

    def _parameter_positions(self, module: IRModule) -> slice:
        if self.BACKBONE_FUNC not in module:
            raise ModelError(f"the module needs a function named {self.BACKBONE_FUNC!r}")
        counts = [module.attrs.get(name) for name in ("param_num", "state_num")]
        if None in counts:
            raise ModelError("the module needs the attributes 'param_num' and 'state_num'")
        (params, states), backbone = map(int, counts), module[self.BACKBONE_FUNC]
        if (inputs := len(backbone.params) - params - states) < 0:
            raise ModelError(
                f"the backbone takes fewer than {params} parameters and {states} states: each must "
                "be a tensor of its own, not packed in a tuple"
            )
        result = backbone.body.body
        given = len(result) if isinstance(result, relax.Tuple) else 1
        if given != (wanted := self._loss.num_backbone_outputs + states):
            raise ModelError(
                f"the backbone must return its predictions and its {states} states, which make "
                f"{wanted} values, not {given}"
            )
        return slice(inputs, inputs + params)

    def _with_step(self, module: IRModule, trained: slice) -> IRModule:
        builder = relax.BlockBuilder(module)
        params = with_new_variables(module[self.BACKBONE_LOSS_FUNC]).params
        state = relax.Var("optim_states", module[self.OPTIMIZER_FUNC].params[2].struct_info)
        adjoint, update = map(module.get_global_var, (self.ADJOINT_FUNC, self.OPTIMIZER_FUNC))
        with builder.function(self.STEP_FUNC, [*params, state], pure=module[adjoint].is_pure):
            result, gradients = builder.emit(adjoint(*params))
            new_params, new_state = builder.emit(update(params[trained], gradients, state))
            builder.emit_func_output((result, new_params, new_state))
        return builder.get()
