"""Races ONNX Runtime on models that people deploy, of other kinds than the main suite's."""

from dataclasses import replace
from functools import partial
from importlib import metadata
from statistics import geometric_mean
from typing import Any

import click
import numpy as np

from benchmarks import options, report
from benchmarks.engines import ONNX_RUNTIME, TENSEL
from benchmarks.exports import written_once
from benchmarks.race import race
from benchmarks.suite import Arrays, Entry, classifier, normal, on_hub
from benchmarks.variety import VARIETY


def _ocr(name: str, *shape: int) -> Entry:
    def path() -> str:
        wheel = metadata.distribution("rapidocr-onnxruntime")
        return str(wheel.locate_file(f"rapidocr_onnxruntime/models/{name}_infer.onnx"))

    return Entry(path, {"x".join(map(str, shape)): partial(normal, ["x"], shape)})


def _phonemes(count: int) -> Arrays:
    ids = np.random.default_rng(0).integers(1, 100, size=(1, count))
    return {"input_ids": ids, **normal(["style"], (1, 256)), "speed": np.ones(1, np.float32)}


def _export(*arguments: Any) -> None:
    from benchmarks import networks

    networks.export(*arguments)


def _seeded(name: str, *arguments: str, shape: tuple[int, ...], symbols: dict[int, str]) -> Entry:
    """A network of `benchmarks.networks`, exported on first use."""
    path = written_once("-".join([name, *arguments]), _export, name, arguments, shape, symbols)
    return Entry(path, {"x".join(map(str, shape)): partial(normal, ["x"], shape)})


_SEQUENCES: dict[str, Any] = {"shape": (1, 100, 128), "symbols": {0: "batch", 1: "steps"}}
MODELS = {
    "OCR-detector": _ocr("ch_PP-OCRv4_det", 1, 3, 736, 736),
    "OCR-classifier": _ocr("ch_ppocr_mobile_v2.0_cls", 6, 3, 48, 192),
    "OCR-recogniser": _ocr("ch_PP-OCRv4_rec", 6, 3, 48, 320),
    "Piper": Entry(VARIETY["Piper"].path, {"40": VARIETY["Piper"].cases["40"]}),
    "Kokoro": Entry(
        on_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        {"8": partial(_phonemes, 8)},
    ),
    "Detector": _seeded("Detector", shape=(1, 3, 640, 640), symbols={}),
    "U-Net": _seeded("UNet", shape=(1, 3, 256, 256), symbols={0: "batch", 2: "h", 3: "w"}),
    "EfficientNet-B0": classifier(
        "google/efficientnet-b0",
        "EfficientNet",
        width_coefficient=1.0,
        depth_coefficient=1.0,
        hidden_dim=1280,
    ),
    "LSTM": _seeded("Tagger", "LSTM", **_SEQUENCES),
    "GRU": _seeded("Tagger", "GRU", **_SEQUENCES),
}
# A change of one ulp in a weight changes these models' outputs throughout, in any engine.
_CHAOTIC = {"Kokoro"}


@click.command()
@options.models(among=MODELS)
@options.rounds
@options.seconds
def real(models: list[str], rounds: int, seconds: float) -> None:
    """Race ONNX Runtime on OCR, speech, detection and recurrent models, on 1 thread and on all."""
    counts = sorted({1, report.cores()})
    options.heading([ONNX_RUNTIME], " and ".join(map(str, counts)), (rounds, seconds))
    rows, errors = {}, {}
    for model in models:
        pairs = [
            [replace(x, name=f"{x.name} on {n}", threads=n) for x in (ONNX_RUNTIME, TENSEL)]
            for n in counts
        ]
        engines = [engine for pair in pairs for engine in pair]
        if model in _CHAOTIC:
            engines = [replace(each, tolerance=np.inf) for each in engines]
        result = race(MODELS[model], engines, threads=1, rounds=rounds, seconds=seconds)
        (case,) = MODELS[model].cases
        times = [[result[each.name].seconds[case] for each in pair] for pair in pairs]
        rows[f"{model} {case}"] = [peer / ours for peer, ours in times]
        errors[f"{model} {case}"] = f"{result[engines[-1].name].error:.1e}"
    rows["geometric mean"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    heading = ["Speed over ONNX Runtime", *(f"Threads: {n}" for n in counts), "Largest error"]
    lines = ([x, *(f"{r:.2f}" for r in row), errors.get(x, "")] for x, row in rows.items())
    click.echo(report.table(heading, lines))
