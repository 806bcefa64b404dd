"""Races decoding on a GPU against transformers with torch.compile. Nothing is downloaded.

Each contestant has a process of its own. All compile at once, and are then timed in turn. They are
fed the same tokens one by one, and bring the likeliest next token to the host after each.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import click
import numpy as np

from benchmarks import report
from benchmarks.gpu import _gpu_and_pytorch

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
PEER = "transformers, compiled"
_PRECISIONS = {"Tensel bfloat16": None, "Tensel int4": "int4"}


class Pass(NamedTuple):
    """The decoding of some tokens after a prompt."""

    seconds_per_token: float
    last_logits: np.ndarray


# From the model's folder, a prompt and the tokens after it: a function that makes one pass.
Loader = Callable[[str, np.ndarray, np.ndarray], Callable[[], Pass]]


def save_seeded(folder: str, sizes: Mapping[str, Any]) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    model.to(torch.bfloat16).save_pretrained(folder)


def load_tensel(
    precision: str | None, folder: str, prompt: np.ndarray, tokens: np.ndarray
) -> Callable[[], Pass]:
    from tensel import llm

    session = llm.load(folder, "cuda", precision=precision).session()
    session.feed(prompt)

    def decode() -> Pass:
        session.truncate(len(prompt))
        start = time.perf_counter()
        for token in tokens.tolist():
            (logits := session.feed([token])).argmax()
        return Pass((time.perf_counter() - start) / len(tokens), logits)

    return decode


def load_transformers(
    device: str, folder: str, prompt: np.ndarray, tokens: np.ndarray
) -> Callable[[], Pass]:
    """Its static cache is just long enough, and its loop has none of the costs of `generate`."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    model: Any = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    model, length = model.to(device).eval(), len(prompt) + len(tokens)
    cache = transformers.StaticCache(config=model.config, max_cache_len=length)
    ids = torch.tensor(np.concatenate([prompt, tokens]), device=device)[None]
    steps = [
        (ids[:, [at]], torch.tensor([[at]], device=device)) for at in range(len(prompt), length)
    ]

    @torch.compile(mode="reduce-overhead")
    def step(token: Any, position: Any) -> tuple[Any, Any]:
        logits = model(token, position_ids=position, past_key_values=cache).logits[0, -1]
        return logits, logits.argmax()

    def decode() -> Pass:
        cache.reset()
        model(ids[:, : len(prompt)], past_key_values=cache, logits_to_keep=1).logits.sum().item()
        start = time.perf_counter()
        for token, position in steps:
            logits, likeliest = step(token, position)
            likeliest.item()
        return Pass((time.perf_counter() - start) / len(steps), logits.float().cpu().numpy())

    return decode


