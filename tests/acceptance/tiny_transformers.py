"""Architectures of `transformers` in tiny configurations, with seeded weights and inputs."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers

VOCABULARY = 50
# The settings that would make two runs in training mode differ.
RANDOM = re.compile("dropout|pdrop|drop_path|layerdrop|jitter|mask_time_prob")


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return {"input_ids": torch.randint(3, VOCABULARY, (batch, length)), "attention_mask": mask}


def decoder_text(batch, length):
    return {"decoder_input_ids": torch.randint(3, VOCABULARY, (batch, length - 2))}


def two_texts(batch, length):
    return text(batch, length) | decoder_text(batch, length)


def images(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def captioned_images(batch, length):
    return text(batch, length) | images(batch, length)


def waves(batch, length):
    return {"input_values": torch.randn(batch, 20 * length)}


def spectrograms(batch, length):
    return {"input_features": torch.randn(batch, 8, 24)} | decoder_text(batch, length)


class Architecture(NamedTuple):
    """`model` names a class, and `inputs` takes a batch size and a length."""

    model: str
    inputs: Callable
    settings: dict
    # False if the model's code fixes the length, as a Python loop over the tokens does.
    any_length: bool = True

    def build(self):
        torch.manual_seed(0)
        kind = getattr(transformers, self.model)
        config = kind.config_class(**self.settings)
        for each in config, *(getattr(config, name, None) for name in config.sub_configs):
            for name, value in vars(each).items() if each is not None else ():
                if RANDOM.search(name) and isinstance(value, float):
                    setattr(each, name, 0.0)
        config.use_cache = False
        model = kind(config)
        with torch.no_grad():  # Many weights start at 0 or 1, which would hide faults.
            for each in model.parameters():
                each += 0.1 * torch.randn_like(each)
        return model


LAYER = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ENCODER = LAYER | TOKENS
DECODER = ENCODER | {"num_key_value_heads": 1, "head_dim": 8}
EXPERTS = DECODER | {"num_experts_per_tok": 2}
STATE_SPACE = TOKENS | {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4}
BOTH_STACKS = {"d_model": 16} | {
    f"{stack}_{name}": value
    for stack in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}
PATCHES = LAYER | {"image_size": 32, "patch_size": 8}
WAVES = ENCODER | {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (6, 3)}
WAVES |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
BACKBONE = RESNET | {"model_type": "resnet", "hidden_sizes": [8], "depths": [1]}
DETECTOR = BOTH_STACKS | {"backbone_config": BACKBONE, "num_queries": 5, "num_labels": 3}

# fmt: off
ARCHITECTURES = {
    # Decoders
    "llama": Architecture("LlamaForCausalLM", text, DECODER),
    "gpt2": Architecture("GPT2LMHeadModel", text, ENCODER),
    "gemma2": Architecture("Gemma2ForCausalLM", text, DECODER | {"sliding_window": 4}),
    "gpt_neox": Architecture("GPTNeoXForCausalLM", text, ENCODER),
    "bloom": Architecture("BloomForCausalLM", text, ENCODER),
    "opt": Architecture("OPTForCausalLM", text, ENCODER | {
        "ffn_dim": 24, "word_embed_proj_dim": 8}),
    # Encoders
    "bert": Architecture("BertForMaskedLM", text, ENCODER),
    "roberta": Architecture("RobertaForSequenceClassification", text, ENCODER),
    "deberta_v2": Architecture("DebertaV2Model", text, ENCODER | {
        "relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}),
    "modernbert": Architecture("ModernBertModel", text, ENCODER | {
        "num_hidden_layers": 2, "local_attention": 4, "cls_token_id": 1, "sep_token_id": 2}),
    # Encoder-decoders
    "t5": Architecture("T5ForConditionalGeneration", two_texts, TOKENS | {
        "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}),
    "bart": Architecture("BartForConditionalGeneration", two_texts, TOKENS | BOTH_STACKS),
    # Mixtures of experts
    "mixtral": Architecture("MixtralForCausalLM", text, EXPERTS | {"num_local_experts": 4}),
    "qwen2_moe": Architecture("Qwen2MoeForCausalLM", text, EXPERTS | {
        "num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}),
    "gpt_oss": Architecture("GptOssForCausalLM", text, EXPERTS | {
        "num_local_experts": 4, "sliding_window": 4}),
    "deepseek_v3": Architecture("DeepseekV3ForCausalLM", text, ENCODER | {
        "num_key_value_heads": 2, "first_k_dense_replace": 0, "n_routed_experts": 8, "n_group": 2,
        "topk_group": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "q_lora_rank": 8,
        "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8}),
    # State-space models
    "mamba": Architecture("MambaForCausalLM", text, STATE_SPACE, any_length=False),
    "mamba2": Architecture("Mamba2ForCausalLM", text, STATE_SPACE | {
        "num_heads": 4, "head_dim": 8, "n_groups": 2, "chunk_size": 4}, any_length=False),
    "jamba": Architecture("JambaForCausalLM", text, EXPERTS | {
        "num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4,
        "mamba_d_state": 4}, any_length=False),
    # Speech
    "whisper": Architecture("WhisperForConditionalGeneration", spectrograms, BOTH_STACKS | {
        **TOKENS, "num_mel_bins": 8, "max_source_positions": 12, "decoder_start_token_id": 1}),
    "wav2vec2": Architecture("Wav2Vec2ForCTC", waves, WAVES),
    # Vision
    "vit": Architecture("ViTForImageClassification", images, PATCHES),
    "swin": Architecture("SwinForImageClassification", images, {
        "image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4}),
    "convnext": Architecture("ConvNextForImageClassification", images, {
        "num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "resnet": Architecture("ResNetForImageClassification", images, RESNET),
    "segformer": Architecture("SegformerForSemanticSegmentation", images, {
        "num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16],
        "patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2],
        "mlp_ratios": [2, 2], "decoder_hidden_size": 8}),
    "clip": Architecture("CLIPModel", captioned_images, {
        "text_config": ENCODER, "vision_config": PATCHES, "projection_dim": 8}),
    # Detection
    "yolos": Architecture("YolosForObjectDetection", images, PATCHES | {
        "image_size": [48, 40], "num_detection_tokens": 5}),
    "detr": Architecture("DetrForObjectDetection", images, DETECTOR),
    "deformable_detr": Architecture("DeformableDetrModel", images, DETECTOR | {
        "num_feature_levels": 1, "d_model": 32}),
}
# fmt: on
