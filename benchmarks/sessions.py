"""Races `tensel.ort` against ONNX Runtime, through the interface that they share."""

import importlib
import os
from dataclasses import replace
from functools import partial
from typing import Any

import click
import numpy as np

from benchmarks import options, report, session_models
from benchmarks.engines import ONNX_RUNTIME, TENSEL, Call, Engine
from benchmarks.exports import written_once
from benchmarks.race import race
from benchmarks.suite import Arrays, Entry, normal

_TREES = [
    f"{family}{task}"
    for family in ("RandomForest", "GradientBoosting")
    for task in ("Classifier", "Regressor")
]
_FEATURES = 20
_DECODERS = {
    "DistilGPT2": "distilbert/distilgpt2",
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
_PROMPT, _TOKENS = "A compiler turns source code into machine code. Its first step is to", 48


def _session(module: str, path: str, threads: int) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    interface = importlib.import_module(module)
    settings = interface.SessionOptions()
    settings.intra_op_num_threads = threads
    return interface.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def _running(module: str, path: str, threads: int) -> Call:
    return partial(_session(module, path, threads).run, None)


def _generating(module: str, path: str, threads: int) -> Call:
    """Greedy decoding, in which each run's cache is the next one's input."""
    session = _session(module, path, threads)
    past = session.get_inputs()[2:]

    def call(inputs: Arrays) -> list[np.ndarray]:
        ids, tokens = inputs["prompt"], []
        cache = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in past]
        for _ in range(_TOKENS):
            mask = np.ones((1, cache[0].shape[2] + ids.shape[1]), np.int64)
            feed = {each.name: value for each, value in zip(past, cache, strict=True)}
            logits, *cache = session.run(None, {"input_ids": ids, "attention_mask": mask, **feed})
            tokens.append(ids := logits[:, -1:].argmax(-1))
        return [np.concatenate(tokens, 1)]

    return call


def _pair(load: Any) -> list[Engine]:
    modules = (ONNX_RUNTIME, "onnxruntime"), (TENSEL, "tensel.ort")
    return [replace(engine, load=partial(load, module)) for engine, module in modules]


@click.command()
@options.models(among=_TREES)
@options.threads
@options.rounds
@options.seconds
def trees(models: list[str], threads: int, rounds: int, seconds: float) -> None:
    """Race ONNX Runtime on scikit-learn's tree ensembles, at 1 row and at 1,000."""
    options.heading([ONNX_RUNTIME], threads, (rounds, seconds))
    cases = {f"{rows}x{_FEATURES}": partial(normal, ["X"], (rows, _FEATURES)) for rows in (1, 1000)}
    results = {}
    for model in models:
        entry = Entry(written_once(model, session_models.trees, model, _FEATURES), cases)
        results[model] = race(
            entry, _pair(_running), threads=threads, rounds=rounds, seconds=seconds
        )
    times = report.by_case(results, TENSEL.name)
    rows = {
        case: [
            1e6 * (ours := row[TENSEL.name]),
            1e6 * (peer := row[ONNX_RUNTIME.name]),
            peer / ours,
        ]
        for case, row in times.items()
    }
    click.echo(report.figures(["Median, us", TENSEL.name, ONNX_RUNTIME.name, "Ratio"], rows, ".2f"))


@click.command()
@options.models(among=_DECODERS)
@options.threads
@options.rounds
def decoder(models: list[str], threads: int, rounds: int) -> None:
    """Race ONNX Runtime on an exported decoder with a key-value cache. The tokens must agree."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options.heading([ONNX_RUNTIME], threads, (rounds, 0))
    engines, rows = [replace(each, tolerance=0) for each in _pair(_generating)], {}
    for model in models:
        tokenizer = Tokenizer.from_file(hf_hub_download(_DECODERS[model], "tokenizer.json"))
        prompt = partial(dict, prompt=np.array([tokenizer.encode(_PROMPT).ids]))
        path = written_once(f"{model}-step", session_models.decoder, _DECODERS[model])
        result = race(
            Entry(path, {"text": prompt}), engines, threads=threads, rounds=rounds, seconds=0
        )
        peer, ours = (_TOKENS / result[each.name].seconds["text"] for each in engines)
        rows[model] = [ours, peer, ours / peer]
    click.echo(report.figures(["Tokens/s", TENSEL.name, ONNX_RUNTIME.name, "Ratio"], rows, ".2f"))