def _serve(connection: Connection, load: Callable[[], Callable[[], Pass]], caches: str) -> None:
    """Sends the seconds to the end of the first pass, and then a pass for each request."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = caches
    os.environ |= {"TENSEL_CACHE_MB": "0", "CUDA_CACHE_DISABLE": "1"}
    start = time.perf_counter()
    (decode := load())()
    connection.send(time.perf_counter() - start)
    while connection.recv():
        connection.send(decode())


@contextmanager
def _started(load: Callable[[], Callable[[], Pass]]) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    own, theirs = context.Pipe()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches, own:
        with theirs:
            (process := context.Process(target=_serve, args=(theirs, load, caches))).start()
        try:
            yield own
        finally:
            process.kill()
            process.join()


def _first_answer(connection: Connection, deadline: float) -> float | None:
    try:
        return connection.recv() if connection.poll(max(deadline - time.monotonic(), 0)) else None
    except EOFError:  # The process has printed its error.
        return None


def race(
    folder: str,
    loaders: Mapping[str, Loader],
    inputs: Mapping[int, tuple[np.ndarray, np.ndarray]],
    rounds: int,
    patience: float,
) -> tuple[dict[tuple[int, str], float], dict[tuple[int, str], list[Pass]]]:
    """By depth and name: the seconds to start, and the passes. Late starters are left out."""
    deadline = time.monotonic() + patience
    with ExitStack() as everything:
        scopes = {
            (depth, name): everything.enter_context(ExitStack())
            for depth in inputs
            for name in loaders
        }
        workers = {
            (depth, name): scope.enter_context(
                _started(partial(loaders[name], folder, *inputs[depth]))
            )
            for (depth, name), scope in scopes.items()
        }
        starts = {}
        for key, worker in workers.items():
            if (seconds := _first_answer(worker, deadline)) is None:
                scopes[key].close()
            else:
                starts[key] = seconds
        passes: dict[tuple[int, str], list[Pass]] = {key: [] for key in starts}
        for _ in range(rounds):
            for key, done in passes.items():
                workers[key].send(True)
                done.append(workers[key].recv())
    return starts, passes


def rows(
    starts: Mapping[tuple[int, str], float], passes: Mapping[tuple[int, str], list[Pass]]
) -> Iterator[list[str]]:
    medians = {
        key: statistics.median(each.seconds_per_token for each in done)
        for key, done in passes.items()
    }
    for (depth, name), seconds in medians.items():
        comparison = ["", ""]
        if name != PEER and (peer := (depth, PEER)) in passes:
            own, theirs = passes[depth, name][-1].last_logits, passes[peer][-1].last_logits
            difference = np.linalg.norm(own - theirs) / np.linalg.norm(theirs)
            comparison = [f"{medians[peer] / seconds:.2f}", f"{difference:.1e}"]
        yield [str(depth), name, f"{1 / seconds:.0f}", *comparison, f"{starts[depth, name]:.1f}"]


def compare(
    sizes: Mapping[str, Any],
    peer_device: str,
    depths: Sequence[int],
    tokens: int,
    rounds: int,
    patience: float,
) -> None:
    loaders: dict[str, Loader] = {PEER: partial(load_transformers, peer_device)}
    loaders |= {name: partial(load_tensel, each) for name, each in _PRECISIONS.items()}
    draw = partial(np.random.default_rng(0).integers, 0, sizes["vocab_size"])
    inputs = {depth: (draw(depth), draw(tokens)) for depth in depths}
    with tempfile.TemporaryDirectory() as folder:
        save_seeded(folder, sizes)
        starts, passes = race(folder, loaders, inputs, rounds, patience)
    heading = ["Depth", "Engine", "Tokens a second", "Speed over the peer"]
    heading += ["Logits' distance from the peer's", "Load and first pass, s"]
    click.echo(report.table(heading, rows(starts, passes)))
    if missing := [
        f"{x} at {depth}" for depth in depths for x in loaders if (depth, x) not in starts
    ]:
        raise click.ClickException(f"no result for {'; '.join(missing)}")


@click.command("llm-gpu")
@click.option("--depth", "depths", type=click.IntRange(1), multiple=True, default=[32, 1536])
@click.option("--tokens", type=click.IntRange(1), default=64, help="Decoded in each round.")
@click.option("--rounds", type=click.IntRange(1), default=7)
@click.option("--patience", default=900.0, help="The seconds that the engines have to compile.")
def llm_gpu(depths: Sequence[int], tokens: int, rounds: int, patience: float) -> None:
    """Race decoding on a GPU against transformers with torch.compile and a static cache."""
    click.echo(f"Machine: {_gpu_and_pytorch()}; {report.machine()}.")
    click.echo(
        f"A seeded model with the sizes of SmolLM2-135M. The peer is transformers "
        f"{version('transformers')} in bfloat16. Medians of {rounds} rounds of {tokens} tokens.\n"
    )
    compare(SMOLLM2_135M, "cuda", depths, tokens, rounds, patience)


if __name__ == "__main__":
    llm_gpu()
