"""The logits of each architecture against those of transformers."""

import argparse
import inspect

import numpy as np
import pytest
import torch
import transformers
from language_models import CONVERTIBLE, MODELS, save_folder, save_gguf, tiny_model

from tensel.error import ModelError
from tensel.llm.engine import Engine
from tensel.llm.sources import locate, read_checkpoint

TOLERANCE = 1e-4


def cases(names, quick):
    return [pytest.param(name, marks=() if name == quick else pytest.mark.slow) for name in names]


def random_tokens(model, count):
    return np.random.default_rng(0).integers(model.config.vocab_size, size=count)


@torch.no_grad()
def expected_logits(model, pieces):
    if model.config.rope_parameters.get("rope_type") == "longrope":
        # Its cache holds only until the rotations change, where `generate` too starts again.
        so_far = [np.concatenate(pieces[: end + 1]) for end in range(len(pieces))]
        outputs = [model(torch.from_numpy(ids)[None]).logits[0] for ids in so_far]
        return np.concatenate([x[-len(ids) :] for x, ids in zip(outputs, pieces, strict=True)])
    cache = transformers.DynamicCache(config=model.config)
    outputs = [model(torch.from_numpy(ids)[None], cache=cache) for ids in pieces]
    return np.concatenate([output.logits[0] for output in outputs])


def assert_close(logits, expected):
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)


def assert_matches(engine, model, pieces):
    session = engine.session()
    logits = np.concatenate([session.feed(ids, all_logits=True) for ids in pieces])
    assert_close(logits, expected_logits(model, pieces))


def assert_matches_however_it_is_fed(source, model):
    """70 tokens go past the sliding windows, and past the lengths at which rotations change."""
    engine, ids = Engine(read_checkpoint(source)), random_tokens(model, 70)
    assert_matches(engine, model, np.split(ids, 70))
    assert_matches(engine, model, np.split(ids, [5, 19, 50]))
    assert_matches(engine, model, [ids])
    assert_matches(engine, model, np.split(random_tokens(model, 2100), [2097, 2098, 2099]))


@pytest.mark.parametrize("name", cases(MODELS, quick="gemma3-scaled"))
def test_a_folder_gives_the_logits_of_transformers(name, tmp_path):
    model = tiny_model(name)
    assert_matches_however_it_is_fed(save_folder(model, tmp_path), model)


@pytest.mark.parametrize("name", cases(CONVERTIBLE, quick="qwen3_moe"))
def test_a_gguf_file_gives_the_logits_of_transformers(name, tmp_path):
    model = tiny_model(name)
    assert_matches_however_it_is_fed(save_gguf(model, tmp_path / "model.gguf"), model)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_lose_nothing(dtype, tmp_path):
    save_folder(tiny_model("mixtral").to(dtype), tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_matches_however_it_is_fed(tmp_path, model)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3", "phi3", "qwen3_moe"])
def test_sequences_in_a_batch_do_not_affect_each_other(name, tmp_path):
    model = tiny_model(name)
    engine = Engine(read_checkpoint(save_folder(model, tmp_path)))
    prompts = np.split(random_tokens(model, 90), [1, 20, 55])
    logits = engine.feed([engine.session() for _ in prompts], prompts, all_logits=True)
    assert_close(logits, np.concatenate([expected_logits(model, [ids]) for ids in prompts]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3", "phi3", "qwen3_moe"])
def test_a_quantized_file_stays_near_float32(name, tmp_path):
    model = tiny_model(name)
    engine = Engine(read_checkpoint(save_gguf(model, tmp_path / "model.gguf", "Q8_0")))
    ids = random_tokens(model, 70)
    errors = np.abs(engine.session().feed(ids, all_logits=True) - expected_logits(model, [ids]))
    # Logits are of unit size. The median is taken because rounding can change a token's experts.
    assert np.median(errors) < 0.03


@pytest.mark.slow
def test_a_session_that_is_cut_short_goes_back_to_the_short_rotations(tmp_path):
    model = tiny_model("phi3-longrope")
    session, ids = (
        Engine(read_checkpoint(save_folder(model, tmp_path))).session(),
        random_tokens(model, 40),
    )
    session.feed(ids)
    session.truncate(10)
    assert_close(session.feed(ids[10:15]), expected_logits(model, [ids[:15]])[-1])


def test_weights_of_another_architecture_are_refused(tmp_path):
    model = tiny_model("qwen3")
    model.config = tiny_model("llama", head_dim=32).config
    with pytest.raises(ModelError, match=r"_norm\.weight' has no place in this architecture"):
        Engine(read_checkpoint(save_folder(model, tmp_path)))


@pytest.mark.models
def test_smollm2_matches_past_2000_positions(download):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    download(name, "model.safetensors")
    folder = locate(name)
    # Logits reach 48, and in float32 transformers' own rounding errors reach 9e-5.
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)
    # Any long text will do.
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(inspect.getsource(argparse))
    pieces = np.split(np.array(ids[:2100]), [2096, 2097, 2098, 2099])
    assert_matches(Engine(read_checkpoint(folder)), model, pieces)
