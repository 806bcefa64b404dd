"""Chat templates, which turn messages into the text that a model was trained to continue."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tensel.error import ArgumentError, ModelError
from tensel.importing.lazy import lazy_attribute


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only shows its body."""

    tags = {"generation"}  # noqa: RUF012 - jinja2 declares it as an instance's attribute

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _refuse(reason: str) -> NoReturn:
    raise ArgumentError(f"the model's chat template refuses these messages: {reason}")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would sort the keys and escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    """A Jinja template. It comes with the model, so it runs in a sandbox."""

    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        """`named_tokens` are the template's variables, such as `bos_token`."""
        self._source, self._named_tokens = source, named_tokens

    @lazy_attribute
    def _compiled(self) -> Any:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        try:
            return environment.from_string(self._source)
        except TemplateSyntaxError as error:
            message = f"line {error.lineno} of the model's chat template is invalid: {error}"
            raise ModelError(message) from error

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """The messages, and then the opening of the assistant's turn."""
        template, variables = self._compiled, {"tools": None, "documents": None}
        try:
            text: str = template.render(
                variables, **self._named_tokens, messages=messages, add_generation_prompt=True
            )
        except ArgumentError:
            raise
        except Exception as error:  # A template is a program, which can raise anything.
            raise ModelError(f"the model's chat template failed: {error}") from error
        return text
