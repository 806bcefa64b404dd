"""The pass `AppendLoss`, which joins a model and a loss into one function."""

from __future__ import annotations

from typing import Any

from tensel.error import ArgumentError, ModelError
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import DataflowBlock, Expr, Function, SeqExpr, Tuple
from tensel.relax.normalizer import merge_blocks
from tensel.relax.renaming import with_new_variables
from tensel.relax.signature import describe
from tensel.relax.struct_info import TensorStructInfo
from tensel.relax.training.backward import in_one_scope


class AppendLoss(Pass):
    """Adds a function that runs `func_name`, and then the loss on its first results.

    def backbone(x, w, state): return prediction, new_state
    def loss(prediction, target): return scalar
        ->      def backbone_loss(x, w, state, target): return scalar, new_state
    """

    def __init__(
        self,
        func_name: str,
        loss_function: Function,
        num_backbone_outputs: int = 1,
        new_func_name: str | None = None,
    ) -> None:
        super().__init__()
        self._name, self._new_name = func_name, new_func_name or f"{func_name}_loss"
        self._loss, self._count = loss_function, num_backbone_outputs

    def transform(self, module: IRModule) -> IRModule:
        if not isinstance(backbone := module[self._name], Function):
            raise ModelError(f"{self._name!r} is not a graph function")
        # The loss may be written in the backbone's symbols, so they are renamed together.
        both: Any = with_new_variables(Tuple([backbone, self._loss]))
        (backbone, loss), count = both, self._count
        result = backbone.body.body
        results = list(result.fields) if isinstance(result, Tuple) else [result]
        if count > min(len(results), len(self._loss.params)):
            raise ModelError(f"{self._name!r} must give {count} results, and the loss take them")
        loss = self._bound(loss, results[:count])
        returned = Tuple([loss.body.body, *results[count:]]) if results[count:] else loss.body.body
        blocks = merge_blocks([*backbone.body.blocks, *loss.body.blocks])
        body = SeqExpr(blocks, returned)
        body = in_one_scope(body, True) if list(map(type, blocks)) == [DataflowBlock] else body
        is_pure, attrs = backbone.is_pure and loss.is_pure, {"global_symbol": self._new_name}
        joined = Function([*backbone.params, *loss.params], body, None, is_pure, attrs)
        module[self._new_name] = BlockBuilder(module).normalize(joined)
        return module

    def _bound(self, loss: Function, predictions: list[Expr]) -> Function:
        """The loss with these in place of its first parameters, and their symbols for its own."""
        info = loss.ret_struct_info
        if not isinstance(info, TensorStructInfo) or info.ndim != 0:
            raise ModelError(f"a loss must be a scalar, not {describe(info)}")
        try:
            return loss.bind_params(dict(zip(loss.params, predictions, strict=False)))
        except ArgumentError as error:
            raise ModelError(f"the loss does not suit {self._name!r}: {error}") from None
