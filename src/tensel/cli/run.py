"""`tensel run`."""

from pathlib import Path

import click

import tensel
from tensel.cli import options
from tensel.cli.report import describe
from tensel.error import ArgumentError


def _writable(_context: click.Context, _flag: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in (".npy", ".npz"):
        raise click.BadParameter(f"{path} must end in .npy or .npz")
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist")
    return path


@click.command()
@options.model
@options.inputs
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    callback=_writable,
    help="A .npz file for all outputs, or a .npy file for the only one. By default they print.",
)
@options.shape()
@options.threads
def run(
    source: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    sizes: dict[str, int],
    threads: int | None,
) -> None:
    """Compile a model and run it on arrays from files.

    Each INPUT is a .npz file of arrays by name, NAME=FILE.npy, or a bare .npy file. That is for
    the input it is named after, or else for the next input not given otherwise.
    """
    from tensel.cli import arrays
    from tensel.cli.inputs import bind, read, signature

    given = read(inputs)
    model = tensel.compile(source, threads=threads, shapes=sizes or None)
    names = [spec.name for spec in model.outputs]
    if output is not None and output.suffix.lower() == ".npy" and len(names) != 1:
        raise ArgumentError(f"a .npy file holds one array, but the outputs are {names}: use .npz")
    results = model.run(bind(given, signature(model)))
    if output is not None:
        arrays.write(output, results)
    for name, array in results.items():
        click.echo(describe(name, array))
        if output is None:
            click.echo(str(array))
