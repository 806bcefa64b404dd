"""Makes a `Config` and rotations from the settings of transformers, in old and new spellings."""

from __future__ import annotations

from typing import Any

from tensel.error import ModelError, UnsupportedError
from tensel.llm.checkpoint import Checkpoint
from tensel.llm.config import Config
from tensel.llm.rotary import make_rotation
from tensel.llm.settings import Settings

_LLAMA = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
}
_MISTRAL = {
    **_LLAMA,
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}
_QWEN = {
    **_LLAMA,
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}

# What transformers takes for the settings that config.json leaves out, for each `model_type`.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": {**_MISTRAL, "sliding_window": 4096},
    "mixtral": {
        **_MISTRAL,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "num_experts": 8,
        "num_experts_per_tok": 2,
    },
    "qwen2": _QWEN,
    "qwen3": {**_QWEN, "head_dim": 128},
    "qwen3_moe": {
        **_QWEN,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    },
    "gemma3_text": {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": True,
    },
    "phi3": {
        **_LLAMA,
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
}

_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
}

# Each of these changes a model's results, if it is set, in a way that is not implemented.
_REFUSED = (
    "quantization_config",
    "attn_logit_softcapping",
    "use_bidirectional_attention",
    "mlp_only_layers",
    "dual_chunk_attention_config",
    "per_layer_config",
)
_FULL, _SLIDING = "full_attention", "sliding_attention"
# Far more than any model has, so that a damaged count is refused before it fills memory.
_MOST_LAYERS = 4096


def decoder_settings(settings: Settings) -> Settings:
    """The settings of a model's text decoder, with defaults. Refuses what is not supported."""
    origin, architecture = settings.origin, settings.text("model_type")
    if architecture == "gemma3":
        outer = {
            key: settings[key] for key in (*_REFUSED, "tie_word_embeddings") if key in settings
        }
        inner = {"model_type": "gemma3_text", **settings.section("text_config"), **outer}
        settings = Settings(inner, origin)
        architecture = settings.text("model_type")
    if architecture not in _DEFAULTS:
        raise UnsupportedError(
            f"{origin}: the architecture {architecture!r} is not supported; "
            f"these are: {', '.join(_DEFAULTS)}"
        )
    for key in _REFUSED:
        if settings.get(key):
            raise UnsupportedError(f"{origin}: models with {key} are not supported")
    for key, only in ("decoder_sparse_step", 1), ("is_causal", True):
        if settings.get(key) not in (None, only):
            raise UnsupportedError(f"{origin}: {key} = {settings[key]!r} is not supported")
    return Settings({**_DEFAULTS[architecture], **settings}, origin)


def configure(settings: Settings) -> Checkpoint:
    """The checkpoint, as yet without tensors, of the decoder that `decoder_settings` gave."""
    origin, architecture = settings.origin, settings["model_type"]
    is_gemma = architecture == "gemma3_text"
    hidden, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    key_value_heads = settings.size("num_key_value_heads", heads)
    if heads % key_value_heads:
        raise ModelError(
            f"{origin}: {heads} heads cannot share {key_value_heads} heads of keys and values"
        )
    if settings.get("head_dim") is None and hidden % heads:
        raise ModelError(f"{origin}: {hidden} features do not divide among {heads} heads")
    head_features = settings.size("head_dim", hidden // heads)
    sliding = _sliding_layers(settings)

    # Gemma's sliding layers have a rotation of their own.
    parameters = [_rope_parameters(settings, kind) for kind in (_FULL, _SLIDING)[: 1 + is_gemma]]
    pairs = min(_rotary_pairs(each, architecture, head_features) for each in parameters)
    stated_context = settings.size("max_position_embeddings")
    rotations, contexts, short_contexts = zip(
        *(make_rotation(each, pairs, stated_context) for each in parameters), strict=True
    )
    width_key = "moe_intermediate_size" if architecture == "qwen3_moe" else "intermediate_size"
    has_cap = is_gemma and settings.get("final_logit_softcapping")
    config = Config(
        architecture=architecture,
        vocabulary=settings.size("vocab_size"),
        layers=len(sliding),
        hidden=hidden,
        intermediate=settings.size(width_key),
        heads=heads,
        key_value_heads=key_value_heads,
        head_features=head_features,
        rotary_pairs=pairs,
        norm_epsilon=settings.number("rms_norm_eps"),
        attention_scale=(settings.number("query_pre_attn_scalar") if is_gemma else head_features)
        ** -0.5,
        windows=tuple(settings.size("sliding_window") if slides else 0 for slides in sliding),
        rotation_of_layer=tuple(int(slides and is_gemma) for slides in sliding),
        activation=_activation(settings, is_gemma),
        logit_cap=settings.number("final_logit_softcapping") if has_cap else 0.0,
        **_routing(settings),
    )
    return Checkpoint(config, max(contexts), {}, rotations, max(short_contexts))


def _activation(settings: Settings, is_gemma: bool) -> str:
    if is_gemma:
        name = settings.text("hidden_activation", "gelu_pytorch_tanh")
    else:
        name = settings.text("hidden_act", "silu")
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"{settings.origin}: the activation {name!r} is not supported")
    return _ACTIVATIONS[name]


