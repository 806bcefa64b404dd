"""What the benchmark's commands share: their flags, their peers and their heading."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import click

from benchmarks import report
from benchmarks.engines import ONNX_RUNTIME, OPENVINO, TENSEL, Engine
from benchmarks.suite import SUITE

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def models(*default: str, among: Collection[str] = SUITE) -> Decorator:
    return click.argument(
        "models",
        nargs=-1,
        type=click.Choice(list(among), case_sensitive=False),
        callback=lambda _context, _flag, given: list(dict.fromkeys(given or default or among)),
    )


threads = click.option(
    "--threads", type=click.IntRange(min=1), default=report.cores(), help="Per engine."
)
rounds = click.option(
    "--rounds", type=click.IntRange(min=5), default=10, help="Turns per engine and case."
)
seconds = click.option(
    "--seconds", type=click.FloatRange(min=0), default=0.3, help="The length of a turn."
)


def peers() -> list[Engine]:
    """Those that are installed. The first is the reference."""
    if not ONNX_RUNTIME.version:
        raise click.ClickException("ONNX Runtime is the reference: pip install onnxruntime")
    return [ONNX_RUNTIME, OPENVINO] if OPENVINO.version else [ONNX_RUNTIME]


def heading(
    others: Sequence[Engine],
    threads: object,
    turns: tuple[int, float] | None = None,
    precision: str = "float32",
) -> None:
    versions = ", ".join(f"{engine.name} {engine.version}" for engine in (TENSEL, *others))
    click.echo(f"Machine: {report.machine()}.")
    click.echo(f"Engines: {versions}{'' if OPENVINO.version else '; OpenVINO is not installed'}.")
    rounds, seconds = turns or (0, 0)
    timing = (f", {rounds} rounds" if rounds else "") + (f" of {seconds:g} s" if seconds else "")
    click.echo(f"{precision.capitalize()}, threads: {threads}{timing}.\n")
