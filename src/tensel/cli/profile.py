"""`tensel profile`."""

import json
from functools import partial
from pathlib import Path

import click

from tensel.cli import options
from tensel.cli.report import duration

_TIMED_SECONDS = 1.0


@click.command()
@options.for_timing
@click.option("--calls", "each_call", is_flag=True, help="List every call of a kernel, in order.")
@click.option(
    "--trace",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write one run to this file, as a Chrome trace.",
)
def profile(
    source: Path,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    target: str,
    threads: int | None,
    precision: str,
    each_call: bool,
    trace: Path | None,
) -> None:
    """Print each kernel's shapes, time and speed, on a CPU beside the machine's limits.

    Each INPUT is a file as for `tensel run`. Inputs that no file gives are made up.
    """
    from tensel.cli import samples
    from tensel.cli.inputs import read
    from tensel.cli.profiling import limits, views
    from tensel.cli.profiling.calls import compile_traced, take_profile
    from tensel.runtime.formats.files import replacing

    options.check_output(trace, source, "--trace")
    given = read(inputs)
    model, tracer = compile_traced(source, target, threads=threads, precision=precision)
    arguments = samples.complete(model, given, sizes)
    taken = take_profile(tracer, partial(model.run, arguments), _TIMED_SECONDS)
    has_integers = any(call.work.is_integer for call in taken.calls)
    is_gpu = target.startswith("cuda")
    most = None if is_gpu else limits.measure(model.threads, has_integers=has_integers)
    if trace is not None:
        with replacing(trace) as file:
            file.write(json.dumps(views.chrome_trace(taken, most)).encode())

    samples.print_setup(model, arguments, target)
    if most:
        integers = f", {most.integer_operations / 1e9:.0f} GOP/s in int8" * has_integers
        bandwidth = f"{most.bytes / 1e9:.1f} GB/s"
        click.echo(f"limits   {most.operations / 1e9:.0f} GFLOP/s{integers}, {bandwidth}")
    else:
        least = duration(limits.shortest_call(target))
        click.echo(f"launch   {least} of each call of a kernel is for launching it and waiting")
    click.echo(f"median   {duration(taken.seconds)} over {taken.runs} calls\n")
    click.echo("\n".join(views.table(taken, most, each_call)))
