"""`tensel show`."""

import sys
from pathlib import Path

import click

from tensel.cli import options

# The driver's stages, named again so that help need not import it, and each one's language.
LANGUAGES = {"graph": "python", "fused": "python", "loops": "python", "llvm": "llvm", "asm": "gas"}


@click.command()
@options.model
@options.inputs
@click.option(
    "--stage",
    type=click.Choice(list(LANGUAGES)),
    default="graph",
    show_default=True,
    help="The graph before or after fusion, the scheduled loops, LLVM IR, or assembly.",
)
@options.shape()
@options.target
@options.precision
def show(
    source: Path,
    inputs: tuple[str, ...],
    stage: str,
    sizes: dict[str, int],
    target: str,
    precision: str,
) -> None:
    """Print a model at one stage of compilation.

    If its structure depends on its inputs, this is the variant for those of `tensel bench`.
    """
    from tensel import driver

    variant = _variant(source, inputs, sizes)
    text = driver.show(variant, stage, target, precision=precision, shapes=sizes or None).rstrip(
        "\n"
    )
    if not sys.stdout.isatty():
        click.echo(text)
        return

    from rich.console import Console
    from rich.syntax import Syntax

    # The theme takes the terminal's own colours, so it suits a light background too.
    highlighted = Syntax("", LANGUAGES[stage], theme="ansi_dark").highlight(text)
    highlighted.rstrip()
    Console().print(highlighted, soft_wrap=True)


def _variant(source: Path, inputs: tuple[str, ...], sizes: dict[str, int]) -> object:
    from tensel import driver
    from tensel.cli import samples
    from tensel.cli.inputs import read
    from tensel.frontend.onnx.importer import import_model
    from tensel.frontend.onnx.source import Source
    from tensel.frontend.sources import is_onnx

    given = read(inputs)
    if not is_onnx(source):
        return source
    first = import_model(Source(source), {}, (), {})
    if not first.needed and not (first.guards and given):
        return first.module
    click.echo("The model's structure depends on its inputs; this is one variant.", err=True)
    return driver.variant_for(source, lambda model: samples.complete(model, given, sizes))
