"""Lowers a pattern in two parts: tests of constructor tags, then bindings of its variables."""

from __future__ import annotations

from collections.abc import Iterator

from tensel import relax
from tensel.relax.op.program.objects import Unpack
from tensel.relay.adt import Pattern, PatternConstructor, PatternTuple, PatternVar
from tensel.relay.expr import Var
from tensel.relay.lowering.types import TypeArguments, struct_info_of
from tensel.relay.traversal import pattern_vars


def tag_tests(
    pattern: Pattern, path: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], int]]:
    """The tags that a match needs, each after its path of field indices, outermost first."""
    if isinstance(pattern, PatternConstructor):
        yield path, pattern.constructor.tag
    for index, part in enumerate(_parts(pattern)):
        yield from tag_tests(part, (*path, index))


def bind_pattern(
    pattern: Pattern, value: relax.Expr, builder: relax.BlockBuilder, types: TypeArguments
) -> Iterator[tuple[Var, relax.Expr]]:
    """Unpacks `value`, which is known to match, and yields each variable with its leaf."""
    if isinstance(pattern, PatternVar):
        yield pattern.var, value
        return
    used = [(index, part) for index, part in enumerate(_parts(pattern)) if pattern_vars(part)]
    if used and isinstance(pattern, PatternConstructor):
        infos = relax.TupleStructInfo(_struct_info(part, types) for part in pattern.patterns)
        value = builder.emit(Unpack().call(value, sinfo_args=[infos]))
    for index, part in used:
        yield from bind_pattern(part, field_of(value, index, builder), builder, types)


def field_of(value: relax.Expr, index: int, builder: relax.BlockBuilder) -> relax.Expr:
    """A field of a tuple, as a leaf."""
    if isinstance(value, relax.Tuple):
        return value.fields[index]
    return builder.emit(relax.TupleGetItem(value, index))


def _parts(pattern: Pattern) -> tuple[Pattern, ...]:
    return pattern.patterns if isinstance(pattern, PatternConstructor | PatternTuple) else ()


def _struct_info(pattern: Pattern, types: TypeArguments) -> relax.StructInfo:
    """The struct info of a matched value, as far as the pattern's variables need it."""
    if isinstance(pattern, PatternTuple):
        return relax.TupleStructInfo(_struct_info(part, types) for part in pattern.patterns)
    if isinstance(pattern, PatternVar):
        return struct_info_of(pattern.var.checked_type, types)
    return relax.ObjectStructInfo()
