"""Llama, which is Mistral and Qwen2 too, and from which the other architectures derive."""

from __future__ import annotations

from tensel.frontend import nn
from tensel.frontend.nn import Tensor
from tensel.llm.config import Config
from tensel.llm.layers import Attention, Batch, GatedMLP, Linear, RMSNorm
from tensel.relax import op


class Layer(nn.Module):
    # Equal layers are then compiled once.
    define_subroutine = True

    attention_class: type[Attention] = Attention
    norm_class: type[RMSNorm] = RMSNorm

    def __init__(self, config: Config, index: int) -> None:
        self.input_layernorm = self.norm_class(config.hidden, config)
        self.self_attn = self.attention_class(config, index)
        self.post_attention_layernorm = self.norm_class(config.hidden, config)
        self.mlp = self.feed_forward(config, index)

    def feed_forward(self, config: Config, index: int) -> nn.Module:
        return GatedMLP(config, config.intermediate)

    def forward(self, x: Tensor, *batch: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), Batch(*batch))
        return nn.add(x, self.mlp(self.post_attention_layernorm(x)))


class Stack(nn.Module):
    def __init__(self, config: Config, layer_class: type[Layer]) -> None:
        self.embed_tokens = Linear(config.hidden, config.vocabulary)
        self.layers = nn.ModuleList([layer_class(config, i) for i in range(config.layers)])
        self.norm = layer_class.norm_class(config.hidden, config)


class Llama(nn.Module):
    layer_class: type[Layer] = Layer

    def __init__(self, config: Config, has_own_head: bool) -> None:
        self.config, self.model = config, Stack(config, self.layer_class)
        self.lm_head = Linear(config.hidden, config.vocabulary) if has_own_head else None

    def embed(self, tokens: Tensor) -> Tensor:
        return self.model.embed_tokens.rows(tokens)

    def main(
        self, tokens: Tensor, wanted: Tensor, places: Tensor, page_table: Tensor, angles: Tensor
    ) -> Tensor:
        """Adds tokens to the caches. Gives the logits of those whose indices are in `wanted`."""
        x = self.embed(tokens)
        for layer in self.model.layers:
            x = layer(x, places, page_table, angles)
        x = self.model.norm(nn.relax_op(op.take, x, wanted, 0, mode="clip"))
        logits: Tensor = (self.lm_head or self.model.embed_tokens)(x)
        cap = self.config.logit_cap
        return nn.tanh(logits / cap) * cap if cap else logits
