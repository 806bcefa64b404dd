"""`tensel bench`."""

import time
from pathlib import Path

import click

import tensel
from tensel.cli import options
from tensel.cli.report import describe, duration, median_time
from tensel.error import TenselError

_WARM_UP_SECONDS = 0.2
_TIMED_SECONDS = 1.0


@click.command()
@options.model
@options.inputs
@options.shape("The size of a symbolic dimension in the inputs that are made up.")
@options.threads
def bench(
    source: Path, inputs: tuple[str, ...], sizes: dict[str, int], threads: int | None
) -> None:
    """Compile a model for any size and print the median time of a call.

    Each INPUT is a file as for `tensel run`. Inputs that no file gives are made up.
    """
    from tensel.cli import samples
    from tensel.cli.inputs import bind, read, signature

    given = read(inputs)
    start = time.perf_counter()
    model = tensel.compile(source, threads=threads)
    compile_seconds = time.perf_counter() - start

    specs = signature(model)
    bound = bind(given, specs)
    sizes, unsized = samples.solve(specs, bound, sizes)
    if unsized:
        click.echo(f"Taking 1 for {unsized}; --shape NAME=SIZE sets a size.", err=True)
    absent = [spec for spec in specs if spec.name not in bound]
    # 1 is a good mask and divisor, and an index into any table but one of a single row.
    arguments = bound | samples.make(absent, sizes, integer=1)
    try:
        model.run(arguments)
    except TenselError:
        arguments = bound | samples.make(absent, sizes, integer=0)
        model.run(arguments)

    median_time(lambda: model.run(arguments), _WARM_UP_SECONDS)
    seconds, calls = median_time(lambda: model.run(arguments), _TIMED_SECONDS)
    for spec in specs:
        click.echo(f"input    {describe(spec.name, arguments[spec.name])}")
    click.echo(f"threads  {model.threads}")
    click.echo(f"compile  {duration(compile_seconds)}")
    click.echo(f"median   {duration(seconds)} over {calls} calls")
