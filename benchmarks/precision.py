"""The commands that set the speed of low precision beside its error against float32."""

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import click

from benchmarks import options, report
from benchmarks.engines import (
    LOSSY,
    ONNX_RUNTIME,
    OPENVINO,
    OPENVINO_BFLOAT16,
    TENSEL,
    on_file,
    tensel_in,
)
from benchmarks.quantized import QUANTIZED
from benchmarks.race import race, relative_error
from benchmarks.suite import SUITE, label

_EXAMPLE = Path(__file__).parents[1] / "examples" / "rank_sentences.py"
_SENTENCES = Path(__file__).with_name("sentences.txt")
# In low precision, the largest error of one input says little about the next.
_SEEDS = 20


def _instructions() -> str:
    from tensel.target import Target
    from tensel.target.dot_products import dot_instructions

    names = (f"{dot.left} by {dot.right}" for dot in dot_instructions(Target()))
    return f"Dot products: {', '.join(names) or 'none'}.\n"


@click.command()
@click.argument("precision", type=click.Choice(["bfloat16", "int8"]))
@options.models()
@options.threads
@options.rounds
@options.seconds
def precision(precision: str, models: list[str], threads: int, rounds: int, seconds: float) -> None:
    """Race a lower precision against float32, and bfloat16 against OpenVINO's."""
    reference, lowered = options.peers()[0], tensel_in(precision)
    peers = [OPENVINO_BFLOAT16] * (precision == "bfloat16" and bool(OPENVINO.version))
    options.heading([reference, *peers], threads, (rounds, seconds), precision)
    click.echo(_instructions())
    run = partial(
        race, threads=threads, rounds=rounds, seconds=seconds, together=True, seeds=_SEEDS
    )
    results = {label(m): run(SUITE[m], [reference, *peers, TENSEL, lowered]) for m in models}
    times = report.by_case(results, lowered.name)
    click.echo(f"{report.medians(times)}\n\n{report.ratios(times)}\n")
    click.echo(f"{report.errors(results, lowered.name)}\n")
    click.echo(report.mean_errors(results, lowered.name, _SEEDS))


@click.command()
@options.models()
@options.threads
def emulated(models: list[str], threads: int) -> None:
    """Find bfloat16's error with AVX-512 BF16, on a processor that need not have it."""
    from benchmarks.emulation import in_bfloat16

    rows = {}
    for model in models:
        path, cases = SUITE[model].path(), SUITE[model].cases.values()
        exact, lowered = ONNX_RUNTIME.load(path, threads), in_bfloat16(path, threads)
        errors = [
            max(relative_error([*lowered.run(x).values()], [*exact(x)]) for x in inputs)
            for inputs in ([make(seed) for make in cases] for seed in range(_SEEDS))
        ]
        rows[label(model)] = [errors[0], fmean(errors)]
    heading = ["Largest relative error", "Timed input", f"Mean of {_SEEDS} inputs"]
    click.echo(report.figures(heading, rows, ".1e"))


@click.command()
@options.models(among=QUANTIZED)
@options.threads
@options.rounds
@options.seconds
def quantized(models: list[str], threads: int, rounds: int, seconds: float) -> None:
    """Race ONNX Runtime on quantised files. Errors are against the float32 file."""
    reference, results = replace(options.peers()[0], name="ONNX Runtime float32"), {}
    options.heading([ONNX_RUNTIME], threads, (rounds, seconds), "quantised")
    click.echo(_instructions())
    for model in models:
        original, find = QUANTIZED[model]
        racing = [replace(on_file(e, find()), tolerance=LOSSY) for e in (ONNX_RUNTIME, TENSEL)]
        results[model] = race(
            SUITE[original],
            [reference, *racing],
            threads=threads,
            rounds=rounds,
            seconds=seconds,
            together=True,
        )
    times = report.by_case(results, TENSEL.name)
    click.echo(f"{report.medians(times)}\n\n{report.ratios(times)}\n")
    click.echo(report.errors(results, TENSEL.name))


@click.command()
def embeddings() -> None:
    """Compare MiniLM's sentence embeddings in each precision with those in float32."""
    import tensel

    embed, path = runpy.run_path(str(_EXAMPLE))["embed"], SUITE["MiniLM"].path()
    sentences = _SENTENCES.read_text("utf-8").splitlines()
    models = {each: tensel.compile(path, precision=each) for each in ("bfloat16", "int8")}
    models["the quantised file"] = tensel.compile(QUANTIZED["MiniLM-dynamic"][1]())
    exact, rows = embed(tensel.compile(path), sentences), {}
    for name, model in models.items():
        cosines = (embed(model, sentences) * exact).sum(axis=1)
        rows[name] = [cosines.mean(), cosines.min()]
    click.echo(_instructions())
    click.echo(
        report.figures([f"Cosine over {len(sentences)} sentences", "Mean", "Least"], rows, ".5f")
    )
