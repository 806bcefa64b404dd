"""Finding and reading folders of safetensors and GGUF files."""

import dataclasses
import json
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from language_models import (
    CONVERTIBLE,
    GEMMA,
    SIZES,
    WINDOW,
    save_folder,
    save_gguf,
    seeded,
    stacked_weights,
    tiny_model,
)

from tensel.error import ArgumentError, ModelError, TenselError, UnsupportedError
from tensel.llm.sources import locate, read_checkpoint, read_gguf_metadata

GGUF_TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


def values(tensor):
    """Reads in pieces that cut across heads and experts."""
    rows = int(np.prod(tensor.shape[:-1]))
    data = np.concatenate([tensor.read(at, min(at + 37, rows)) for at in range(0, rows, 37)])
    kind = gguf.GGMLQuantizationType[GGUF_TYPES.get(tensor.format, tensor.format)]
    return gguf.dequantize(data, kind).reshape(tensor.shape)


def assert_has_weights(checkpoint, model, tolerance=0):
    expected = stacked_weights(model)
    assert sorted(checkpoint.tensors) == sorted(expected)
    for name, tensor in checkpoint.tensors.items():
        np.testing.assert_allclose(values(tensor), expected[name], 0, tolerance, err_msg=name)


def assert_same_settings(one, other):
    # GGUF stores it in float32.
    assert one.config.norm_epsilon == pytest.approx(other.config.norm_epsilon)
    assert one.config == dataclasses.replace(other.config, norm_epsilon=one.config.norm_epsilon)
    assert one.context == other.context
    for length in 20, 50:
        arguments = np.arange(length), np.full(length, length)
        for ours, theirs in zip(one.rotations, other.rotations, strict=True):
            np.testing.assert_allclose(ours(*arguments), theirs(*arguments), atol=1e-5)


def edit_json(path, remove=(), **changes):
    settings = {**json.loads(path.read_text()), **changes}
    path.write_text(json.dumps({key: settings[key] for key in settings if key not in remove}))


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load(path.read_bytes())), path)


@pytest.fixture
def folder(tmp_path):
    return save_folder(tiny_model("llama"), tmp_path / "model")


@pytest.fixture
def file(tmp_path):
    return save_gguf(tiny_model("llama"), tmp_path / "model.gguf")


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_a_gguf_file_reads_as_the_folder_it_was_made_from(name, tmp_path):
    model = tiny_model(name)
    from_folder = read_checkpoint(save_folder(model, tmp_path))
    from_gguf = read_checkpoint(save_gguf(model, tmp_path / "model.gguf"))
    assert_has_weights(from_folder, model)
    # Gemma's norms are rounded when 1 is added to them.
    assert_has_weights(from_gguf, model, 6e-8 if "gemma" in name else 0)
    assert_same_settings(from_folder, from_gguf)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_shards_keep_their_type(dtype, tmp_path):
    model = tiny_model("qwen3_moe").to(getattr(torch, dtype))
    checkpoint = read_checkpoint(save_folder(model, tmp_path, max_shard_size="20KB"))
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert {tensor.format for tensor in checkpoint.tensors.values()} == {dtype}
    assert_has_weights(checkpoint, model)


