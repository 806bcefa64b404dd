"""`tensel show`."""

import sys
from pathlib import Path

import click

from tensel.cli import options

# The driver's stages, named again so that help need not import it, and each one's language.
LANGUAGES = {"graph": "python", "fused": "python", "loops": "python", "llvm": "llvm", "asm": "gas"}


@click.command()
@options.model
@click.option(
    "--stage",
    type=click.Choice(list(LANGUAGES)),
    default="graph",
    show_default=True,
    help="The graph before or after fusion, the scheduled loops, LLVM IR, or assembly.",
)
@options.shape()
def show(source: Path, stage: str, sizes: dict[str, int]) -> None:
    """Print a model at one stage of compilation."""
    from tensel import driver

    text = driver.show(source, stage, shapes=sizes or None).rstrip("\n")
    if not sys.stdout.isatty():
        click.echo(text)
        return

    from rich.console import Console
    from rich.syntax import Syntax

    # The theme takes the terminal's own colours, so it suits a light background too.
    highlighted = Syntax("", LANGUAGES[stage], theme="ansi_dark").highlight(text)
    highlighted.rstrip()
    Console().print(highlighted, soft_wrap=True)
