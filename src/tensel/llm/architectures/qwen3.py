"""Qwen3 normalizes each head of its queries and keys. It also comes as a mixture of experts."""

from __future__ import annotations

from tensel.frontend import nn
from tensel.frontend.nn import Tensor
from tensel.llm.architectures.llama import Layer, Llama
from tensel.llm.architectures.mixtral import MixtureLayer
from tensel.llm.config import Config
from tensel.llm.layers import Attention, RMSNorm, part


class NormalizedAttention(Attention):
    norm_class: type[RMSNorm] = RMSNorm

    def __init__(self, config: Config, layer: int) -> None:
        super().__init__(config, layer)
        self.q_norm = self.norm_class(config.head_features, config)
        self.k_norm = self.norm_class(config.head_features, config)

    def normalized(self, heads: Tensor) -> Tensor:
        queries = part(heads, 1, 0, self.config.heads)
        keys = part(heads, 1, self.config.heads, self.config.key_value_heads)
        return nn.concat([self.q_norm(queries), self.k_norm(keys)], 1)


class Qwen3Layer(Layer):
    attention_class = NormalizedAttention


class Qwen3(Llama):
    layer_class = Qwen3Layer


class Qwen3MixtureLayer(MixtureLayer):
    attention_class = NormalizedAttention


class Qwen3Mixture(Llama):
    layer_class = Qwen3MixtureLayer
