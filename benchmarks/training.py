"""The command that races a training step, forward and backward, against PyTorch's own."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import click
import numpy as np

from benchmarks import options, report
from benchmarks.engines import EAGER, EXACT, Call, Engine
from benchmarks.exports import require_pytorch
from benchmarks.race import cores, relative_error, take_turns
from benchmarks.suite import Arrays
from benchmarks.worker import spawn

_CASES = {"BERT": "8x128", "GPT-2": "4x128", "ResNet-18": "16x224x224"}
_BACKENDS = {"PyTorch eager": None, "torch.compile": "inductor", "Tensel": "tensel"}
# A ReLU's gradient jumps where rounding moves its input across 0, so no two engines agree exactly.
# Tensel may be so many times as far from eager PyTorch as PyTorch's own backend is.
_SLACK = 3


def network(model: str, dropout: float) -> Any:
    """A model of transformers that gives a loss, with seeded weights."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    # Left open, the first step would set this, and the second be compiled again.
    task = {"problem_type": "single_label_classification"}
    if model == "BERT":
        rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        return hf.BertForSequenceClassification(hf.BertConfig(**rates, **task))
    if model == "GPT-2":
        rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
        return hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False, **rates))
    stages = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    return hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000, **stages, **task))


def batch(model: str) -> Arrays:
    random, (count, *sizes) = np.random.default_rng(0), map(int, _CASES[model].split("x"))
    if model == "ResNet-18":
        images = random.standard_normal([count, 3, *sizes], np.float32)
        return {"pixel_values": images, "labels": random.integers(1000, size=count)}
    ids = random.integers(30_000, size=[count, *sizes])
    labels = ids.copy() if model == "GPT-2" else random.integers(2, size=count)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "labels": labels}


def _step(backend: str | None, dropout: float, model: str, threads: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    module = network(model, dropout).train()
    run = torch.compile(module, backend=backend) if backend else module

    def call(inputs: Arrays) -> list[np.ndarray]:
        """Gives the loss, and the first elements of each parameter's gradient."""
        module.zero_grad()
        loss = run(**{name: torch.from_numpy(x) for name, x in inputs.items()}).loss
        loss.backward()
        samples = torch.cat([each.grad[0].flatten()[:64] for each in module.parameters()])
        return [loss.detach().numpy(), samples.numpy()]

    return call


@click.command()
@options.models(among=_CASES)
@options.threads
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns of four steps.")
@click.option("--dropout", default=0.1, help="The results are compared only where there is none.")
def training(models: list[str], threads: int, rounds: int, dropout: float) -> None:
    """Race a training step against eager PyTorch and torch.compile, and compare their memory."""
    require_pytorch("This")
    options.heading([EAGER], threads, (rounds, 0))
    times, peaks = {}, {}
    for model in models:
        racing = [
            Engine(name, "torch", partial(_step, backend, dropout))
            for name, backend in _BACKENDS.items()
        ]
        is_random = bool(dropout) and model != "ResNet-18"
        case = f"{model} {_CASES[model]}"
        times[case], peaks[case] = _race(racing, model, threads, rounds, is_random)
    click.echo(report.medians(times))
    click.echo("\n" + report.ratios(times, list(_BACKENDS)[:2]))
    click.echo("\n" + report.figures(["Peak memory, MB", *reversed(_BACKENDS)], peaks, ".0f"))


def _race(
    racing: list[Engine], model: str, threads: int, rounds: int, is_random: bool
) -> tuple[dict[str, float], list[float]]:
    """The time of a step, and the peak memory of the whole process, last engine first."""
    inputs = batch(model)
    with ExitStack() as stack:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        workers = [stack.enter_context(spawn(each.name)) for each in racing]

        def start(worker: Any, engine: Engine) -> Any:
            return worker.ask("first_result", engine, model, threads, inputs)[1]

        firsts = stack.enter_context(ThreadPoolExecutor(cores())).map(start, workers, racing)
        eager, *compiled = firsts
        if not is_random:
            theirs, ours = (relative_error(each, eager) for each in compiled)
            text = f"{model}: Tensel is {ours:.1e} from eager, and torch.compile {theirs:.1e}."
            if not ours <= max(EXACT, _SLACK * theirs):
                raise click.ClickException(text)
            click.echo(text + "\n")
        workers.reverse()
        seconds = take_turns(workers, inputs, rounds, 0)
        return seconds, [worker.ask("peak_so_far") / 1e6 for worker in workers]
