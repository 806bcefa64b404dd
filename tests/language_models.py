"""Tiny seeded language models, saved by transformers or as llama.cpp's converter would."""

import copy
import math

import gguf
import numpy as np
import torch
import transformers

WINDOW = 12
SIZES = {
    "vocab_size": 101,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5e5, **parameters}}


def longrope(pairs, **parameters):
    short, long = np.linspace(1, 2, pairs).tolist(), np.linspace(1.5, 40, pairs).tolist()
    scaling = rope("longrope", short_factor=short, long_factor=long, **parameters)
    return {**scaling, "original_max_position_embeddings": 24}


GEMMA = {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 2e5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 3e3},
    },
}
ORIGINAL = {"original_max_position_embeddings": 1024}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)
ROUTING = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

# For each name, a `model_type` and what it sets. GGUF can express all of these.
CONVERTIBLE = {
    "llama": ("llama", {}),
    "llama-tied-biases": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "head_dim": 32},
    ),
    "llama-linear": ("llama", rope("linear", factor=4.0)),
    "llama-llama3": ("llama", LLAMA3),
    "llama-yarn": ("llama", rope("yarn", factor=4.0, **ORIGINAL)),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma3": ("gemma3_text", GEMMA),
    "gemma3-capped": ("gemma3_text", {**GEMMA, "final_logit_softcapping": 3.0}),
    "phi3": ("phi3", {"sliding_window": WINDOW}),
    "phi3-longrope": ("phi3", longrope(6, partial_rotary_factor=0.75)),
    "qwen3_moe": ("qwen3_moe", {**ROUTING, "norm_topk_prob": True}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
}
MODELS = {
    **CONVERTIBLE,
    "llama-dynamic": ("llama", {**rope("dynamic", factor=128.0), "max_position_embeddings": 24}),
    "llama-gelu": ("llama", {"hidden_act": "gelu_pytorch_tanh"}),
    "llama-odd-sizes": ("llama", {"hidden_size": 60, "intermediate_size": 77, "head_dim": 10}),
    "mistral": ("mistral", {"sliding_window": WINDOW, "num_key_value_heads": 1}),
    "qwen2-sliding": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    ),
    "gemma3-scaled": ("gemma3_text", {**GEMMA, "query_pre_attn_scalar": 20}),
    "qwen3_moe-unnormalized": ("qwen3_moe", {**ROUTING, "num_experts_per_tok": 3}),
}


def seeded(model):
    """Gives norms and biases values that matter, and layers outputs of about unit size."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            spread = 0.2 if parameter.ndim == 1 else parameter.shape[-1] ** -0.5
            is_scale = name.endswith("norm.weight") and "gemma" not in model.config.model_type
            parameter.normal_(float(is_scale), spread, generator=generator)
    return model.eval()


def tiny_model(name, **changes):
    """The transformers model that `MODELS` names."""
    model_type, settings = MODELS[name]
    settings = copy.deepcopy({**SIZES, **settings, **changes})
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return seeded(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32))


def save_folder(model, folder, **options):
    model.save_pretrained(folder, **options)
    return folder


def save_gguf(model, path, format="F32", metadata=None, **options):
    """Writes matrices in `format`, and no vocabulary. `metadata` adds or replaces values."""
    config = model.config
    architecture = {
        "mistral": "llama",
        "mixtral": "llama",
        "qwen3_moe": "qwen3moe",
        "gemma3_text": "gemma3",
    }.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_tokenizer_model("none")
    _add_sizes(writer, model)
    _add_rotation(writer, model)
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    for name, array in stacked_weights(model).items():
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            head = _head_features(model)
            order = np.arange(len(array)).reshape(-1, 2, head // 2).transpose(0, 2, 1)
            array = array[order.ravel()]
        if architecture == "gemma3" and name.endswith("norm.weight"):
            array = array + 1
        is_plain = array.ndim == 1 or name.endswith("mlp.gate.weight")
        kind = gguf.GGMLQuantizationType["F32" if is_plain else format]
        stored_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(stored_name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def stacked_weights(model):
    """The model's weights in float32, with the names and shapes that a `Checkpoint` has."""
    weights = {}
    for name, parameter in model.named_parameters():
        array = parameter.detach().float().numpy()
        if name.endswith("experts.gate_up_proj"):
            for projection, half in zip(("gate", "up"), np.split(array, 2, 1), strict=True):
                weights[name.replace("gate_up", projection) + ".weight"] = half.copy()
        else:
            weights[name + ".weight" * name.endswith("_proj")] = array
    return weights


def _head_features(model):
    return model.model.layers[0].self_attn.head_dim


def _add_sizes(writer, model):
    config = model.config
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_features(model))
    writer.add_value_length(_head_features(model))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if config.model_type in ("phi3", "gemma3_text"):
        writer.add_sliding_window(config.sliding_window or 0)
    if config.model_type == "gemma3_text":
        writer.add_sliding_window_pattern(["sliding" in kind for kind in config.layer_types])
        if config.final_logit_softcapping:
            writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if config.model_type in ("mixtral", "qwen3_moe"):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    if config.model_type == "qwen3_moe":
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def _add_rotation(writer, model):
    config, parameters = model.config, model.config.rope_parameters
    if config.model_type == "gemma3_text":
        writer.add_rope_freq_base_swa(parameters["sliding_attention"]["rope_theta"])
        parameters = parameters["full_attention"]
    kind, base = parameters["rope_type"], parameters["rope_theta"]
    rotated = int(_head_features(model) * parameters.get("partial_rotary_factor", 1))
    writer.add_rope_freq_base(base)
    writer.add_rope_dimension_count(rotated)
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(parameters["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(parameters["original_max_position_embeddings"])
    if kind == "llama3":
        unscaled = base ** -(np.arange(0, rotated, 2) / rotated)
        divisors = unscaled / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
    if kind == "longrope":
        original = parameters["original_max_position_embeddings"]
        growth = math.log(config.max_position_embeddings / original) / math.log(original)
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + growth))
        for length in "long", "short":
            factors = np.array(parameters[f"{length}_factor"], np.float32)
            writer.add_tensor(f"rope_factors_{length}.weight", factors)
