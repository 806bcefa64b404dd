"""The arguments and flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

model = click.argument(
    "source", metavar="MODEL", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)

inputs = click.argument("inputs", metavar="[INPUT]...", nargs=-1)

threads = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Threads to run on; by default, one for each core.",
)

precision = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16", "int8"]),
    default="float32",
    show_default=True,
    help="The precision of matmuls. The lower ones are faster, and less accurate.",
)

target = click.option(
    "--target",
    default="host",
    show_default=True,
    help="The processor: host, x86-64, x86-64-v2 to -v4 or aarch64; add extensions with +. "
    "Or a GPU: cuda, cuda:sm_80 or cuda:sm_90a.",
)

cache = click.option(
    "--no-cache",
    "cache",
    flag_value=False,
    default=True,
    help="Neither read nor write the disk cache.",
)


def _sizes(_context: click.Context, _flag: click.Parameter, given: list[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for item in given:
        name, _, size = item.rpartition("=")
        if not name or not size.isdecimal():
            raise click.BadParameter(f"{item!r} is not NAME=SIZE, such as batch=8")
        if sizes.setdefault(name, int(size)) != int(size):
            raise click.BadParameter(f"{name!r} is given two sizes")
    return sizes


def shape(help: str = "Compile for this size of a symbolic dimension alone.") -> _Decorator:
    return click.option(
        "--shape",
        "sizes",
        multiple=True,
        metavar="NAME=SIZE",
        callback=_sizes,
        help=f"{help} May be repeated.",
    )


def _together(*decorators: _Decorator) -> _Decorator:
    """One decorator that has the effect of these, written one below the other."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_sample_shape = shape("The size of a symbolic dimension in the inputs that are made up.")

for_compiling = _together(model, shape(), target, precision, cache)
for_timing = _together(model, inputs, _sample_shape, target, threads, precision)


def output(help: str, writable: bool = False) -> _Decorator:
    """The file that a command writes. With `writable`, a read-only one is refused."""
    file = click.Path(dir_okay=False, readable=False, writable=writable, path_type=Path)
    return click.option("-o", "--output", type=file, help=help)


def check_output(path: Path | None, source: Path, flag: str = "-o") -> None:
    """Refuses a bad output path before the compilation starts."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist", param_hint=flag)
    if path.exists() and path.samefile(source):
        raise click.BadParameter(f"{path} is the model itself", param_hint=flag)
