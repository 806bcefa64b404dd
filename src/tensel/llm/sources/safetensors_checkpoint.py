"""Reads a folder that transformers saved: config.json, and one or several safetensors files."""

from __future__ import annotations

import re
from pathlib import Path

from tensel.error import ModelError, UnsupportedError
from tensel.llm.checkpoint import Checkpoint, StoredTensor
from tensel.llm.settings import Settings
from tensel.llm.sources.configuration import configure, decoder_settings
from tensel.llm.sources.experts import stack_experts
from tensel.llm.sources.stored_tensors import (
    Stamp,
    byte_count,
    check_disjoint,
    in_file,
    same_contents,
)
from tensel.runtime.formats.files import reading

_FORMATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# The limit of the safetensors format.
_LARGEST_HEADER = 100_000_000

# Tensors that have no effect on text: frequencies that follow from the configuration, and vision.
_UNUSED = re.compile(r"rotary_emb\.inv_freq$|^(model\.)?(vision_tower|multi_modal_projector)\.")

_RENAMINGS = [
    # The decoder of a multimodal model, and a decoder saved without its output layer.
    (r"^language_model\.|(?<=^model\.)language_model\.", ""),
    (r"^(?=(embed_tokens|layers|norm)\.)", "model."),
    # Mixtral's names.
    (r"\.block_sparse_moe\.", ".mlp."),
    (r"\.w1\.", ".gate_proj."),
    (r"\.w2\.", ".down_proj."),
    (r"\.w3\.", ".up_proj."),
    # Stacked experts are parameters of their module, not layers with a weight.
    (r"(\.experts\.\w+_proj)$", r"\1.weight"),
]

_EMBEDDINGS, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def read_folder(folder: Path) -> Checkpoint:
    if not (folder / "config.json").exists():
        found = sorted(folder.glob("*.gguf"))
        advice = f"; for a GGUF file, name the file itself, as in {found[0]}" if found else ""
        raise ModelError(f"{folder} has no config.json{advice}")
    settings = decoder_settings(Settings.read(folder / "config.json"))
    checkpoint = configure(settings)
    tensors: dict[str, StoredTensor] = {}
    for path in _shards(folder):
        for name, tensor in _read_header(path).items():
            for pattern, replacement in _RENAMINGS:
                name = re.sub(pattern, replacement, name)
            if tensors.setdefault(name, tensor) is not tensor:
                raise ModelError(f"{folder} holds the tensor {name} twice")
    if checkpoint.config.experts:
        stack_experts(tensors, checkpoint.config.experts, folder)
    if not settings.get("tie_word_embeddings"):
        if _OUTPUT not in tensors:
            raise ModelError(f"{folder} lacks {_OUTPUT}, and tie_word_embeddings is not set")
    elif _OUTPUT in tensors:
        # A file may have a tied matrix under either name or both. As in transformers, two that
        # differ stay apart.
        embeddings = tensors.setdefault(_EMBEDDINGS, tensors[_OUTPUT])
        if embeddings is tensors[_OUTPUT] or same_contents(embeddings, tensors[_OUTPUT]):
            del tensors[_OUTPUT]
    return checkpoint._replace(tensors=tensors)


def _shards(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists():
        return [whole]
    if not index.exists():
        raise ModelError(
            f"{folder} has neither {whole.name} nor {index.name}; weights are read only from "
            "safetensors, which transformers' save_pretrained writes"
        )
    files = Settings.read(index).section("weight_map")
    names = sorted({files.text(tensor) for tensor in files})
    for name in names:
        if Path(name).name != name or not (folder / name).exists():
            raise ModelError(f"{folder} lacks the shard {name}, which {index.name} lists")
    return [folder / name for name in names]


def _read_header(path: Path) -> dict[str, StoredTensor]:
    with reading(path) as file:
        stamp = Stamp.of(path, file)
        length = int.from_bytes(file.read(8), "little")
        if length > min(stamp.size - 8, _LARGEST_HEADER):
            raise ModelError(f"{path} is truncated, or is not a safetensors file")
        header = Settings.parse(file.read(length), path)
    tensors, spans = {}, []
    for name in header:
        if name == "__metadata__" or _UNUSED.search(name):
            continue
        entry = header.section(name)
        dtype, shape, span = entry.text("dtype"), entry.get("shape"), entry.get("data_offsets")
        if dtype not in _FORMATS:
            raise UnsupportedError(
                f"{path}: the tensor {name} has the type {dtype}; "
                f"these are supported: {', '.join(_FORMATS)}"
            )
        if not (isinstance(shape, list) and isinstance(span, list) and len(span) == 2) or any(
            type(number) is not int or number < 0 for number in shape + span
        ):
            raise ModelError(f"{path}: the tensor {name} has an invalid shape or offsets")
        tensors[name] = in_file(stamp, name, 8 + length + span[0], _FORMATS[dtype], tuple(shape))
        if span[1] - span[0] != byte_count(tensors[name]):
            raise ModelError(f"{path}: the size of {name} does not match its shape, {shape}")
        spans.append((span[0], span[1], name))
    check_disjoint(spans, path)
    return tensors
