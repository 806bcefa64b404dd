"""The `llm` command: what is measured on each file, and the tables."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import click

from benchmarks import options, report
from benchmarks.llm.divergence import float32_logits
from benchmarks.llm.engines import ENGINES
from benchmarks.llm.files import FORMATS, MODELS, gguf_file
from benchmarks.llm.server import Server
from benchmarks.worker import Worker, spawn

MEASUREMENTS = ("start", "decode", "memory", "prompt", "divergence", "batch")

_PROMPT, _DEPTHS = 512, (1536, 32)  # The deeper comes first, as the session is then truncated.
_DECODED, _GENERATED = 16, 64  # tokens in a turn
_TEXT = Path(__file__).parents[1] / "sentences.txt"
# Openings that a model is unlikely to end within `_GENERATED` tokens, which would thin the batch.
_OPENINGS = [
    f"Once upon a time, a {who}"
    for who in ("king", "fox", "sailor", "robot", "farmer", "dragon", "child", "doctor")
]

_FIRST_TOKEN = """
import sys
from benchmarks import memory
from benchmarks.llm.engines import ENGINES
name, path, threads, prompt = sys.argv[1:]
engine = ENGINES[name](path, int(threads))
engine.generate([prompt], 1)
print(memory.peak(), flush=True)
"""


@dataclass(frozen=True)
class Table:
    """`columns` gives each one's format. The first is judged: `worst` is `min` or `max`."""

    title: str
    columns: dict[str, str]
    worst: Callable[[Iterable[float]], float]

    def cells(self, figures: Sequence[float]) -> list[str]:
        return [format(x, form) for x, form in zip(figures, self.columns.values(), strict=True)]

    def markdown(self, rows: dict[str, Sequence[float]]) -> str:
        lines = [[name, *self.cells(figures)] for name, figures in rows.items()]
        if len(rows) > 1:
            judged, blank = [row[0] for row in rows.values()], [""] * (len(self.columns) - 1)
            form = next(iter(self.columns.values()))
            if min(judged) > 0:
                lines.append(["geometric mean", format(geometric_mean(judged), form), *blank])
            lines.append(["worst", format(self.worst(judged), form), *blank])
        return report.table([self.title, *self.columns], lines)


_SPEEDS = {"Ratio": ".2f", "Tensel": ".1f", "llama.cpp": ".1f"}
_SHARES = {"Tensel's share": ".0%", "llama.cpp's share": ".0%"}
TABLES = {
    "prompt": Table(f"Prompt of {_PROMPT}, tokens/s", _SPEEDS, min),
    **{
        f"decode {depth}": Table(f"Decoding at {depth:,}, tokens/s", _SPEEDS | _SHARES, min)
        for depth in sorted(_DEPTHS)
    },
    "divergence": Table(
        "KL divergence from float32", {"Ratio": ".2f", "Tensel": ".5f", "llama.cpp": ".5f"}, max
    ),
    "batch": Table(
        f"{len(_OPENINGS)} prompts together, tokens/s",
        {"Tensel over one": ".2f", "llama.cpp over one": ".2f"} | _SPEEDS,
        min,
    ),
    "start": Table(
        "First token, s",
        {"Ratio, warm": ".2f", "Empty cache": ".2f", "Warm cache": ".2f", "llama.cpp": ".2f"},
        max,
    ),
    "memory": Table(
        "Peak memory, MB",
        dict.fromkeys(["Tensel past the file", "llama.cpp past the file", "File"], ".0f"),
        max,
    ),
}
# A key of `TABLES`, and the figures of a row.
Row = tuple[str, Sequence[float]]


