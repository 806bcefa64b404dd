"""`tensel run`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tensel.cli import models, options
from tensel.error import ArgumentError


def _finite(_context: click.Context, _flag: click.Parameter, error: float | None) -> float | None:
    if error is not None and not 0 <= error < math.inf:
        raise click.BadParameter(f"{error} is not a finite number of 0 or more")
    return error


@click.command()
@options.model
@options.inputs
@options.output(
    "A .npz file for all outputs, or a .npy file for the only one. By default they print.",
    writable=True,
)
@click.option(
    "--extra-output",
    "extra_outputs",
    multiple=True,
    metavar="NAME",
    help="A tensor inside an ONNX model, to follow its own outputs. May be repeated.",
)
@click.option(
    "--check",
    "checks",
    is_flag=True,
    help="Compare with a reference. If outputs differ, name the first node that does, and fail.",
)
@click.option(
    "--reference",
    type=click.Choice(["onnx.reference", "onnxruntime"]),
    help="What --check compares with; by default, onnx.reference.",
)
@click.option(
    "--tolerance",
    type=float,
    callback=_finite,
    metavar="ERROR",
    help="The relative error that --check allows; by default 1e-4, or more for 16-bit floats.",
)
@options.shape()
@options.target
@options.threads
@options.precision
@options.cache
def run(
    source: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    extra_outputs: tuple[str, ...],
    checks: bool,
    reference: str | None,
    tolerance: float | None,
    **settings: Any,
) -> None:
    """Compile a model and run it on arrays from files.

    Each INPUT is a .npz file of arrays by name, NAME=FILE.npy, or a bare .npy file. That is for
    the input it is named after, or else for the next input not given otherwise.
    """
    from tensel.cli import arrays
    from tensel.cli.inputs import bind, read
    from tensel.cli.values import flatten, heading, leaves

    if output is not None and output.suffix.lower() not in (".npy", ".npz"):
        raise click.BadParameter(f"{output} must end in .npy or .npz", param_hint="-o")
    options.check_output(output, source)
    if not checks and (reference or tolerance is not None):
        raise click.UsageError("--reference and --tolerance need --check")
    if checks:
        from tensel.cli.check import check
        from tensel.driver.sources import is_onnx

        if not is_onnx(source):
            raise ArgumentError(
                "--check needs an ONNX model, since the references run nothing else"
            )

    given = read(inputs)
    model = models.obtain(source, extra_outputs=extra_outputs, **settings)
    if len(model.outputs) != 1:
        _check_npy_has_one_array(output, [spec.name for spec in model.outputs])
    arguments = bind(given, model)
    results = model.run(arguments)
    if output is not None:
        flat = flatten(results)
        _check_npy_has_one_array(output, list(flat))
        arrays.write(output, flat)
    for name, leaf in leaves(results):
        click.echo(heading(name, leaf))
        if output is None and not isinstance(leaf, str):
            click.echo(str(leaf))

    def rerun(names: Sequence[str]) -> dict[str, Any]:
        outputs = (*extra_outputs, *names)
        return models.obtain(source, extra_outputs=outputs, **settings).run(arguments)

    if checks:
        reference = reference or "onnx.reference"
        click.echo(check(source, arguments, results, rerun, reference, tolerance))


def _check_npy_has_one_array(output: Path | None, names: list[str]) -> None:
    if output is not None and output.suffix.lower() == ".npy" and len(names) != 1:
        raise ArgumentError(f"a .npy file holds one array, but the outputs are {names}: use .npz")