@pytest.mark.parametrize("format", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
def test_quantized_rows_are_put_back_in_order(format, tmp_path):
    model, kind = tiny_model("llama"), gguf.GGMLQuantizationType[format]
    checkpoint = read_checkpoint(save_gguf(model, tmp_path / "model.gguf", format))
    name = "model.layers.1.self_attn.k_proj.weight"
    expected = gguf.dequantize(gguf.quantize(stacked_weights(model)[name], kind), kind)
    np.testing.assert_array_equal(values(checkpoint.tensors[name]), expected)


@pytest.mark.parametrize("name", ["qwen3_moe", "mixtral"])
def test_experts_may_be_stored_fused(name, tmp_path):
    model = tiny_model(name)
    save_folder(model, tmp_path, save_original_format=False)
    assert b"experts.gate_up_proj" in (tmp_path / "model.safetensors").read_bytes()
    assert_has_weights(read_checkpoint(tmp_path), model)


@pytest.mark.parametrize("original_names", [True, False])
def test_a_multimodal_gemma_gives_its_decoder(original_names, tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 16}
    config = transformers.Gemma3Config(
        text_config={**SIZES, **GEMMA}, vision_config={**vision, "num_attention_heads": 1}
    )
    whole, text = seeded(transformers.Gemma3ForConditionalGeneration(config)), tiny_model("gemma3")
    whole.model.language_model.load_state_dict(text.model.state_dict())
    checkpoint = read_checkpoint(save_folder(whole, tmp_path, save_original_format=original_names))
    assert_has_weights(checkpoint, text)
    assert_same_settings(checkpoint, read_checkpoint(save_folder(text, tmp_path / "text")))


def test_a_split_gguf_file_is_read_whole(tmp_path):
    model = tiny_model("llama")
    save_gguf(model, tmp_path / "model.gguf", split_max_tensors=8)
    first, second, _ = sorted(tmp_path.iterdir())
    assert_has_weights(read_checkpoint(second), model)
    assert read_gguf_metadata(second)["llama.block_count"] == 2
    second.unlink()
    with pytest.raises(ArgumentError, match=f"cannot read .*{second.name}"):
        read_checkpoint(first)
    with pytest.raises(ModelError, match="has 3 parts"):
        read_checkpoint(first.rename(tmp_path / "renamed.gguf"))


def test_gguf_metadata_is_plain_and_follows_the_file(tmp_path):
    for tokens in ["a", "", "▁é🙂"], ["other"]:
        stored = {"tokens": tokens, "nested": [[1, -2], [3]], "scores": [0.5], "flag": True}
        path = save_gguf(tiny_model("llama"), tmp_path / "model.gguf", metadata=stored)
        metadata = read_gguf_metadata(path)
        assert json.dumps({key: metadata[key] for key in stored}) == json.dumps(stored)


OLD_SPELLINGS = {
    "llama-linear": {"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 4.0}},
    "qwen2-sliding": {},
    "gemma3": {
        "rope_theta": 2e5,
        "rope_local_base_freq": 3e3,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window_pattern": 2,
    },
    "phi3-longrope": {
        "rope_theta": 5e5,
        "partial_rotary_factor": 0.75,
        "rope_scaling": {
            "type": "su",
            "short_factor": np.linspace(1, 2, 6).tolist(),
            "long_factor": np.linspace(1.5, 40, 6).tolist(),
        },
    },
}


@pytest.mark.parametrize("name", OLD_SPELLINGS)
def test_the_spellings_of_transformers_4_mean_the_same(name, tmp_path):
    new = read_checkpoint(save_folder(tiny_model(name), tmp_path))
    edit_json(tmp_path / "config.json", ["rope_parameters", "layer_types"], **OLD_SPELLINGS[name])
    assert_same_settings(read_checkpoint(tmp_path), new)


@pytest.mark.parametrize(
    "model_type",
    ["llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma3_text", "phi3"],
)
def test_what_is_left_out_has_the_default_of_transformers(model_type, folder):
    transformers.AutoConfig.for_model(model_type).save_pretrained(folder)
    stated = read_checkpoint(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert_same_settings(read_checkpoint(folder), stated)


def test_windows_and_rotations_follow_the_kinds_of_layers(tmp_path):
    config = read_checkpoint(save_folder(tiny_model("gemma3"), tmp_path)).config
    assert (config.windows, config.rotation_of_layer) == ((WINDOW, 0, WINDOW), (1, 0, 1))


def test_a_tied_output_matrix_is_dropped_only_if_it_is_a_copy(folder):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert "lm_head.weight" in read_checkpoint(folder).tensors
    edit_tensors(folder, lambda old: {**old, "lm_head.weight": old["model.embed_tokens.weight"]})
    assert "lm_head.weight" not in read_checkpoint(folder).tensors


def test_an_untied_model_needs_its_output_matrix(tmp_path):
    save_folder(tiny_model("llama-tied-biases"), tmp_path)
    edit_json(tmp_path / "config.json", tie_word_embeddings=False)
    with pytest.raises(ModelError, match=r"lacks lm_head\.weight"):
        read_checkpoint(tmp_path)


def test_stored_frequencies_are_dropped_and_unknown_tensors_kept(folder):
    before = set(read_checkpoint(folder).tensors)
    extra = dict.fromkeys(
        ["model.layers.0.self_attn.rotary_emb.inv_freq", "adapter"], np.ones(8, "f")
    )
    edit_tensors(folder, lambda old: {**old, **extra})
    assert set(read_checkpoint(folder).tensors) - before == {"adapter"}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model_type": "gpt2"}, UnsupportedError, "architecture 'gpt2'"),
        ({"hidden_act": "gelu"}, UnsupportedError, "activation 'gelu'"),
        ({"quantization_config": {"bits": 4}}, UnsupportedError, "quantization_config"),
        ({"rope_scaling": {"type": "mrope"}}, UnsupportedError, "scaling 'mrope'"),
        ({"partial_rotary_factor": 0.5}, UnsupportedError, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "linear"}}, ModelError, "does not give factor"),
        ({"rope_scaling": "yarn"}, ModelError, "rope_scaling must be an object"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1]}}, ModelError, "list of 8"),
        ({"hidden_size": 0}, ModelError, "hidden_size must be an integer of at least 1, not 0"),
        ({"vocab_size": "101"}, ModelError, "vocab_size must be an integer"),
        ({"rms_norm_eps": float("nan")}, ModelError, "rms_norm_eps must be a positive number"),
        ({"num_hidden_layers": 10**12}, ModelError, "num_hidden_layers must be at most"),
        ({"num_key_value_heads": 3}, ModelError, "4 heads cannot share 3"),
        ({"head_dim": None, "num_attention_heads": 6}, ModelError, "do not divide among 6"),
        ({"head_dim": 15}, ModelError, "cannot rotate 15"),
        ({"model_type": "qwen2", "layer_types": ["mamba"] * 2}, UnsupportedError, "'mamba'"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, ModelError, "9 of 8 experts"),
    ],
)
def test_a_bad_or_unsupported_setting_is_named(changes, error, message, folder):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(error, match=message):
        read_checkpoint(folder)


