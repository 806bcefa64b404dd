"""The layers that decoders are made of. Their attributes have the names of transformers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensel.frontend import nn
from tensel.frontend.nn import Tensor
from tensel.llm.config import Config
from tensel.relax import op
from tensel.relax.op.linalg.packed_linear import PackedLinear, PackedRows
from tensel.relax.op.nn.paged_attention import PagedAttention, StoreInPages
from tensel.relax.op.nn.rotary_embedding import RotaryEmbedding
from tensel.weights.pages import PAGE


class Batch(NamedTuple):
    """Where the tokens of one step are. `relax.op.nn.paged_attention` describes the first two."""

    places: Tensor
    page_table: Tensor
    # (tokens, rotations, 2, pairs): the cosines and sines of each kind of rotation.
    angles: Tensor


class Linear(nn.Module):
    """A matrix, or one for each expert. `export` gives it its packed weights, and any bias."""

    format: str
    weight: nn.Parameter
    bias: nn.Parameter | None = None

    def __init__(self, inputs: int, outputs: int, experts: int = 0) -> None:
        self.inputs, self.outputs, self.experts = inputs, outputs, experts

    def forward(self, x: Tensor, experts: Tensor | None = None) -> Tensor:
        return project(x, [self], experts)

    def rows(self, indices: Tensor) -> Tensor:
        """The matrix as a table of embeddings."""
        rows: Tensor = nn.relax_op(PackedRows(self.format, self.outputs).call, self.weight, indices)
        return rows


def project(x: Tensor, linears: Sequence[Linear], experts: Tensor | None = None) -> Tensor:
    """The results of several layers side by side. `experts` has one for each row of `x`."""
    operator = PackedLinear(tuple(x.format for x in linears), tuple(x.outputs for x in linears))
    weights = tuple(each.weight for each in linears)
    y: Tensor = nn.relax_op(operator.call, x, weights, *([] if experts is None else [experts]))
    if all(each.bias is None for each in linears):
        return y
    biases = [nn.zeros([each.outputs]) if each.bias is None else each.bias for each in linears]
    return y + nn.concat(biases, 0)


def part(x: Tensor, axis: int, start: int, count: int) -> Tensor:
    sliced: Tensor = nn.relax_op(op.strided_slice, x, [axis], [start], [start + count])
    return sliced


class RMSNorm(nn.Module):
    def __init__(self, size: int, config: Config) -> None:
        self.weight = nn.Parameter([size], "float32")
        self.epsilon = config.norm_epsilon

    def factors(self) -> Tensor:
        return self.weight

    def forward(self, x: Tensor) -> Tensor:
        return nn.rms_norm(x, self.factors(), -1, self.epsilon)


class Attention(nn.Module):
    """Grouped-query attention with rotary embedding, over the layer's key-value cache."""

    def __init__(self, config: Config, layer: int) -> None:
        self.config, self.window = config, config.windows[layer]
        self.rotation = config.rotation_of_layer[layer]
        queries = config.heads * config.head_features
        self.add_projections(queries, config.key_value_heads * config.head_features)
        self.o_proj = Linear(queries, config.hidden)
        page = config.key_value_heads, 2, config.head_features * PAGE
        # Each layer counts its own pages, since they grow one after another.
        self.cache = nn.Parameter([f"pages{layer}", *page], "float32")

    def add_projections(self, queries: int, keys: int) -> None:
        self.q_proj = Linear(self.config.hidden, queries)
        self.k_proj = Linear(self.config.hidden, keys)
        self.v_proj = Linear(self.config.hidden, keys)

    def projected(self, x: Tensor) -> Tensor:
        """The queries, keys and values side by side."""
        return project(x, [self.q_proj, self.k_proj, self.v_proj])

    def normalized(self, heads: Tensor) -> Tensor:
        """Takes and gives the heads of queries and of keys, before their rotation."""
        return heads

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        config, tokens = self.config, x.shape[0]
        turning, still = config.heads + config.key_value_heads, config.key_value_heads
        heads = self.projected(x).reshape(tokens, turning + still, 1, config.head_features)
        rotated = self._rotated(self.normalized(part(heads, 1, 0, turning)), batch.angles)
        heads = nn.squeeze(nn.concat([rotated, part(heads, 1, turning, still)], 1), 2)
        operands = heads, batch.places, batch.page_table
        cache = nn.relax_op(StoreInPages().call, *operands, self.cache)
        attend = PagedAttention(config.attention_scale, self.window).call
        mixed = nn.relax_op(attend, *operands, cache)
        return self.o_proj.forward(mixed.reshape(tokens, self.o_proj.inputs))

    def _rotated(self, heads: Tensor, angles: Tensor) -> Tensor:
        """No reshape lies between the slices and the rotation, so that all fuse into one kernel."""
        tokens, rotations, _, pairs = angles.shape
        angles = angles.reshape(tokens, 2 * rotations, pairs)
        cos, sin = (part(angles, 1, 2 * self.rotation + index, 1) for index in range(2))
        rotated: Tensor = nn.relax_op(RotaryEmbedding(interleaved=False).call, heads, cos, sin)
        return rotated


class GatedMLP(nn.Module):
    """`down(activation(gate(x)) * up(x))`. With `experts`, each row of `x` chooses its matrices."""

    def __init__(self, config: Config, width: int, experts: int = 0) -> None:
        self.activation = config.activation
        self.add_projections(config.hidden, width, experts)
        self.down_proj = Linear(width, config.hidden, experts)

    def add_projections(self, hidden: int, width: int, experts: int) -> None:
        self.gate_proj = Linear(hidden, width, experts)
        self.up_proj = Linear(hidden, width, experts)

    def projected(self, x: Tensor, experts: Tensor | None) -> Tensor:
        """The gates and the values side by side."""
        return project(x, [self.gate_proj, self.up_proj], experts)

    def forward(self, x: Tensor, experts: Tensor | None = None) -> Tensor:
        both, width = self.projected(x, experts), self.down_proj.inputs
        gate, up = part(both, 1, 0, width), part(both, 1, width, width)
        gate = nn.silu(gate) if self.activation == "silu" else nn.gelu(gate, "tanh")
        return self.down_proj.forward(gate * up, experts)
