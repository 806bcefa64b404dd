"""Well-formedness checks of parsed functions, with errors that point into the script."""

from __future__ import annotations

import linecache
from collections.abc import Mapping

from tensel import relax, tir
from tensel.error import DiagnosticError
from tensel.ir.module import IRModule
from tensel.ir.span import Span
from tensel.ir.traversal import walk
from tensel.relax.analysis.well_formed import violations
from tensel.script.parsing.source import Definition, Source
from tensel.tir import analysis


def check(checked: IRModule | relax.Function, definitions: Mapping[str, Definition]) -> None:
    """Raises the first violation of the graph IR's rules in a function that is to be checked."""
    for message, span in violations(checked):
        around = (each for each in definitions.values() if _contains(each, span))
        owner = next(around, None)
        if owner is not None and not owner.options.get("check_well_formed", True):
            continue
        if span is not None and span.line:
            lines = owner.source.lines if owner else linecache.getlines(span.source_name)
            raise Source(span.source_name, lines).error(span, message)
        if len(definitions) == 1:
            raise next(iter(definitions.values())).error(message)
        raise DiagnosticError(message)


def _contains(definition: Definition, span: Span | None) -> bool:
    if span is None or span.source_name != definition.source.name:
        return False
    return definition.node.lineno <= span.line <= (definition.node.end_lineno or 0)


def check_loops(function: tir.PrimFunc, definition: Definition) -> None:
    """Raises if a loop function uses a variable or a buffer that nothing defines."""
    defined = {*function.arguments, *function.shape_vars, *analysis.definitions(function)}
    defined.update(stride for buffer in function.buffers for stride in buffer.strides)
    for node in walk(function):
        if isinstance(node, tir.Var | tir.Buffer) and node not in defined:
            reason = (
                f"nothing gives {node.name} a value: make it a parameter, or a dimension of one"
                if isinstance(node, tir.Var)
                else f"the buffer {node.name} has no memory: use T.alloc_buffer or T.match_buffer"
            )
            if node.span is not None and _contains(definition, node.span):
                raise definition.source.error(node.span, reason)
            raise definition.error(reason)
