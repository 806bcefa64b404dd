"""TVM's import path for two tools of training."""

from tensel.relax.training.append_loss import AppendLoss
from tensel.relax.training.backward import register_te_gradient

__all__ = ["AppendLoss", "register_te_gradient"]
