"""Gemma 3 scales its embeddings, and normalizes heads and the output of each block too.

Its sliding windows, and the rotation that those layers have to themselves, are in the `Config`.
"""

from __future__ import annotations

import math

from tensel.frontend import nn
from tensel.frontend.nn import Tensor
from tensel.llm.architectures.llama import Layer, Llama
from tensel.llm.architectures.qwen3 import NormalizedAttention
from tensel.llm.config import Config
from tensel.llm.layers import Batch, RMSNorm


class ZeroCenteredNorm(RMSNorm):
    def factors(self) -> Tensor:
        return self.weight + 1


class Gemma3Attention(NormalizedAttention):
    norm_class = ZeroCenteredNorm


class Gemma3Layer(Layer):
    attention_class = Gemma3Attention
    norm_class = ZeroCenteredNorm

    def __init__(self, config: Config, index: int) -> None:
        super().__init__(config, index)
        self.pre_feedforward_layernorm = self.norm_class(config.hidden, config)
        self.post_feedforward_layernorm = self.norm_class(config.hidden, config)

    def forward(self, x: Tensor, *batch: Tensor) -> Tensor:
        attended = self.self_attn(self.input_layernorm(x), Batch(*batch))
        x = x + self.post_attention_layernorm(attended)
        transformed = self.mlp(self.pre_feedforward_layernorm(x))
        return nn.add(x, self.post_feedforward_layernorm(transformed))


class Gemma3(Llama):
    layer_class = Gemma3Layer

    def embed(self, tokens: Tensor) -> Tensor:
        return super().embed(tokens) * math.sqrt(self.config.hidden)
