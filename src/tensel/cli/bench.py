"""`tensel bench`."""

import time
from pathlib import Path
from typing import Any

import click

from tensel.cli import models, options
from tensel.cli.report import duration, median_time

_WARM_UP_SECONDS = 0.2
_TIMED_SECONDS = 1.0


@click.command()
@options.for_timing
@options.cache
def bench(source: Path, inputs: tuple[str, ...], sizes: dict[str, int], **settings: Any) -> None:
    """Compile a model for any size and print the median time of a call.

    Each INPUT is a file as for `tensel run`. Inputs that no file gives are made up.
    """
    from tensel.cli import samples
    from tensel.cli.inputs import read

    given = read(inputs)
    start = time.perf_counter()
    model = models.obtain(source, **settings)
    compile_seconds = time.perf_counter() - start

    arguments = samples.complete(model, given, sizes)
    median_time(lambda: model.run(arguments), _WARM_UP_SECONDS)
    seconds, calls = median_time(lambda: model.run(arguments), _TIMED_SECONDS)
    samples.print_setup(model, arguments, settings["target"])
    click.echo(f"compile  {duration(compile_seconds)}")
    click.echo(f"median   {duration(seconds)} over {calls} calls")