def _routing(settings: Settings) -> dict[str, Any]:
    architecture = settings["model_type"]
    if "num_experts" not in _DEFAULTS[architecture]:
        return {}
    experts = settings.size(
        "num_local_experts" if "num_local_experts" in settings else "num_experts"
    )
    chosen = settings.size("num_experts_per_tok")
    if chosen > experts:
        raise ModelError(f"{settings.origin}: a token cannot choose {chosen} of {experts} experts")
    return {
        "experts": experts,
        "experts_per_token": chosen,
        "normalizes_routing": architecture == "mixtral" or bool(settings.get("norm_topk_prob")),
    }


def _sliding_layers(settings: Settings) -> list[bool]:
    """For each layer, whether its attention has a sliding window."""
    architecture, layers = settings["model_type"], settings.size("num_hidden_layers")
    if layers > _MOST_LAYERS:
        raise settings.invalid("num_hidden_layers", f"at most {_MOST_LAYERS}")
    kinds = settings.get("layer_types")
    if kinds is not None and architecture in ("mistral", "qwen2", "qwen3", "gemma3_text"):
        if not isinstance(kinds, list) or len(kinds) != layers:
            raise settings.invalid("layer_types", f"a list of {layers} names")
        for kind in kinds:
            if kind not in (_FULL, _SLIDING):
                raise UnsupportedError(f"{settings.origin}: {kind!r} layers are not supported")
        return [kind == _SLIDING for kind in kinds]
    if architecture == "gemma3_text":
        period = settings.size("sliding_window_pattern")
        return [(layer + 1) % period != 0 for layer in range(layers)]
    slides = architecture != "llama" and bool(settings.get("sliding_window"))
    if architecture.startswith("qwen"):
        slides = slides and bool(settings.get("use_sliding_window"))
    first = settings.size("max_window_layers", least=0) if architecture in ("qwen2", "qwen3") else 0
    return [slides and layer >= first for layer in range(layers)]


def _rope_parameters(settings: Settings, kind: str) -> Settings:
    """The rotary parameters of one kind of layer, as transformers 5 spells them."""
    architecture = settings["model_type"]
    old, new = settings.section("rope_scaling"), settings.section("rope_parameters")
    base_key = "rope_local_base_freq" if kind == _SLIDING else "rope_theta"
    if architecture == "gemma3_text":
        stated = {**new.section(kind), **(old if kind == _FULL else {})}
    elif _FULL in new or _SLIDING in new:
        raise UnsupportedError(
            f"{settings.origin}: {architecture} with rope_parameters for each kind of layer "
            "is not supported"
        )
    else:
        stated = old or new
    defaults = {
        "rope_type": stated.get("type", "default"),
        "rope_theta": settings.get(base_key),
        "partial_rotary_factor": settings.get("partial_rotary_factor"),
    }
    parameters = Settings({**defaults, **stated}, settings.origin)
    if original := settings.get("original_max_position_embeddings"):
        parameters["original_max_position_embeddings"] = original
    # Early releases of Phi-3 had other names for it.
    if architecture == "phi3" and parameters["rope_type"] in ("su", "yarn"):
        parameters["rope_type"] = "longrope"
    return parameters


def _rotary_pairs(parameters: Settings, architecture: str, head_features: int) -> int:
    share = parameters.number("partial_rotary_factor", 1)
    if share != 1 and architecture != "phi3":
        raise UnsupportedError(
            f"{parameters.origin}: {architecture} with a partial_rotary_factor is not supported"
        )
    # The margin keeps a share that was computed as a count over the head's size from rounding down.
    rotated = int(head_features * share + 1e-9)
    if rotated % 2 or not 0 < rotated <= head_features:
        raise ModelError(
            f"{parameters.origin}: cannot rotate {rotated} of a head's {head_features} features "
            "in pairs"
        )
    return rotated // 2
