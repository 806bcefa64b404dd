"""The commands that race Tensel against PyTorch itself."""

import itertools
import tempfile
from functools import partial

import click
import numpy as np

from benchmarks import engines, options, report
from benchmarks.engines import (
    EAGER,
    TENSEL,
    TENSEL_BACKEND,
    TENSEL_FROZEN,
    TORCH_COMPILE,
    Call,
    Engine,
)
from benchmarks.exports import require_pytorch
from benchmarks.race import race
from benchmarks.suite import SUITE, Arrays, Entry
from benchmarks.variety import GPT2
from benchmarks.worker import spawn

_MODELS = {"BERT": SUITE["BERT"], "ResNet-50": SUITE["ResNet-50"], "GPT-2": GPT2}
_QUESTION, _TOKENS = "Explain in detail how a compiler turns source code into machine code.", 64

_SHARE_OF_BYTES = {"bfloat16": 1 / 2, "int8": 1 / 4}


@click.command()
@options.models(among=_MODELS)
@options.threads
@options.rounds
@options.seconds
def pytorch(models: list[str], threads: int, rounds: int, seconds: float) -> None:
    """Race both ways in from PyTorch against eager, torch.compile and Tensel's ONNX route."""
    require_pytorch("This")
    options.heading([EAGER], threads, (rounds, seconds))
    results, peers, backends = {}, [EAGER, TORCH_COMPILE], [TENSEL_BACKEND, TENSEL_FROZEN]
    for model in models:
        entry = _MODELS[model]
        with tempfile.TemporaryDirectory() as caches:
            racing = [engines.on_module(e, entry.path, caches) for e in (*peers, *backends)]
            racing += [exported := engines.tensel_exported(entry.path), TENSEL]
            results[model] = race(
                entry, racing, threads=threads, rounds=rounds, seconds=seconds, together=True
            )
    click.echo(report.medians(report.by_case(results, exported.name)))
    for subject in exported, *backends:
        times = report.by_case(results, subject.name)
        click.echo("\n" + report.ratios(times, [peer.name for peer in peers]))
    click.echo("\n" + report.errors(results, exported.name))


def _transformers(repository: str, threads: int) -> Call:
    import torch

    from benchmarks import exported_decoder

    torch.set_num_threads(threads)
    model, _ = exported_decoder.load(repository)

    def call(inputs: Arrays) -> list[np.ndarray]:
        prompt = torch.from_numpy(inputs["prompt"])[None]
        settings = {"do_sample": False, "max_new_tokens": _TOKENS, "eos_token_id": None}
        written = model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)
        return [written[0, prompt.shape[1] :].numpy()]

    return call


def _tensel(repository: str, threads: int, precision: str = "float32") -> Call:
    from benchmarks import exported_decoder

    model, _ = exported_decoder.load(repository)
    decoder = exported_decoder.compile_decoder(model, threads=threads, precision=precision)

    def call(inputs: Arrays) -> list[np.ndarray]:
        tokens = exported_decoder.generate(decoder, inputs["prompt"])
        return [np.array(list(itertools.islice(tokens, _TOKENS)))]

    return call


@click.command()
@click.argument("repository", required=False)
@options.threads
@options.rounds
def generate(repository: str | None, threads: int, rounds: int) -> None:
    """Race an exported decoder against `transformers`. In float32 the tokens must agree."""
    require_pytorch("This")
    from benchmarks import exported_decoder

    model, tokenizer = exported_decoder.load(
        repository := repository or exported_decoder.REPOSITORY
    )
    weights = sum(each.nbytes for each in model.parameters())
    prompt = np.array(exported_decoder.encode(tokenizer, _QUESTION))
    racing = [
        Engine("transformers", "transformers", _transformers),
        Engine("Tensel", "tensel", _tensel),
        *(
            Engine(f"Tensel {each}", "tensel", partial(_tensel, precision=each), tolerance=np.inf)
            for each in _SHARE_OF_BYTES
        ),
    ]
    options.heading(racing[:1], threads, (rounds, 0))
    entry = Entry(lambda: repository, {"text": lambda: {"prompt": prompt}})
    results = race(entry, racing, threads=threads, rounds=rounds, seconds=0, together=True)
    if results["Tensel"].error:
        raise click.ClickException("the tokens differ")
    with spawn("the limit") as probe:
        bandwidth = probe.ask("bandwidth", threads)
    rates = {name: _TOKENS / each.seconds["text"] for name, each in results.items()}
    rows = {}
    for name, rate in rates.items():
        fetched = rate * weights * _SHARE_OF_BYTES.get(name.removeprefix("Tensel "), 1)
        rows[name] = [
            rate,
            rate / rates["transformers"],
            rate / rates["Tensel"],
            fetched / bandwidth,
        ]
    click.echo(f"{repository}: {_TOKENS} tokens after a prompt of {len(prompt)}.\n")
    heading = [
        "Engine",
        "Tokens/s",
        "Over transformers",
        "Over Tensel",
        f"Share of {bandwidth / 1e9:.1f} GB/s",
    ]
    click.echo(report.figures(heading, rows, ".2f"))