@pytest.mark.parametrize(
    ("format", "metadata", "error", "message"),
    [
        ("F32", {"general.architecture": "mamba"}, UnsupportedError, "architecture 'mamba'"),
        ("F32", {"llama.attention.causal": False}, UnsupportedError, "attention.causal"),
        ("F32", {"llama.rope.scaling.type": "new"}, UnsupportedError, "scaling 'new'"),
        ("F32", {"llama.rope.dimension_count": 8}, UnsupportedError, "partial_rotary_factor"),
        ("F32", {"llama.attention.head_count": 0}, ModelError, "head_count must be an integer"),
        ("MXFP4", {}, UnsupportedError, r"token_embd\.weight has the type MXFP4"),
    ],
)
def test_a_bad_or_unsupported_gguf_file_is_named(format, metadata, error, message, tmp_path):
    path = save_gguf(tiny_model("llama"), tmp_path / "model.gguf", format, metadata)
    with pytest.raises(error, match=message):
        read_checkpoint(path)


def test_a_truncated_file_is_refused_at_once(folder, file):
    for source, path in (folder, folder / "model.safetensors"), (file, file):
        whole = path.read_bytes()
        for size in *range(0, 2500, 49), len(whole) // 2, len(whole) - 1:
            path.write_bytes(whole[:size])
            with pytest.raises(ModelError, match=r"is truncated|is not a GGUF file"):
                read_checkpoint(source)


