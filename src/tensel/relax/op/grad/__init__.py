"""Operators for gradients: the marks that `Gradient` reads, and the backward forms of layers."""

from tensel.importing import facades
from tensel.relax.op.grad import rules as rules
from tensel.relax.op.grad.marks import (
    end_checkpoint as end_checkpoint,
    no_grad as no_grad,
    start_checkpoint as start_checkpoint,
)
from tensel.relax.op.grad.pools import (
    adaptive_avg_pool1d_backward as adaptive_avg_pool1d_backward,
    adaptive_avg_pool2d_backward as adaptive_avg_pool2d_backward,
    adaptive_avg_pool3d_backward as adaptive_avg_pool3d_backward,
    avg_pool1d_backward as avg_pool1d_backward,
    avg_pool2d_backward as avg_pool2d_backward,
    avg_pool3d_backward as avg_pool3d_backward,
    max_pool1d_backward as max_pool1d_backward,
    max_pool2d_backward as max_pool2d_backward,
    max_pool3d_backward as max_pool3d_backward,
)
from tensel.relax.op.grad.selections import (
    nll_loss_backward as nll_loss_backward,
    take_backward as take_backward,
)

facades.export_imported(__name__)
