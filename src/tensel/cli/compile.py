"""`tensel compile` and `tensel export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensel.cli import models, options

if TYPE_CHECKING:
    from tensel.runtime import Model

_examples = click.option(
    "--example",
    "examples",
    multiple=True,
    metavar="FILE",
    help="A .npz file of inputs, for a model that is specialised as it is called. May be repeated.",
)


def _specialized(source: Path, examples: tuple[str, ...], **settings: Any) -> Model:
    """The model, after a call with each example."""
    from tensel.cli import inputs

    given = [inputs.read([each]) for each in examples]
    model = models.obtain(source, **settings)
    for each in given:
        model.run(inputs.bind(each, model))
    return model


@click.command()
@options.for_compiling
@_examples
@options.output("The file to write; by default, the model's name with .tsl, in this folder.")
def compile(source: Path, output: Path | None, **settings: Any) -> None:
    """Compile a model and save it as one file.

    `tensel.load`, `tensel run`, `tensel bench` and `tensel export` take that file.
    """
    output = output or Path(source.with_suffix(".tsl").name)
    options.check_output(output, source)
    _specialized(source, **settings).save(output)
    click.echo(f"Wrote {output}")


@click.command()
@options.for_compiling
@_examples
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
    _specialized(source, **settings).export(output, name=name)
    click.echo(f"Wrote lib{name}.so, {name}.h and {name}.weights in {output}")
