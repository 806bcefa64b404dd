"""`tensel chat`."""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tensel.cli import options
from tensel.cli.report import duration
from tensel.error import ArgumentError

if TYPE_CHECKING:
    from tensel.llm.model import Stream

# A terminal would obey these, so a model's text is shown there without them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("--system", metavar="TEXT", help="The system prompt.")
@click.option(
    "--precision",
    type=click.Choice(["int8", "int4"]),
    help="Quantise the weights as they load; by default they stay as they are stored.",
)
@options.target
@options.threads
@click.option(
    "--context",
    type=click.IntRange(min=1),
    metavar="N",
    help="The most tokens in the chat; by default, as many as the model was made for.",
)
@click.option(
    "--max-tokens", type=click.IntRange(min=1), metavar="N", help="The most tokens in an answer."
)
@click.option(
    "--temperature",
    type=click.FloatRange(min=0),
    metavar="T",
    help="By default 0, the likeliest token; or 1 with --top-k, --top-p or --seed.",
)
@click.option(
    "--top-k", type=click.IntRange(min=0), metavar="N", help="Sample the N likeliest tokens."
)
@click.option(
    "--top-p",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="P",
    help="Sample the likeliest tokens whose probabilities add up to P.",
)
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Makes sampling repeatable.")
def chat(
    source: str,
    system: str | None,
    precision: str | None,
    target: str,
    threads: int | None,
    context: int | None,
    **sampling: Any,
) -> None:
    """Chat with a language model: a hub name, a folder or a .gguf file.

    Each line of input is a message. Ctrl-C stops an answer, the line /clear starts a new chat,
    and the end of the input (Ctrl-D) leaves.
    """
    from tensel.llm.loading import load

    model = load(source, target, precision=precision, context=context, threads=threads)
    opening = [] if system is None else [{"role": "system", "content": system}]
    history, is_interactive = opening, sys.stdin.isatty()
    for line in _typed_lines() if is_interactive else sys.stdin:
        text = line.removeprefix("\ufeff").rstrip("\r\n")
        if text.strip() == "/clear":
            history = opening
        elif text.strip():
            messages = [*history, {"role": "user", "content": text}]
            try:
                stream = model.stream(messages, **sampling)
            except ArgumentError as error:
                if not is_interactive:
                    raise
                click.echo(f"Error: {error}. /clear starts a new chat.", err=True)
            else:
                history = [*messages, {"role": "assistant", "content": _show_answer(stream)}]


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - it gives `input` editing keys, where the system has it

    while True:
        try:
            if sys.stdout.isatty():
                yield input("> ")
            else:  # The answers are being saved, so the prompt stays out of them.
                click.echo("> ", nl=False, err=True)
                yield input()
        except (EOFError, KeyboardInterrupt):
            click.echo(err=True)
            return


def _show_answer(stream: Stream[str]) -> str:
    """Prints an answer as it comes, and then its speed. Returns all of it that was generated."""
    (completion,), pieces = stream.completions, []
    is_terminal, start = sys.stdout.isatty(), time.perf_counter()
    first_time, first_count = None, 0
    with contextlib.closing(stream), contextlib.suppress(KeyboardInterrupt):
        for piece in stream:
            if first_time is None:
                first_time, first_count = time.perf_counter(), len(completion.generated)
            pieces.append(piece)
            click.echo(_CONTROL_CHARACTERS.sub("", piece) if is_terminal else piece, nl=False)
    end, count = time.perf_counter(), len(completion.generated)
    facts = [f"{count} token{'s' * (count != 1)}"]
    if first_time is not None:
        facts.append(f"first after {duration(first_time - start)}")
        if count > first_count:
            facts.append(f"{(count - first_count) / (end - first_time):.1f} tokens/s")
    if completion.finish_reason != "stop":
        facts.append("cut at the limit" if completion.finish_reason else "interrupted")
    click.echo()
    click.secho(f"[{', '.join(facts)}]", dim=True, err=True)
    return "".join(pieces)
