"""`llm.load` and generation from end to end, on a tiny seeded model."""

import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from llm.text_models import BOS, EOS, VOCABULARY, save_tokenizer

import tensel
from tensel.error import ModelError, UnsupportedError


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,  # Or the same token would come again and again.
        eos_token_id=EOS,
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture(scope="module")
def folder(original, tmp_path_factory):
    """The model's folder. Loads share a cache, so it compiles once."""
    original.save_pretrained(path := tmp_path_factory.mktemp("model"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TENSEL_CACHE_MB")
        yield save_tokenizer(path)


def test_greedy_text_is_that_of_transformers_alone_and_in_a_batch(original, folder):
    def expected(prompt):
        ids = torch.tensor([[BOS, *prompt.encode()]])
        new = original.generate(ids, do_sample=False, max_new_tokens=12)[0, ids.shape[1] :]
        return bytes(each for each in new.tolist() if each < 256).decode(errors="ignore")

    model, prompts = tensel.llm.load(folder), ["one", "one and two", "one or more", "three"]
    texts = model.generate(prompts, max_tokens=12)
    assert [text.replace("\ufffd", "") for text in texts] == list(map(expected, prompts))
    assert ["".join(model.stream(prompt, max_tokens=12)) for prompt in prompts] == texts
    assert len(set(texts)) == 4


def test_generation_fills_the_context(folder):
    stream = tensel.llm.load(folder, context=8).stream("one", max_tokens=None)
    list(stream)
    assert len(stream.completions[0].generated) == 5


def test_a_model_refuses_to_be_pickled(folder):
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        pickle.dumps(tensel.llm.load(folder))


@pytest.mark.parametrize(
    ("text", "message"), [("[]", "must hold a JSON object"), ('{"eos_token_id": "x"}', "integers")]
)
def test_malformed_stop_tokens_are_refused(folder, tmp_path, text, message):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "generation_config.json").write_text(text)
    with pytest.raises(ModelError, match=message):
        tensel.llm.load(copy).generate("one")


def test_a_source_without_a_tokenizer_takes_only_ids(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "m", ignore=shutil.ignore_patterns("tokenizer*"))
    model = tensel.llm.load(copy)
    with pytest.raises(ModelError, match=r"has no tokenizer\.json"):
        model.generate("one")
    assert model.session().feed([1, 2]).shape == (VOCABULARY,)


def test_a_missing_package_is_named_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UnsupportedError, match=r'tokenizers: pip install "tensel\[llm\]"'):
        tensel.llm.load("model.gguf")


def test_a_chat_on_cached_code_imports_neither_the_compiler_nor_pytorch(folder):
    command = [sys.executable, "-X", "importtime", "-m", "tensel", "chat", folder, "--max-tokens=3"]
    for _ in "cold", "warm":
        done = subprocess.run(command, input=b"Hello", capture_output=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "tokenizers" in imported
    assert not imported & {"tensel.relax", "tensel.tir", "onnx", "torch", "transformers"}


@pytest.mark.models
def test_the_example_answers_a_question(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))
    example["main"]("What is the capital of France?")
    assert "Paris" in capsys.readouterr().out