@dataclass(frozen=True)
class Race:
    """The settings of a run."""

    measurements: Collection[str]
    threads: int
    rounds: int
    seconds: float

    def rows(self, model: str, path: Path) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TENSEL_CACHE_DIR"] = cache  # empty for each file
            compiling_peak = 0  # After "start" the cache is warm, so the worker compiles nothing.
            if "start" in self.measurements:
                with path.open("rb") as file:  # so that no engine waits for the disk
                    while file.read(2**24):
                        pass
                (cold, compiling_peak), (warm, _), (peer, _) = (
                    self._first_token(name, path) for name in ("Tensel", *ENGINES)
                )
                yield "start", [warm / peer, cold, warm, peer]
            if set(self.measurements) - {"start"}:
                with ExitStack() as stack:
                    workers = [stack.enter_context(spawn(name, Server)) for name in ENGINES]
                    for worker in workers:
                        worker.ask("load", worker.name, str(path), self.threads)
                    yield from self._rows_once_loaded(workers, model, path, compiling_peak)

    def _bandwidth(self) -> float:
        """In bytes a second. On a shared machine it drifts, so each case measures its own."""
        with spawn("the limit") as probe:
            return float(probe.ask("bandwidth", self.threads))

    def _first_token(self, engine: str, path: Path) -> tuple[float, int]:
        """The seconds from before Python starts, and the peak memory until then."""
        arguments = engine, path, str(self.threads), _OPENINGS[0]
        command, start = [sys.executable, "-c", _FIRST_TOKEN, *arguments], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=_TEXT.parents[1]) as process:
            peak, seconds = process.stdout.readline(), time.perf_counter() - start
        if process.returncode:
            raise click.ClickException(f"{engine} gave no first token from {path}")
        return seconds, int(peak)

    def _rows_once_loaded(
        self, workers: Sequence[Worker], model: str, path: Path, compiling_peak: int
    ) -> Iterator[Row]:
        peer = workers[-1]
        ids = peer.ask("call", "tokenize", _TEXT.read_text("utf-8"))
        # An untimed prompt warms the engine, and fills its session for decoding.
        if not {"decode", "memory", "prompt"}.isdisjoint(self.measurements):
            deep = "decode" in self.measurements or "memory" in self.measurements
            for worker in workers:
                worker.ask("call", "feed", ids[: max(_DEPTHS) if deep else _PROMPT])
        if "decode" in self.measurements:
            for depth in _DEPTHS:
                before = self._bandwidth()
                rates = self._take_turns(workers, "decode", depth, ids[depth : depth + _DECODED])
                limit = max(before, self._bandwidth()) / peer.ask("call", "bytes_per_token", depth)
                yield f"decode {depth}", [*_with_ratio(rates), *(x / limit for x in rates)]
        if "memory" in self.measurements:
            ours, theirs = (worker.ask("peak") for worker in workers)
            size = path.stat().st_size
            yield (
                "memory",
                [x / 1e6 for x in (max(ours, compiling_peak) - size, theirs - size, size)],
            )
        prompt = ids[:_PROMPT]
        if "prompt" in self.measurements:
            yield "prompt", _with_ratio(self._take_turns(workers, "prompt", prompt))
        if "divergence" in self.measurements:
            expected = float32_logits(model, prompt)
            yield (
                "divergence",
                _with_ratio([x.ask("divergence", prompt, expected) for x in workers]),
            )
        if "batch" in self.measurements:
            one, together = (self._generate(workers, x) for x in (_OPENINGS[:1], _OPENINGS))
            gains = (a / b for a, b in zip(together, one, strict=True))
            yield "batch", [*gains, *_with_ratio(together)]

    def _generate(self, workers: Sequence[Worker], prompts: Sequence[str]) -> list[float]:
        for worker in workers:
            worker.ask("generate", prompts, 2)  # a warm-up
        return self._take_turns(workers, "generate", prompts, _GENERATED)

    def _take_turns(self, workers: Sequence[Worker], *request: Any) -> list[float]:
        """Each worker's median answer. The order alternates, so that drift favours neither."""
        answers: dict[str, list[float]] = {worker.name: [] for worker in workers}
        deadline, rounds = time.perf_counter() + self.seconds, 0
        while rounds < self.rounds or time.perf_counter() < deadline:
            for worker in workers[:: -1 if rounds % 2 else 1]:
                answers[worker.name].append(worker.ask(*request))
            rounds += 1
        return list(map(median, answers.values()))


def _with_ratio(figures: Sequence[float]) -> list[float]:
    ours, theirs = figures
    return [ours / theirs, ours, theirs]


def _some_of(flag: str, name: str, among: Sequence[str], default: Sequence[str]) -> Any:
    choice = click.Choice(among, case_sensitive=False)
    return click.option(flag, name, type=choice, multiple=True, default=default, help="Repeatable.")


@click.command()
@options.models(among=MODELS)
@_some_of("--format", "formats", [*FORMATS, "F16"], FORMATS)
@_some_of("--measure", "measurements", MEASUREMENTS, MEASUREMENTS)
@options.threads
@click.option("--rounds", type=click.IntRange(min=1), default=2, help="The fewest turns of a case.")
@click.option(
    "--seconds", type=click.FloatRange(min=0), default=1.5, help="The least time for a case."
)
def llm(
    models: list[str],
    formats: Sequence[str],
    measurements: Sequence[str],
    threads: int,
    rounds: int,
    seconds: float,
) -> None:
    """Race llama.cpp on GGUF files. Each row also goes to standard error as it finishes."""
    if not find_spec("llama_cpp"):
        raise click.ClickException(
            "llama.cpp is the peer: CMAKE_ARGS=-DGGML_NATIVE=ON pip install llama-cpp-python"
        )
    files = {(model, form): gguf_file(model, form) for model in models for form in formats}
    click.echo(f"Machine: {report.machine()}.")
    click.echo(
        f"Engines: Tensel {version('tensel')}, llama-cpp-python {version('llama-cpp-python')}."
    )
    click.echo(f"Threads: {threads}.")
    race = Race(measurements, threads, rounds, seconds)
    results: dict[str, dict[str, Sequence[float]]] = {key: {} for key in TABLES}
    for (model, form), path in files.items():
        for key, figures in race.rows(model, path):
            table, results[key][f"{model} {form}"] = TABLES[key], figures
            named = "; ".join(map(" ".join, zip(table.columns, table.cells(figures), strict=True)))
            click.echo(f"{model} {form}: {table.title}: {named}", err=True)
    for key, rows in results.items():
        if rows:
            click.echo(f"\n{TABLES[key].markdown(rows)}")
