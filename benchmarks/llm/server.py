"""What the worker of one engine answers. Each timing is one turn, in tokens a second."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import memory
from benchmarks.llm.divergence import mean_divergence
from benchmarks.llm.engines import ENGINES


class Server:
    engine: Any

    def load(self, engine: str, path: str, threads: int) -> None:
        self.engine = ENGINES[engine](path, threads)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.engine, method)(*arguments)

    def peak(self) -> int:
        return memory.peak()

    def prompt(self, ids: Sequence[int]) -> float:
        self.engine.truncate(0)
        start = time.perf_counter()
        self.engine.feed(ids)
        return len(ids) / (time.perf_counter() - start)

    def decode(self, depth: int, ids: Sequence[int]) -> float:
        """Feeds tokens one at a time after the first `depth` of those that the session holds."""
        self.engine.truncate(depth - 1)
        self.engine.feed(ids[:1])  # untimed, to wake the threads and refill the caches
        start = time.perf_counter()
        for token in ids:
            self.engine.feed([token])
        return len(ids) / (time.perf_counter() - start)

    def generate(self, prompts: Sequence[str], tokens: int) -> float:
        """Counts the tokens that came, as a text may end before it has so many."""
        start = time.perf_counter()
        count = sum(map(len, self.engine.generate(prompts, tokens)))
        return count / (time.perf_counter() - start)

    def divergence(self, ids: Sequence[int], expected: Path) -> float:
        self.engine.truncate(0)
        return mean_divergence(np.load(expected, mmap_mode="r"), self.engine.all_logits(ids))
