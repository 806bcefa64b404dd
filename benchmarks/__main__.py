"""The benchmark's command line."""

import signal
import sys

import click

from benchmarks import report
from benchmarks.engines import ONNX_RUNTIME, OPENVINO, TENSEL, TENSEL_AGAIN
from benchmarks.race import race
from benchmarks.suite import SUITE


@click.command(context_settings={"show_default": True})
@click.argument("models", nargs=-1, type=click.Choice(list(SUITE), case_sensitive=False))
@click.option("--threads", type=click.IntRange(min=1), default=report.cores(), help="Per engine.")
@click.option("--rounds", type=click.IntRange(min=5), default=12, help="Turns per engine and case.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.4, help="The length of a turn.")
def main(models: tuple[str, ...], threads: int, rounds: int, seconds: float) -> None:
    """Race Tensel against its peers, on all models or those named. Run nothing else meanwhile."""
    # Leave through the `finally` clauses, or stopped workers would outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not ONNX_RUNTIME.version:
        raise click.ClickException("ONNX Runtime is the reference: pip install onnxruntime")
    peers = [ONNX_RUNTIME, OPENVINO] if OPENVINO.version else [ONNX_RUNTIME]
    versions = ", ".join(f"{engine.name} {engine.version}" for engine in (TENSEL, *peers))
    click.echo(f"Machine: {report.machine()}.")
    click.echo(f"Engines: {versions}{'' if OPENVINO.version else '; OpenVINO is not installed'}.")
    click.echo(f"Float32, threads: {threads}, {rounds} rounds of {seconds:g} s.\n")

    engines = [*peers, TENSEL, TENSEL_AGAIN]
    results = {
        model: race(SUITE[model], engines, threads=threads, rounds=rounds, seconds=seconds)
        for model in models or SUITE
    }
    click.echo(report.tables(results, TENSEL.name))


if __name__ == "__main__":
    main()
