"""Splits Relay's text into tokens, and gives parsers a cursor over them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from tensel.error import DiagnosticError, ModelError
from tensel.ir.span import Span

T = TypeVar("T")

VERSION = "0.0.5"
METADATA_HEADER = "#[metadata]"

# A name that needs no quotes after `%` or `@`.
PLAIN_NAME = re.compile(r"[^\W\d]\w*(?:/\w+)*")
_STRING = r'"(?:[^"\\\n]|\\.)*"'
NUMBER = re.compile(r"(\d+(?:\.\d*)?(?:[eE][+-]?\d+)?|inf|nan)((?:bf|[fiu])\d*)?(?!\w)")

_PATTERNS = {
    "blank": r"\s+|//.*",
    "comment": r"/\*",
    "metadata": re.escape(METADATA_HEADER) + r"[\s\S]*",
    "version": rf"\#\[\s*version\s*=\s*{_STRING}\s*\]",
    "temporary": r"%\d+",
    "local": rf"%(?:{PLAIN_NAME.pattern}|{_STRING})",
    "global": rf"@(?:{PLAIN_NAME.pattern}|{_STRING})",
    "number": NUMBER.pattern,
    "field": r"\.\d+",
    "name": r"match\?|[^\W\d]\w*(?:\.[^\W\d]\w*)*",
    "string": _STRING,
    "symbol": r"->|=>|:=|[<>=!]=|[-+*/<>=^&?:;,()\[\]{}]",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_COMMENT_BRACKET = re.compile(r"/\*|\*/")

# An error shows this many characters of its line on each side of the token.
_CONTEXT = 80


class Token(NamedTuple):
    """`kind` is a key of `_PATTERNS`, or "end". Lines and columns count from 1."""

    kind: str
    text: str
    line: int
    column: int


class Tokens:
    """The tokens of a text, and the position of the next one to read.

    The section after `#[metadata]` is left whole, as the token `metadata`.
    """

    def __init__(self, source: str, source_name: str) -> None:
        if not isinstance(source, str):
            raise ModelError(f"Relay's text must be a string, not {type(source).__name__}")
        self._source, self._source_name = source.removeprefix("\ufeff"), source_name
        self.metadata: Token | None = None
        self.all = list(self._scan())
        self.position = 0

    def _scan(self) -> Iterator[Token]:
        source, start, line, line_start = self._source, 0, 1, 0
        while start < len(source):
            found = _TOKEN.match(source, start)
            kind, text = (str(found.lastgroup), found[0]) if found else ("", source[start])
            token = Token(kind, text, line, start - line_start + 1)
            end = self._end_of_comment(start, token) if kind == "comment" else start + len(text)
            if not kind:
                problem = "a string is not closed" if text == '"' else f"unexpected {text!r}"
                raise self.error(problem, token)
            if kind == "metadata":
                self.metadata = token
                break
            if kind == "version" and f'"{VERSION}"' not in text:
                raise self.error(f"only version {VERSION} of Relay's text can be read", token)
            if kind not in ("blank", "comment", "version"):
                yield token
            elif breaks := source.count("\n", start, end):
                line, line_start = line + breaks, source.rindex("\n", start, end) + 1
            start = end
        yield Token("end", "", line, start - line_start + 1)

    def _end_of_comment(self, start: int, opening: Token) -> int:
        """The position after a block comment, which may contain others."""
        depth = 0
        for bracket in _COMMENT_BRACKET.finditer(self._source, start):
            depth += 1 if bracket[0] == "/*" else -1
            if not depth:
                return bracket.end()
        raise self.error("a comment is not closed", opening)

    def peek(self, ahead: int = 0) -> Token:
        return self.all[min(self.position + ahead, len(self.all) - 1)]

    def take(self) -> Token:
        token = self.all[self.position]
        self.position += token.kind != "end"
        return token

    def accept(self, text: str) -> bool:
        """Takes the next token if it is `text`."""
        if self.all[self.position].text != text:
            return False
        self.position += 1
        return True

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(f"'{text}'")

    def expect_kind(self, kind: str, description: str) -> Token:
        if self.peek().kind != kind:
            raise self.expected(description)
        return self.take()

    def items(self, closing: str) -> Iterator[None]:
        """Pauses at each item of a list with commas, and then takes the `closing` bracket."""
        while not self.accept(closing):
            yield
            if not self.accept(",") and self.peek().text != closing:
                raise self.expected(f"',' or '{closing}'")

    def unquoted(self, token: Token) -> str:
        """The value of a string, or the name of a variable without its `%` or `@`."""
        text = token.text if token.kind == "string" else token.text[1:]
        try:
            return str(json.loads(text, strict=False)) if text[0] == '"' else text
        except ValueError:
            raise self.error("a string has an invalid escape", token) from None

    def span(self, first: Token) -> Span:
        """The range from `first` to the token that was taken last."""
        last = self.all[self.position - 1]
        end_column = last.column + len(last.text)
        return Span(self._source_name, first.line, last.line, first.column, end_column)

    def attempt(self, build: Callable[[], T], token: Token) -> T:
        """Runs `build`, and reports its error at `token`."""
        try:
            return build()
        except DiagnosticError:
            raise
        except ModelError as error:
            raise self.error(str(error), token) from None

    def expected(self, description: str) -> DiagnosticError:
        token = self.peek()
        found = f"'{token.text}'" if token.text else "the end of the text"
        return self.error(f"expected {description}, but found {found}", token)

    def error(self, message: str, token: Token) -> DiagnosticError:
        """An error that shows the line of `token`, with carets under it."""
        line = self._source.split("\n", token.line)[token.line - 1].replace("\t", " ")
        start = token.column - 1
        before, after = line[max(0, start - _CONTEXT) : start], line[start : start + _CONTEXT]
        carets = "^" * max(1, min(len(token.text), len(after)))
        return DiagnosticError(
            f"{self._source_name}:{token.line}:{token.column}: {message}\n"
            f"    {(before + after).rstrip()}\n    {' ' * len(before)}{carets}"
        )
