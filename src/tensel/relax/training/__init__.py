"""Training: reverse-mode differentiation, losses and optimisers, all as graph functions."""

from tensel.importing import facades, lazy
from tensel.relax.training import loss as loss, optimizer as optimizer, utils as utils
from tensel.relax.training.utils import (
    AppendLoss as AppendLoss,
    register_te_gradient as register_te_gradient,
)

__getattr__ = lazy.lazy_exports(__name__)

facades.export_imported(__name__, "SetupTrainer", "Trainer", "loss", "optimizer", "utils")