def test_a_damaged_header_gives_no_error_but_tensels(folder, file):
    random, refused = np.random.default_rng(0), 0
    for source, path in (folder, folder / "model.safetensors"), (file, file):
        whole = path.read_bytes()
        for at in random.integers(2000, size=150):
            path.write_bytes(whole[:at] + random.bytes(1) + whole[at + 1 :])
            try:
                read_checkpoint(source)
            except TenselError:
                refused += 1
    assert refused > 150


def test_tensors_that_overlap_are_refused(file):
    # The entry of a vector: its name, its rank, its size, its type and its offset.
    data, name = bytearray(file.read_bytes()), b"output_norm.weight"
    struct.pack_into("<Q", data, data.index(name) + len(name) + 16, 0)
    file.write_bytes(data)
    with pytest.raises(ModelError, match="overlap"):
        read_checkpoint(file)


def test_a_missing_part_of_a_folder_is_named(tmp_path):
    save_folder(tiny_model("mixtral"), tmp_path, max_shard_size="200KB")
    edit_json(tmp_path / "config.json", num_local_experts=5)
    with pytest.raises(ModelError, match=r"lacks the tensor .*experts\.4\."):
        read_checkpoint(tmp_path)
    for pattern, message in [
        ("model-00002-*", "lacks the shard model-00002"),
        ("*.index.json", r"has neither model\.safetensors nor"),
        ("config.json", r"has no config\.json"),
    ]:
        next(tmp_path.glob(pattern)).unlink()
        with pytest.raises(ModelError, match=message):
            read_checkpoint(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": ')
    with pytest.raises(ModelError, match=r"config\.json has invalid JSON"):
        read_checkpoint(tmp_path)


def test_a_file_that_changes_is_not_read_further(file):
    tensor = read_checkpoint(file).tensors["model.embed_tokens.weight"]
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ModelError, match="changed while it was being read"):
        tensor.read(0, 1)


def test_reading_imports_no_framework_and_no_compiler(folder, file):
    program = """
import sys
from tensel.llm.sources import locate, read_checkpoint
for source in sys.argv[1:]:
    read_checkpoint(locate(source))
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", program, folder, file], text=True)
    slow = {"torch", "transformers", "gguf", "huggingface_hub", "tensel.ir", "tensel.relax"}
    assert not slow & set(modules.split())


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A mock hub, whose one repository is the folder "model". Gives the files asked for."""
    asked = []

    def download_file(repository, name):
        asked.append(name)
        if repository != "owner/model":
            raise OSError("no such repository")
        return str(tmp_path / "model" / name)

    def download_snapshot(repository, allow_patterns):
        names = [path.name for path in (tmp_path / "model").iterdir()]
        asked.extend(
            huggingface_hub.utils.filter_repo_objects(names, allow_patterns=allow_patterns)
        )
        return str(tmp_path / "model")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    return asked


def test_only_the_needed_files_are_downloaded(hub, folder):
    for name in "consolidated.safetensors", "pytorch_model.bin", "tokenizer.json":
        (folder / name).touch()
    assert locate("owner/model") == folder
    assert set(hub) == {
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
    }


def test_all_parts_of_a_gguf_file_are_downloaded(hub, folder):
    parts = ["q4/m-00001-of-00002.gguf", "q4/m-00002-of-00002.gguf"]
    assert locate(f"owner/model/{parts[1]}") == folder / parts[0]
    assert hub == parts


def test_an_unsupported_model_is_refused_before_its_weights_are_downloaded(hub, folder):
    edit_json(folder / "config.json", model_type="gpt2")
    with pytest.raises(UnsupportedError, match="gpt2"):
        locate("owner/model")
    assert hub == ["config.json"]


@pytest.mark.parametrize(
    "source", ["modle", "./a/b", "/a/b", "a/b.gguf", "a/b/c", "model/typo", Path("owner/model")]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(source, hub, folder):
    with pytest.raises(ArgumentError, match="there is no file or folder"):
        locate(source)
    assert not hub


def test_a_name_that_is_nowhere_gets_both_reasons(hub):
    with pytest.raises(ArgumentError, match=r"no file or folder a/b, and .* no such repository"):
        locate("a/b")
