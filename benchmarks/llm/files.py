"""The GGUF files that are raced, made on first use and kept in the user's cache folder."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.exports import cache_folder
from benchmarks.llm.engines import quantize

Config = Mapping[str, Any]
Tensors = Iterator[tuple[str, np.ndarray]]

FORMATS = ("Q8_0", "Q4_0", "Q4_K_M")
# The projections whose rows GGUF orders differently from a checkpoint.
ROTARY_WEIGHTS = ("q_proj.weight", "k_proj.weight")


@dataclass(frozen=True)
class Model:
    """A Llama on Hugging Face. `sizes` override its configuration, and the weights are seeded."""

    repository: str
    sizes: Config = field(default_factory=dict)


MODELS = {
    "135m": Model("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "360m": Model("HuggingFaceTB/SmolLM2-360M-Instruct"),
    # The layers of Llama 3.2 1B, with SmolLM2's vocabulary: 1.07 billion weights.
    "1b": Model(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        {
            "hidden_size": 2048,
            "intermediate_size": 8192,
            "num_hidden_layers": 16,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "rope_theta": 500_000,
        },
    ),
}


def gguf_file(model: str, form: str) -> Path:
    """The model in F16, or in one of `FORMATS`, which llama.cpp's quantiser makes from that."""
    name = f"{model}-{form}.gguf"
    if form == "F16":
        return made_once(name, lambda path: _convert(model, path))
    return made_once(name, lambda path: quantize(gguf_file(model, "F16"), path, form))


def made_once(name: str, write: Callable[[Path], None]) -> Path:
    """A file in the cache, which gets its name only once `write` has finished it."""
    if not (file := cache_folder() / "llm" / name).exists():
        click.echo(f"Making {file}", err=True)
        file.parent.mkdir(parents=True, exist_ok=True)
        write(unfinished := file.with_suffix(f".part{file.suffix}"))
        unfinished.rename(file)
    return file


def _convert(name: str, path: Path) -> None:
    """Writes the keys and tensors that llama.cpp expects of a Llama, with matrices in float16."""
    import gguf
    from huggingface_hub import snapshot_download

    model = MODELS[name]
    files = ["*config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(snapshot_download(model.repository, allow_patterns=files))
    config = json.loads((folder / "config.json").read_bytes()) | model.sizes
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(f"Seeded Llama {name}" if model.sizes else model.repository)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_sizes(writer, config)
    _add_tokenizer(writer, folder, config)
    for key, tensor in _seeded(config) if model.sizes else _checkpoint(folder, config):
        writer.add_tensor(key, tensor.astype(np.float16 if tensor.ndim > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _head_size(config: Config) -> int:
    return config["hidden_size"] // config["num_attention_heads"]


def _add_sizes(writer: Any, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _add_tokenizer(writer: Any, folder: Path, config: Config) -> None:
    """SmolLM2's byte-level BPE, with its special tokens and chat template."""
    from gguf import TokenType

    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {each["content"] for each in tokenizer["added_tokens"] if each["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [TokenType.CONTROL if x in special else TokenType.NORMAL for x in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_unk_token_id(ids[settings["unk_token"]])
    writer.add_add_space_prefix(False)
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def _checkpoint(folder: Path, config: Config) -> Tensors:
    """The weights under GGUF's names.

    The rotary embedding of a checkpoint pairs the two halves of a head, and GGUF's pairs
    neighbours, so the rows of the query and key projections are interleaved.
    """
    import gguf
    import ml_dtypes  # noqa: F401  (It gives NumPy bfloat16.)
    from safetensors.numpy import load_file

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, tensor in load_file(folder / "model.safetensors").items():
        if key.endswith(ROTARY_WEIGHTS):
            halves = tensor.reshape(-1, 2, _head_size(config) // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        yield names.get_name(key, try_suffixes=[".weight"]), tensor


def _seeded(config: Config) -> Tensors:
    """Normal weights under which each projection keeps the variance of its input.

    The embedding, which is also the output projection, gives logits a deviation of 2, so that
    the next token's distribution is neither flat nor certain.
    """
    random = np.random.default_rng(0)
    width, inner = config["hidden_size"], config["intermediate_size"]
    key_width = config["num_key_value_heads"] * _head_size(config)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return random.standard_normal((rows, columns), np.float32) * columns**-0.5

    shapes = {
        "attn_q": (width, width),
        "attn_k": (key_width, width),
        "attn_v": (key_width, width),
        "attn_output": (width, width),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    yield "token_embd.weight", 2 * matrix(config["vocab_size"], width)
    for layer in range(config["num_hidden_layers"]):
        for name in ("attn_norm", "ffn_norm"):
            yield f"blk.{layer}.{name}.weight", random.uniform(0.8, 1.2, width)
        for name, shape in shapes.items():
            yield f"blk.{layer}.{name}.weight", matrix(*shape)
    yield "output_norm.weight", random.uniform(0.8, 1.2, width)
