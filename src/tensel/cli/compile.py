"""`tensel compile` and `tensel export`."""

from pathlib import Path
from typing import Any

import click

from tensel.cli import models, options


@click.command()
@options.for_compiling
@options.output("The file to write; by default, the model's name with .tsl, in this folder.")
def compile(source: Path, output: Path | None, **settings: Any) -> None:
    """Compile a model and save it as one file.

    `tensel.load`, `tensel run`, `tensel bench` and `tensel export` take that file.
    """
    output = output or Path(source.with_suffix(".tsl").name)
    options.check_output(output, source)
    models.obtain(source, **settings).save(output)
    click.echo(f"Wrote {output}")


@click.command()
@options.for_compiling
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.",
)
@click.option(
    "--name", default="model", show_default=True, help="Starts each file's name and each symbol."
)
def export(source: Path, output: Path, name: str, **settings: Any) -> None:
    """Write a shared library, a C header and the weights.

    They need only the C library, and no compiler or linker is needed to make them.
    """
    models.obtain(source, **settings).export(output, name=name)
    click.echo(f"Wrote lib{name}.so, {name}.h and {name}.weights in {output}")
