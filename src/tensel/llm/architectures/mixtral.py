"""Mixtral has several feed-forward networks in each layer, and a router chooses a few per token."""

from __future__ import annotations

from tensel.frontend import nn
from tensel.frontend.nn import Tensor
from tensel.llm.architectures.llama import Layer, Llama
from tensel.llm.config import Config
from tensel.llm.layers import GatedMLP, Linear
from tensel.relax import op


class MixtureOfExperts(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.gate = Linear(config.hidden, config.experts)
        self.experts = GatedMLP(config, config.intermediate, config.experts)

    def forward(self, x: Tensor) -> Tensor:
        tokens, per_token = x.shape[0], self.config.experts_per_token
        weights, chosen = nn.topk(nn.softmax(self.gate(x)), per_token, dtype="int64")
        if self.config.normalizes_routing:
            weights = weights / nn.sum(weights, -1, keepdims=True)
        # With the choices sorted by expert, each expert's weights are read once for all its tokens.
        chosen = chosen.reshape(tokens * per_token)
        order = nn.argsort(chosen, dtype="int64")
        token_of = nn.relax_op(op.floor_divide, order, nn.Tensor.from_scalar(per_token, "int64"))
        results = self.experts(_rows(x, token_of), _rows(chosen, order))
        results = _rows(results, nn.argsort(order, dtype="int64"))
        results = results.reshape(tokens, per_token, self.config.hidden)
        return nn.sum(results * nn.unsqueeze(weights, 2), 1)


def _rows(x: Tensor, indices: Tensor) -> Tensor:
    """The indices are in range, so clipping them only spares the check that would raise."""
    rows: Tensor = nn.relax_op(op.take, x, indices, 0, mode="clip")
    return rows


class MixtureLayer(Layer):
    def feed_forward(self, config: Config, index: int) -> nn.Module:
        return MixtureOfExperts(config)


class Mixtral(Llama):
    layer_class = MixtureLayer
