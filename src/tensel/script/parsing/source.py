"""The source text of scripts: parsing it, locating nodes in it, and showing it in errors."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensel.error import DiagnosticError, TenselError
from tensel.ir.garbage_collection import collecting_rarely
from tensel.ir.span import Span

# An error shows at most this many characters of a line on each side of the caret.
_CONTEXT = 100


@dataclass(frozen=True)
class Source:
    """The lines of a file, a notebook's cell or a string."""

    name: str
    lines: Sequence[str]

    @collecting_rarely()
    def parse(self, start: int = 0, stop: int | None = None) -> list[ast.stmt]:
        """The statements in a range of lines, which may be indented as a whole.

        The nodes have the line numbers of the whole source.
        """
        lines = self.lines[start:stop]
        first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
        is_indented = first[:1] in (" ", "\t")
        # Indented code parses under an `if`, and blank lines before it restore the line numbers.
        shift = start - is_indented
        text = "\n" * max(shift, 0) + "if 1:\n" * is_indented + "".join(lines)
        try:
            body = ast.parse(text, self.name).body
        except SyntaxError as error:
            line, column = (error.lineno or 1) + min(shift, 0), error.offset or 1
            raise self.error(Span(self.name, line, line, column, column), error.msg) from None
        except (ValueError, RecursionError, MemoryError) as error:  # Python's own limits.
            reason = str(error) or "it is nested too deeply"
            raise DiagnosticError(f"{self.name}: Python cannot read this: {reason}") from None
        if is_indented and isinstance(wrapper := body[0], ast.If):
            body[:1] = wrapper.body
        return [ast.increment_lineno(each, shift) for each in body] if shift < 0 else body

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        line, end_line = node.lineno, node.end_lineno or node.lineno
        ends = self.column(line, node.col_offset), self.column(end_line, node.end_col_offset or 0)
        return Span(self.name, line, end_line, *ends)

    def column(self, line: int, offset: int) -> int:
        """Converts Python's offset, in bytes from 0, to a span's column, in characters from 1."""
        text = self._line(line)
        return 1 + (offset if text.isascii() else len(text.encode()[:offset].decode()))

    def _line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def error(self, span: Span, reason: str | Exception) -> DiagnosticError:
        """An error that shows the first line of `span`, with carets under it."""
        if isinstance(reason, RecursionError):
            reason = "this is nested too deeply: give its parts names"
        elif not isinstance(reason, str | TenselError):
            reason = f"{type(reason).__name__}: {reason}"
        text, start = self._line(span.line).rstrip(), span.column - 1
        stop = span.end_column - 1 if span.end_line == span.line else len(text)
        before, rest = text[:start][-_CONTEXT:], text[start : start + _CONTEXT]
        indent, shown = len(before.expandtabs(4)), (before + rest).expandtabs(4)
        carets = " " * indent + "^" * max(min(stop - start, len(rest)), 1)
        excerpt = f"\n {span.line} | {shown}\n {' ' * len(str(span.line))} | {carets}"
        return DiagnosticError(
            f"{self.name}:{span.line}:{span.column}: {reason}{excerpt if text else ''}"
        )


@dataclass(frozen=True)
class Definition:
    """A `def` that is yet to be parsed, with the Python values that it can see."""

    node: ast.FunctionDef
    source: Source
    captured: ChainMap[str, Any]
    # The decorator's name, such as "R.function", and its keywords.
    kind: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)

    def error(self, reason: str) -> DiagnosticError:
        return self.source.error(self.source.span(self.node), reason)
