"""Ranks sentences by how close they are in meaning to a query, with MiniLM compiled by Tensel.

    pip install ".[examples]"
    python examples/rank_sentences.py ["a query" ["a sentence" ...]]

The first run downloads the model (90 MB) from Hugging Face.
"""

import sys

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

import tensel
from tensel.runtime import Model

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How can I make my program run faster?"
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "Profile the code, then optimise its slowest loops.",
    "Our train was late because of snow.",
    "A compiler translates source code into machine instructions.",
    "She finished the marathon in under three hours.",
]


def encode(texts: list[str]) -> list:
    """Tokens, padded to the longest text: the compiled model takes any length."""
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if tokenizers.__version__.startswith("0."):  # which is what transformers 5 installs
        tokenizer.enable_padding()
        tokenizer.enable_truncation(512)
        return tokenizer.encode_batch(texts)
    tokenizer.padding, tokenizer.truncation = tokenizers.Padding(), tokenizers.Truncation(512)
    return tokenizer.compile().encode_batch(texts)


def tokenize(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The tokens' ids, and a mask that is 0 for the padding."""
    encodings = encode(texts)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    return ids, np.array([encoding.attention_mask for encoding in encodings], np.int64)


def embed(model: Model, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the direction of the mean of its tokens' vectors."""
    ids, mask = tokenize(texts)
    tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    pooled = (tokens * mask[:, :, None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main(query: str = QUERY, *sentences: str) -> None:
    model = tensel.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    candidates = list(sentences) or SENTENCES
    vectors = embed(model, [query, *candidates])
    similarities = vectors[1:] @ vectors[0]
    print(query)
    for index in np.argsort(-similarities):
        print(f"{similarities[index]:6.3f}  {candidates[index]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
