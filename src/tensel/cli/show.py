"""`tensel show`."""

import sys
from pathlib import Path

import click

from tensel.cli import options
from tensel.reporting.highlighting import print_highlighted

# The language of each of the driver's stages. They are repeated here so that `--help` need not
# import the driver.
LANGUAGES = {"graph": "python", "fused": "python", "loops": "python", "llvm": "llvm", "asm": "gas"}


@click.command()
@options.model
@options.inputs
@click.option(
    "--stage",
    type=click.Choice(list(LANGUAGES)),
    default="graph",
    show_default=True,
    help="The graph before or after fusion, the scheduled loops, LLVM IR, or assembly or PTX.",
)
@click.option(
    "--html", is_flag=True, help="Make one page of the graphs, the kernels and their code instead."
)
@options.output("Write to this file, not to standard output.")
@options.shape()
@options.target
@options.precision
def show(
    source: Path,
    inputs: tuple[str, ...],
    stage: str,
    html: bool,
    output: Path | None,
    sizes: dict[str, int],
    target: str,
    precision: str,
) -> None:
    """Print a model at one stage of compilation, or as a web page.

    If its structure depends on its inputs, this is the variant for those of `tensel bench`.
    """
    from tensel.driver import inspection
    from tensel.runtime.formats.files import replacing

    options.check_output(output, source)
    variant = _variant(source, inputs, sizes)
    if html:
        from tensel.cli.page import page
        from tensel.driver.options import options_of

        parts = inspection.all_stages(variant, options_of(target, precision, sizes))
        text = page(click.format_filename(source.name), f"{target}, {precision}", *parts)
    else:
        text = inspection.show(variant, stage, target, precision=precision, shapes=sizes)
        text = text.rstrip("\n")
    if output:
        with replacing(output) as file:
            file.write(f"{text}\n".encode())
    elif html:
        click.echo(text.encode())
    elif sys.stdout.isatty():
        print_highlighted(
            text, "ptx" if stage == "asm" and target.startswith("cuda") else LANGUAGES[stage]
        )
    else:
        click.echo(text)


def _variant(source: Path, inputs: tuple[str, ...], sizes: dict[str, int]) -> object:
    """What to show: the source, or a variant if an ONNX model's structure depends on its inputs."""
    from tensel.cli import samples
    from tensel.cli.inputs import read
    from tensel.driver import inspection
    from tensel.driver.sources import is_onnx
    from tensel.frontend.onnx.importer import import_model
    from tensel.frontend.onnx.source import Source

    given = read(inputs)
    if not is_onnx(source):
        return source
    first = import_model(Source(source), {}, (), {})
    if not first.needed and not (first.guards and given):
        return first.module
    click.echo("The model's structure depends on its inputs; this is one variant.", err=True)
    return inspection.variant_for(source, lambda model: samples.complete(model, given, sizes))
