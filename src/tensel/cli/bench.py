"""`tensel bench`."""

import time
from pathlib import Path

import click

from tensel.cli import models, options
from tensel.cli.report import duration, median_time

_WARM_UP_SECONDS = 0.2
_TIMED_SECONDS = 1.0


@click.command()
@options.model
@options.inputs
@options.shape("The size of a symbolic dimension in the inputs that are made up.")
@options.threads
@options.precision
@options.cache
def bench(
    source: Path,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    threads: int | None,
    precision: str,
    cache: bool,
) -> None:
    """Compile a model for any size and print the median time of a call.

    Each INPUT is a file as for `tensel run`. Inputs that no file gives are made up.
    """
    from tensel.cli import samples
    from tensel.cli.inputs import read
    from tensel.cli.values import heading, leaves

    given = read(inputs)
    start = time.perf_counter()
    model = models.obtain(source, threads=threads, precision=precision, cache=cache)
    compile_seconds = time.perf_counter() - start

    arguments = samples.complete(model, given, sizes)
    median_time(lambda: model.run(arguments), _WARM_UP_SECONDS)
    seconds, calls = median_time(lambda: model.run(arguments), _TIMED_SECONDS)
    for name, leaf in leaves(arguments):
        click.echo(f"input    {heading(name, leaf)}")
    click.echo(f"threads  {model.threads}")
    click.echo(f"compile  {duration(compile_seconds)}")
    click.echo(f"median   {duration(seconds)} over {calls} calls")
