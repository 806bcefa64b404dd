"""Language models on a GPU give the tokens that they give on a CPU."""

import numpy as np
import pytest
import torch
from language_models import save_folder, tiny_model
from packed_matrices import random_rows

from tensel import llm
from tensel.llm.checkpoint import StoredTensor
from tensel.llm.engine import Engine
from tensel.llm.sources.reading import read_checkpoint

slow = pytest.mark.slow
IDS = np.random.default_rng(0).integers(0, 100, 1100)


def checkpoint_of(name, folder, dtype="float32", **changes):
    model = tiny_model(name, **changes).to(getattr(torch, dtype))
    return read_checkpoint(save_folder(model, folder))


def transcript(engine, prompts, steps):
    """The logits of greedy decoding, in one batch."""
    sessions = [engine.session() for _ in prompts]
    logits = [engine.feed(sessions, prompts)]
    for _ in range(steps):
        logits.append(engine.feed(sessions, logits[-1].argmax(1, keepdims=True)))
    return np.stack(logits)


def assert_same_tokens(checkpoint, target, precision=None, prompts=(IDS[:63], IDS[70:75])):
    expected, found = (
        transcript(Engine(checkpoint, each, precision=precision), prompts, steps=3)
        for each in ("host", target)
    )
    np.testing.assert_array_equal(found.argmax(-1), expected.argmax(-1))
    # With integer weights, a last bit's difference can round an input to the next of 255 codes.
    is_rounded = precision or any(x.format.startswith("Q") for x in checkpoint.tensors.values())
    np.testing.assert_allclose(found, expected, atol=5e-2 if is_rounded else 1e-4)


@slow
@pytest.mark.parametrize(
    ("dtype", "precision"),
    [("float32", None), ("bfloat16", None), ("float16", "int8"), ("bfloat16", "int4")],
)
def test_each_precision(dtype, precision, target, tmp_path):
    assert_same_tokens(checkpoint_of("llama", tmp_path, dtype), target, precision)


@slow
@pytest.mark.parametrize(
    "name",
    ["llama-odd-sizes", "mistral", "qwen2", "qwen3", "gemma3", "phi3", "qwen3_moe", "mixtral"],
)
def test_each_architecture(name, gpu, tmp_path):
    assert_same_tokens(checkpoint_of(name, tmp_path), "cuda")


@slow
def test_k_quants_of_several_kinds(gpu, tmp_path):
    checkpoint = checkpoint_of("llama", tmp_path, hidden_size=256, intermediate_size=256)

    def quantized(seed, name, tensor):
        if len(tensor.shape) < 2:
            return tensor
        format = "Q6_K" if "v_proj" in name or "head" in name else "Q4_K"
        rows = random_rows(format, *tensor.shape, seed)
        # Smaller floats keep the activations near 1.
        blocks = rows.reshape(len(rows), -1, rows.shape[1] * 256 // tensor.shape[1])
        floats = (blocks[..., -2:] if format == "Q6_K" else blocks[..., :4]).view(np.float16)
        floats /= 200 if format == "Q6_K" else 50
        return StoredTensor(format, tensor.shape, lambda first, end: rows[first:end].copy())

    items = enumerate(checkpoint.tensors.items())
    tensors = {name: quantized(seed, name, tensor) for seed, (name, tensor) in items}
    assert_same_tokens(checkpoint._replace(tensors=tensors), "cuda")


@slow
def test_a_long_prompt_goes_in_chunks_and_the_cache_keeps_its_pages_as_it_grows(gpu, tmp_path):
    folder = save_folder(tiny_model("llama", num_hidden_layers=1), tmp_path)
    sessions = [llm.load(folder, each).session() for each in ("host", "cuda")]
    for ids in IDS[:70], IDS[70:1090], IDS[1090:1091]:
        expected, found = (each.feed(ids) for each in sessions)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_token_is_one_graph_and_only_its_logits_come_back(simulator, tmp_path):
    folder = save_folder(tiny_model("llama"), tmp_path)
    on_cpu, on_gpu = (llm.load(folder, each).session() for each in ("host", "cuda"))
    for ids in [1, 2, 3], [4], [5], [6]:
        before = simulator.calls.copy()
        np.testing.assert_allclose(on_gpu.feed(ids), on_cpu.feed(ids), atol=1e-4)
    made = simulator.calls - before
    assert [name for name in made.elements() if "Graph" in name or "Launch" in name] == [
        "cuGraphLaunch"
    ]
    assert made["cuMemcpyDtoHAsync_v2"] == 2  # The other is the error record.
    before = simulator.calls.copy()
    on_gpu._reserve(2000)
    assert not any("HtoD" in name or "DtoH" in name for name in simulator.calls - before)
    np.testing.assert_allclose(on_gpu.feed([7]), on_cpu.feed([7]), atol=1e-4)


@slow
def test_experts_are_chosen_and_sorted_without_the_host(simulator, tmp_path):
    model = tiny_model("qwen3_moe", num_hidden_layers=1, num_experts=128, num_experts_per_tok=8)
    folder = save_folder(model, tmp_path)
    expected, found = (llm.load(folder, x).session().feed(IDS[:40]) for x in ("host", "cuda"))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert simulator.calls["cuMemcpyDtoHAsync_v2"] == 2
