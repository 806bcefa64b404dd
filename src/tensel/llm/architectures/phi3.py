"""Phi-3 stores the projections that share an input as one matrix."""

from __future__ import annotations

from tensel.frontend import nn
from tensel.frontend.nn import Tensor
from tensel.llm.architectures.llama import Layer, Llama
from tensel.llm.config import Config
from tensel.llm.layers import Attention, GatedMLP, Linear


class FusedAttention(Attention):
    def add_projections(self, queries: int, keys: int) -> None:
        self.qkv_proj = Linear(self.config.hidden, queries + 2 * keys)

    def projected(self, x: Tensor) -> Tensor:
        return self.qkv_proj.forward(x)


class FusedMLP(GatedMLP):
    def add_projections(self, hidden: int, width: int, experts: int) -> None:
        self.gate_up_proj = Linear(hidden, 2 * width, experts)

    def projected(self, x: Tensor, experts: Tensor | None) -> Tensor:
        return self.gate_up_proj.forward(x, experts)


class Phi3Layer(Layer):
    attention_class = FusedAttention

    def feed_forward(self, config: Config, index: int) -> nn.Module:
        return FusedMLP(config, config.intermediate)


class Phi3(Llama):
    layer_class = Phi3Layer
