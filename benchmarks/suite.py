"""The models that are raced, and their inputs. A new model is one more row of `SUITE`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.exports import Export

Arrays = dict[str, np.ndarray]
# Needs no argument. Those of `SUITE` can be given a seed.
Maker = Callable[..., Arrays]

ENCODER = ("input_ids", "attention_mask", "token_type_ids")
_DECODER, _PIXELS = ENCODER[:2], ("pixel_values",)


@dataclass(frozen=True)
class Entry:
    """A model, compiled once, and the inputs it is timed on."""

    path: Callable[[], str]
    cases: Mapping[str, Maker]


def on_hub(repository: str, file: str) -> Callable[[], str]:
    def download() -> str:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(repository, file)

    return download


def tokens(names: Sequence[str], vocabulary: int, *sizes: tuple[int, int]) -> dict[str, Maker]:
    """Seeded text at each (batch, length), with no padding."""

    def case(size: tuple[int, int], seed: int = 0) -> Arrays:
        ids = np.random.default_rng(seed).integers(vocabulary, size=size)
        return dict(zip(names, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=False))

    return {"{}x{}".format(*size): partial(case, size) for size in sizes}


def normal(names: Sequence[str], shape: tuple[int, ...], seed: int = 0) -> Arrays:
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name in names}


def classifier(repository: str, family: str, labels: int = 1000, **settings: float) -> Entry:
    export = Export(
        repository, f"{family}ForImageClassification", _PIXELS, {"num_labels": labels, **settings}
    )
    return Entry(export, {"1x3x224x224": partial(normal, _PIXELS, (1, 3, 224, 224))})


SUITE = {
    "MiniLM": Entry(
        on_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        tokens(ENCODER, 30522, (1, 16), (1, 128), (8, 64)),
    ),
    "BERT": Entry(
        Export("google-bert/bert-base-uncased", "BertModel", ENCODER),
        tokens(ENCODER, 30522, (1, 128)),
    ),
    "DistilGPT2": Entry(
        Export("distilbert/distilgpt2", "GPT2LMHeadModel", _DECODER, {"n_layer": 6}),
        tokens(_DECODER, 50257, (1, 64)),
    ),
    "ResNet-50": classifier("microsoft/resnet-50", "ResNet"),
    "ViT": classifier("google/vit-base-patch16-224", "ViT"),
    "MobileNetV2": classifier("google/mobilenet_v2_1.0_224", "MobileNetV2", labels=1001),
}


def label(model: str) -> str:
    """A model's name in a table, which says so if its weights are not the published ones."""
    source = SUITE[model].path
    return f"{model} (seeded)" if isinstance(source, Export) and source.is_seeded else model
