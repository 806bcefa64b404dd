"""Fine-tunes MiniLM under `torch.compile`, to tell sentences from the same words shuffled.

    python examples/finetune_minilm.py [--compare]

The forward and the backward pass are each compiled once, for all lengths. With `--compare`, eager
PyTorch trains the same model from the same start, and both losses are shown.
"""

import argparse
import random
from collections.abc import Iterator

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding

REPOSITORY, BATCH, LEARNING_RATE = "sentence-transformers/all-MiniLM-L6-v2", 8, 2e-5
PHRASES = [
    ["the old sailor", "a child", "my neighbour", "every baker in town"],
    ["painted", "has found", "will never sell", "carried"],
    ["a red boat", "the piano", "two heavy boxes", "her letters"],
    ["", "at dawn", "before the storm came", "with great care"],
]


def batches(count: int) -> Iterator[BatchEncoding]:
    tokenizer, draws = AutoTokenizer.from_pretrained(REPOSITORY), random.Random(0)
    for _ in range(count):
        labels, texts = [draws.randrange(2) for _ in range(BATCH)], []
        for is_shuffled in labels:
            words = " ".join(map(draws.choice, PHRASES)).split()
            texts.append(" ".join(draws.sample(words, len(words)) if is_shuffled else words))
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        batch["labels"] = torch.tensor(labels)
        yield batch


def losses(steps: int, is_compiled: bool) -> Iterator[float]:
    torch.manual_seed(0)
    # Tensel's random numbers are not PyTorch's, so only runs without dropout can be compared.
    model = AutoModelForSequenceClassification.from_pretrained(
        REPOSITORY,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        problem_type="single_label_classification",
        num_labels=2,
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    run = torch.compile(model, backend="tensel", dynamic=True) if is_compiled else model
    for batch in batches(steps):
        loss = run(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--compare", action="store_true", help="train in eager PyTorch too")
    runs = [losses(100, is_compiled=True)]
    runs += [losses(100, is_compiled=False)] if parser.parse_args().compare else []
    for step, found in enumerate(zip(*runs, strict=True), 1):
        if step == 1 or step % 10 == 0:
            print(f"{step:3}", *(f"{loss:.6f}" for loss in found))


if __name__ == "__main__":
    main()
