"""How a model's weights and cache lie in memory. With its `Config`, that decides its code."""

from __future__ import annotations

from typing import NamedTuple

from tensel.error import ArgumentError
from tensel.llm.checkpoint import Checkpoint, StoredTensor
from tensel.target import Target
from tensel.weights.formats import FORMATS
from tensel.weights.panels import panel_width

# The formats of each precision: for most matrices, and for the embeddings and the head.
_PRECISIONS = {"int8": ("Q8_0", "Q8_0"), "int4": ("Q4_0", "Q8_0")}
_OUTER_MATRICES = "model.embed_tokens.weight", "lm_head.weight"
# A router is small, and an error in it changes which experts run.
_ROUTER = ".mlp.gate.weight"


class Layout(NamedTuple):
    # For each tensor: its format in memory, and its shape before packing. A vector is in float32.
    tensors: dict[str, tuple[str, tuple[int, ...]]]
    panel_width: int
    cache_dtype: str


def layout_of(checkpoint: Checkpoint, target: Target, precision: str | None) -> Layout:
    if precision not in (None, *_PRECISIONS):
        raise ArgumentError(f'precision must be None, "int8" or "int4", not {precision!r}')

    def format_of(name: str, tensor: StoredTensor) -> str:
        if len(tensor.shape) < 2:
            return "float32"
        if precision is None or FORMATS[tensor.format].codes or name.endswith(_ROUTER):
            return tensor.format
        chosen = _PRECISIONS[precision][name in _OUTER_MATRICES]
        return tensor.format if tensor.shape[-1] % FORMATS[chosen].size else chosen

    tensors = {name: (format_of(name, x), tuple(x.shape)) for name, x in checkpoint.tensors.items()}
    # Rounding the cache to 16 bits loses far less than quantised weights already have.
    is_quantized = any(FORMATS[format].codes for format, _ in tensors.values())
    return Layout(tensors, panel_width(target), "float16" if is_quantized else "float32")
