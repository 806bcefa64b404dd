"""The sizes and options of a decoder, whichever kind of file they were read from."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """All that compiled code depends on, besides the formats and shapes of the weights."""

    # The key of `architectures.ARCHITECTURES`, which is the `model_type` of transformers.
    architecture: str
    vocabulary: int
    layers: int
    hidden: int
    # The width of the feed-forward network, or of each expert.
    intermediate: int
    heads: int
    key_value_heads: int
    head_features: int
    # The pairs of each head's features that are rotated. Pair `p` is features `p` and `p + pairs`.
    rotary_pairs: int
    norm_epsilon: float
    # What the products of queries and keys are multiplied by.
    attention_scale: float
    # For each layer: how many positions a query sees, its own included, or 0 for all.
    windows: tuple[int, ...]
    # For each layer: which of the checkpoint's `rotations` it uses.
    rotation_of_layer: tuple[int, ...]
    # "silu" or "gelu_tanh".
    activation: str = "silu"
    experts: int = 0
    experts_per_token: int = 0
    # Whether the weights of a token's chosen experts are scaled to add up to 1.
    normalizes_routing: bool = True
    # If not 0, the logits are `cap * tanh(logits / cap)`.
    logit_cap: float = 0.0
