"""How far an engine's predictions from a quantised file lie from the float32 model's."""

import multiprocessing
import zlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.exports import require_pytorch
from benchmarks.llm.files import MODELS, ROTARY_WEIGHTS, gguf_file, made_once


def mean_divergence(expected: np.ndarray, logits: np.ndarray) -> float:
    """The Kullback-Leibler divergence KL(expected || logits) in nats, as a mean over the rows."""
    rows = zip(map(_log_softmax, expected), map(_log_softmax, logits), strict=True)
    return float(np.mean([(np.exp(p) * (p - q)).sum() for p, q in rows]))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def float32_logits(model: str, ids: Sequence[int]) -> Path:
    """A .npy file of the logits after each token, from `transformers` in float32."""

    def write(path: Path) -> None:
        require_pytorch("The float32 reference")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
            apart.submit(_write_logits, path, model, ids).result()

    return made_once(f"{model}-logits-{zlib.crc32(np.array(ids)):08x}.npy", write)


def _write_logits(path: Path, name: str, ids: Sequence[int]) -> None:
    import torch
    from transformers import LlamaForCausalLM

    model = MODELS[name]
    if model.sizes:
        network = _seeded_network(name)
    else:
        network = LlamaForCausalLM.from_pretrained(model.repository, dtype=torch.float32)
    with torch.inference_mode():
        np.save(path, network(torch.tensor([ids])).logits[0].numpy())


def _seeded_network(name: str) -> Any:
    """A seeded model has no checkpoint, so its weights come from its F16 file."""
    import gguf
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM
    from transformers.initialization import no_init_weights

    model = MODELS[name]
    config = LlamaConfig(**LlamaConfig.get_config_dict(model.repository)[0] | model.sizes)
    with no_init_weights():
        network = LlamaForCausalLM(config).eval()
    network.lm_head.weight = network.model.embed_tokens.weight
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {each.name: each.data for each in gguf.GGUFReader(gguf_file(name, "F16")).tensors}
    for key, weight in network.named_parameters():
        tensor = tensors[names.get_name(key, try_suffixes=[".weight"])]
        if key.endswith(ROTARY_WEIGHTS):  # from pairs of neighbours back to the halves of a head
            pairs = tensor.reshape(-1, config.head_dim // 2, 2, tensor.shape[1])
            tensor = pairs.swapaxes(1, 2).reshape(tensor.shape)
        weight.data = torch.from_numpy(tensor.astype(np.float32))
    return network
