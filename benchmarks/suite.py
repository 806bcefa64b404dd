"""The models that are raced, and their inputs. A new model is one more row of `SUITE`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Entry:
    """A model, compiled once, and the inputs it is timed on."""

    path: Callable[[], str]
    cases: Mapping[str, Callable[[], Arrays]]


def on_hub(repository: str, file: str) -> Callable[[], str]:
    def download() -> str:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(repository, file)

    return download


def tokens(vocabulary: int, *sizes: tuple[int, int]) -> dict[str, Callable[[], Arrays]]:
    """Seeded inputs for a BERT-like encoder at each (batch, length), with no padding."""

    def case(size: tuple[int, int]) -> Callable[[], Arrays]:
        return lambda: {
            "input_ids": np.random.default_rng(0).integers(vocabulary, size=size),
            "attention_mask": np.ones(size, np.int64),
            "token_type_ids": np.zeros(size, np.int64),
        }

    return {"{}x{}".format(*size): case(size) for size in sizes}


SUITE = {
    "MiniLM": Entry(
        on_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        tokens(30522, (1, 16), (1, 128), (8, 64)),
    ),
}
