"""Reads a GGUF file as the checkpoint of transformers that llama.cpp's converter made it from."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from tensel.error import ModelError, UnsupportedError
from tensel.llm.checkpoint import Checkpoint, StoredTensor
from tensel.llm.settings import Settings
from tensel.llm.sources.configuration import configure, decoder_settings
from tensel.llm.sources.experts import stack_experts
from tensel.llm.sources.gguf_header import read_header, split_paths
from tensel.llm.sources.stored_tensors import deinterleave

# Mistral and Mixtral are "llama" too.
_ARCHITECTURES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "gemma3": "gemma3_text",
    "phi3": "phi3",
}

_MODULES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYER_MODULES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_gate_up_exps": "mlp.experts.gate_up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
}
_OWN_LAYER_MODULES = {
    "phi3": {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"},
    "gemma3": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
}


def read_gguf(path: Path) -> Checkpoint:
    metadata, stored = _read_parts(path)
    architecture = metadata["general.architecture"]
    settings = _settings(metadata, stored)
    checkpoint = configure(decoder_settings(settings))
    config = checkpoint.config
    layer_modules = {**_LAYER_MODULES, **_OWN_LAYER_MODULES.get(architecture, {})}
    tensors = {}
    for name, tensor in stored.items():
        if architecture == "llama" and re.search(r"\.attn_[qk]\.", name):
            # llama.cpp rotates neighbouring features for this architecture, and reorders to suit.
            if tensor.shape[0] % config.head_features or len(tensor.shape) > 2:
                raise ModelError(f"{path}: {name}, of shape {tensor.shape}, is not whole heads")
            tensor = deinterleave(tensor, config.head_features)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            tensor = _less_one(_float32(tensor, name, path))
        tensors[_transformers_name(name, layer_modules)] = tensor
    if config.experts:
        stack_experts(tensors, config.experts, path)
    return checkpoint._replace(tensors=tensors)


def _read_parts(path: Path) -> tuple[Settings, dict[str, StoredTensor]]:
    first, *others = split_paths(path)
    header = read_header(first)
    metadata = header.metadata
    architecture = metadata.text("general.architecture")
    if architecture not in _ARCHITECTURES:
        raise UnsupportedError(
            f"{path}: the architecture {architecture!r} is not supported; "
            f"these are: {', '.join(_ARCHITECTURES)}"
        )
    # A file that was merged from parts has a count of 0.
    parts = metadata.size("split.count", 1, least=0) or 1
    if parts != 1 + len(others):
        raise ModelError(
            f"{path}: the model has {parts} parts, so their names must end as in "
            f"-00001-of-{parts:05}.gguf"
        )
    tensors = header.tensors()
    for other in others:
        tensors.update(read_header(other).tensors())
    return metadata, tensors


def _transformers_name(name: str, layer_modules: dict[str, str]) -> str:
    """A name that is not known stays as it is, and the model refuses it."""
    module, _, parameter = name.rpartition(".")
    in_layer = re.fullmatch(r"blk\.(\d+)\.(\w+)", module)
    if in_layer and in_layer[2] in layer_modules:
        return f"model.layers.{in_layer[1]}.{layer_modules[in_layer[2]]}.{parameter}"
    return f"{_MODULES[module]}.{parameter}" if module in _MODULES else name


def _float32(tensor: StoredTensor, name: str, path: Path) -> StoredTensor:
    if tensor.format != "float32":
        raise ModelError(f"{path}: the tensor {name} must be float32, not {tensor.format}")
    return tensor


def _less_one(tensor: StoredTensor) -> StoredTensor:
    """Gemma's norms multiply by `1 + weight`, and GGUF stores that sum."""
    return tensor._replace(
        read=lambda first, end: (tensor.read(first, end).view(np.float32) - 1).view(np.uint8)
    )


