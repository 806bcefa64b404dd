"""The command line. A command imports the compiler when it runs, so help is instant."""

import warnings
from typing import Any

import click

from tensel.cli.bench import bench
from tensel.cli.cache import cache
from tensel.cli.chat import chat
from tensel.cli.compile import compile, export
from tensel.cli.demo import demo
from tensel.cli.profile import profile
from tensel.cli.run import run
from tensel.cli.show import show
from tensel.error import TenselError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda text, *_, **__: click.echo(f"Note: {text}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on a closed pipe
        except (TenselError, OSError, MemoryError) as error:
            raise click.ClickException(str(error) or "out of memory") from error


@click.group(
    cls=_Commands,
    commands=[demo, compile, run, bench, profile, show, export, chat, cache],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tensel", message="tensel %(version)s")
def main() -> None:
    """Compile tensor programs to native code that takes any size.

    A MODEL is an .onnx or .pt2 file, a .py script or .json IR; or a .tsl file from `tensel
    compile`; `tensel chat` takes a language model. Start with `tensel demo`, and see `tensel
    COMMAND --help` for each command.
    """
