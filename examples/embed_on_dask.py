"""Embeds a corpus on a Dask cluster. MiniLM is compiled once, and travels as a pickle.

    pip install ".[examples]"
    python examples/embed_on_dask.py CORPUS.txt VECTORS.npy [SCHEDULER [TARGET]]

Each line of the corpus is a text. Without a scheduler's address, two workers start on this machine.
Workers need Tensel. If their processors differ from this one, name a target that all can run, such
as x86-64-v3.
"""

import sys
from pathlib import Path

import numpy as np
from distributed import Client
from huggingface_hub import hf_hub_download
from rank_sentences import REPOSITORY, tokenize

import tensel
from tensel.runtime import Model

BATCH = 32


def embed_corpus(client: Client, model: Model, texts: list[str]) -> np.ndarray:
    def task(model: Model, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        pooled = (tokens * mask[:, :, None]).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    # Each worker gets the model once, and all its threads call that one.
    shared = client.scatter(model, broadcast=True, hash=False)
    batches = (tokenize(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH))
    parts = client.gather([client.submit(task, shared, *batch) for batch in batches])
    return np.concatenate([np.empty((0, model.outputs[0].shape[-1]), np.float32), *parts])


def main(corpus: str, output: str, scheduler: str | None = None, target: str = "host") -> None:
    with Path(corpus).open(encoding="utf-8-sig") as lines:
        texts = [line.rstrip("\n") for line in lines]
    # Dask runs a task on each core, so a call takes one thread.
    model = tensel.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), target, threads=1)
    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(scheduler) if scheduler else Client(**local) as client:
        np.save(output, embed_corpus(client, model, texts))
    print(f"Wrote {len(texts)} vectors to {output}")


if __name__ == "__main__":
    main(*sys.argv[1:])