def _settings(metadata: Settings, tensors: dict[str, StoredTensor]) -> Settings:
    """What config.json would say. Takes the tensors that scale rotations out of `tensors`."""
    path, architecture = metadata.origin, metadata["general.architecture"]
    prefix = f"{architecture}."
    own = Settings(
        {key.removeprefix(prefix): metadata[key] for key in metadata if key.startswith(prefix)},
        path,
    )
    hidden, heads = own.size("embedding_length"), own.size("attention.head_count")
    layers, head = own.size("block_count"), own.size("attention.key_length", hidden // heads)
    for key, only in {
        "attention.value_length": head,
        "attention.causal": True,
        "attention.max_alibi_bias": 0,
        "attention.clamp_kqv": 0,
        "attn_logit_softcapping": 0,
        "rope.scaling.yarn_log_multiplier": 0,
        "rope.scaling.yarn_ext_factor": 1,
    }.items():
        if own.get(key, only) != only:
            raise UnsupportedError(f"{path}: {prefix}{key} = {own[key]!r} is not supported")
    if "token_embd.weight" not in tensors:
        raise ModelError(f"{path} lacks the tensor token_embd.weight")
    settings = {
        "model_type": _ARCHITECTURES[architecture],
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "hidden_size": hidden,
        "intermediate_size": own.get("feed_forward_length"),
        "moe_intermediate_size": own.get("expert_feed_forward_length"),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": own.size("attention.head_count_kv", heads),
        "head_dim": head,
        "max_position_embeddings": own.size("context_length"),
        "rms_norm_eps": own.number("attention.layer_norm_rms_epsilon"),
        "rope_theta": own.number("rope.freq_base", 1e4),
        "rope_scaling": _rope_scaling(own, tensors),
        "partial_rotary_factor": own.size("rope.dimension_count", head) / head,
        "original_max_position_embeddings": own.get("rope.scaling.original_context_length"),
        "sliding_window": own.get("attention.sliding_window"),
    }
    if own.get("expert_count") or architecture == "qwen3moe":
        settings["num_experts"] = own.size("expert_count")
        settings["num_experts_per_tok"] = own.size("expert_used_count")
        settings["norm_topk_prob"] = True
        if architecture == "llama":
            settings["model_type"] = "mixtral"
    if architecture == "gemma3":
        # GGUF does not store the scale of attention. That of Gemma 3 27B, the one model with 62
        # layers, follows from the hidden size; llama.cpp tells it apart in the same way.
        settings["query_pre_attn_scalar"] = hidden // heads if layers == 62 else head
        settings["rope_local_base_freq"] = own.number("rope.freq_base_swa", 1e4)
        settings["final_logit_softcapping"] = own.get("final_logit_softcapping")
        pattern = own.get("attention.sliding_window_pattern", 6)
        if isinstance(pattern, list):
            kinds = ["sliding_attention" if slides else "full_attention" for slides in pattern]
            settings["layer_types"] = kinds
        else:
            settings["sliding_window_pattern"] = pattern if settings["sliding_window"] else 1
    return Settings(settings, path)


def _rope_scaling(own: Settings, tensors: dict[str, StoredTensor]) -> dict[str, Any]:
    factors = {
        key: _float32(tensors.pop(name), name, own.origin).read(0, 1).view(np.float32)[0].tolist()
        for key, name in {
            "frequency_divisors": "rope_freqs.weight",
            "short_factor": "rope_factors_short.weight",
            "long_factor": "rope_factors_long.weight",
        }.items()
        if name in tensors
    }
    amplitude = own.number("rope.scaling.attn_factor", 1)
    if "short_factor" in factors or "long_factor" in factors:
        return {"rope_type": "longrope", "attention_factor": amplitude, **factors}
    kind = own.text("rope.scaling.type", "linear")
    factor = own.get("rope.scaling.factor") or own.get("rope.scale_linear") or 1
    if kind == "yarn" and not factors:
        # As in llama.cpp, yarn_attn_factor is not read: the converter stores under that one name
        # both a factor that replaces the usual one and a factor that multiplies it.
        sharpening = 0.1 * math.log(max(own.number("rope.scaling.factor", 1), 1)) + 1
        return {
            "rope_type": kind,
            "factor": factor,
            "attention_factor": sharpening * amplitude,
            "beta_fast": own.get("rope.scaling.yarn_beta_fast"),
            "beta_slow": own.get("rope.scaling.yarn_beta_slow"),
        }
    if kind not in ("none", "linear") or amplitude != 1:
        raise UnsupportedError(
            f"{own.origin}: the rotary scaling {kind!r}, with an attn_factor of {amplitude:g} and "
            f"{len(factors)} tensors of factors, is not supported"
        )
    return {"rope_type": "linear", "factor": factor if kind == "linear" else 1, **factors}
