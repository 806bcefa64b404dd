"""Whole models of `transformers`, through `torch.export`, against eager PyTorch."""

import itertools
import os
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tensel
from benchmarks import exported_decoder
from benchmarks.engines import EXACT
from benchmarks.exports import Export
from benchmarks.race import relative_error
from benchmarks.suite import SUITE, normal, tokens
from benchmarks.variety import GPT2, VARIETY

LLAMA = Export(exported_decoder.REPOSITORY, "LlamaForCausalLM", ("input_ids", "attention_mask"))


def padded(make):
    arrays = make()
    arrays["attention_mask"][1:, -3:] = 0
    return arrays


def texts(export):
    cases = tokens(export.inputs, 30000, (1, 1), (3, 17), (2, 130)).values()
    return export, [partial(padded, make) for make in cases]


def images(export):
    return export, [partial(normal, export.inputs, (n, 3, 224, 224)) for n in (1, 2, 3)]


MODELS = {
    "BERT": texts(SUITE["BERT"].path),
    "GPT-2": texts(GPT2.path),
    "Llama": texts(LLAMA),
    "ResNet-50": images(SUITE["ResNet-50"].path),
    "ViT": images(SUITE["ViT"].path),
    **{
        name: (VARIETY[name].path, VARIETY[name].cases.values())
        for name in ("T5", "Whisper-encoder", "Whisper-decoder")
    },
}


@pytest.mark.models
@pytest.mark.parametrize("name", MODELS)
def test_one_compilation_matches_eager_at_three_sizes(name):
    export, cases = MODELS[name]
    module, model = export.module(seeded=False), tensel.compile(export.program())
    for make in cases:
        inputs = list(make().values())
        with torch.no_grad():
            expected = module(*map(torch.from_numpy, inputs)).numpy()
        assert relative_error([model(*inputs)], [expected]) <= EXACT


SMALL = {"vocab_size": 99, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 32}


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SMALL, num_key_value_heads=2, intermediate_size=40),
        transformers.GPT2Config(**SMALL, bos_token_id=0, eos_token_id=0),
    ],
    ids=["Llama", "GPT-2"],
)
@pytest.mark.sampled
def test_an_exported_decoder_generates_what_transformers_does(config):
    torch.manual_seed(0)
    config.initializer_range = 0.5  # Or the same token would come again and again.
    model, prompt = transformers.AutoModelForCausalLM.from_config(config).eval(), [5, 8, 13, 21]
    wanted = model.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=20, eos_token_id=None
    )
    decoder = exported_decoder.compile_decoder(model)
    written = list(itertools.islice(exported_decoder.generate(decoder, prompt), 20))
    assert written == wanted[0, 4:].tolist()
    assert len(set(written)) > 5
    assert not np.any([array.any() for array in decoder.state.values()])


@pytest.mark.models
@pytest.mark.filterwarnings("error:Tensel leaves")
def test_fine_tuning_minilm_follows_the_losses_of_eager():
    example = runpy.run_path(os.fspath(Path(__file__).parents[2] / "examples/finetune_minilm.py"))
    found, wanted = (list(example["losses"](100, each)) for each in (True, False))
    np.testing.assert_allclose(found, wanted, rtol=1e-3)
    assert np.mean(found[-10:]) < np.mean(found[:10]) / 2
