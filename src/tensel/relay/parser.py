"""Reads modules and expressions from Relay's text, as `astext` writes it in Tensel or in TVM."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeVar

from tensel.ir.module import IRModule
from tensel.ir.type import GlobalTypeVar
from tensel.relay.adt import Constructor, TypeData
from tensel.relay.inference.annotation import infer_types
from tensel.relay.text.expression_parser import ExpressionParser
from tensel.relay.text.metadata import Metadata, read_metadata
from tensel.relay.text.tokens import Tokens

__all__ = ["fromtext", "parse", "parse_expr"]

T = TypeVar("T")


def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: Metadata | None = None,
) -> IRModule:
    """A module with its types inferred. It includes `init_module`, which the text may use.

    `init_meta_table` gives the nodes for `meta[key][index]`, by key. A mistake in the text raises
    a `DiagnosticError` that shows its line.
    """
    module = IRModule() if init_module is None else init_module.clone()
    parser = _ModuleParser(Tokens(source, source_name), module, init_meta_table or {})
    return infer_types(parser.run(parser.definitions))


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    """`parse`, for a text that needs no other module."""
    return parse(source, source_name)


def parse_expr(source: str, init_module: IRModule | None = None) -> Any:
    """An expression without types. `free_var %x;` declares a variable that nothing binds.

    The expression may use the data types of `init_module`.
    """
    module = IRModule() if init_module is None else init_module
    parser = _ModuleParser(Tokens(source, "from_string"), module, {})
    return parser.run(lambda: parser.complete(parser.sequence()))


class _ModuleParser(ExpressionParser):
    def __init__(self, tokens: Tokens, module: IRModule, given: Metadata) -> None:
        section = tokens.metadata
        stored = tokens.attempt(lambda: read_metadata(section.text), section) if section else {}
        table = {key: [*stored.get(key, ()), *given.get(key, ())] for key in {**stored, **given}}
        super().__init__(tokens, table)
        self._module = module
        for header, definition in module.type_definitions.items():
            self.data_types[header.name_hint] = header
            self.constructors.update((each.name_hint, each) for each in definition.constructors)

    def run(self, read: Callable[[], T]) -> T:
        """What `read` gives, which must be the whole text."""
        try:
            result = read()
        except RecursionError:
            raise self.tokens.error("this nests too deeply", self.tokens.peek()) from None
        self.tokens.expect_kind("end", "the end of the text")
        return result

    def definitions(self) -> IRModule:
        tokens, module = self.tokens, self._module
        ends = self._all_data_types()
        while (first := tokens.peek()).kind != "end":
            if tokens.position in ends:
                tokens.position = ends[tokens.position]
            elif tokens.accept("def"):
                name = tokens.expect_kind("global", "a function's name, such as @main")
                if (var := self.global_var(name)) in module:
                    raise tokens.error(f"{name.text} is defined twice", name)
                module[var] = self.complete(self.function(first))
            elif not (tokens.peek(1).text == "type" and tokens.accept("extern")):
                raise tokens.expected("'def' or 'type'")
        for var, token in self.globals.values():
            if var not in module:
                raise tokens.error(f"{token.text} is not defined", token)
        return module

    def _all_data_types(self) -> dict[int, int]:
        """Reads the data types first, as any definition may use them. Gives their token ranges."""
        tokens = self.tokens
        texts = [token.text for token in tokens.all]
        depths = accumulate((text in ("{", "(", "[")) - (text in ("}", ")", "]")) for text in texts)
        starts = [at for at, depth in enumerate(depths) if not depth and texts[at] == "type"]
        for start in starts:
            tokens.position = start + 1
            name = tokens.expect_kind("name", "the name of a data type")
            if name.text in self.data_types:
                raise tokens.error(f"the type {name.text} is defined twice", name)
            self.data_types[name.text] = GlobalTypeVar(name.text)
        ends = {}
        for start in starts:
            tokens.position = start + 1
            self._data_type(self.data_types[tokens.take().text])
            ends[start] = tokens.position
        tokens.position = 0
        return ends

    def _data_type(self, header: GlobalTypeVar) -> None:
        tokens, constructors = self.tokens, []
        with self.type_params() as params:
            for _ in tokens.items("}") if tokens.accept("{") else ():
                name = tokens.expect_kind("name", "a constructor")
                if name.text in self.constructors:
                    raise tokens.error(f"the constructor {name.text} is defined twice", name)
                inputs = self.types(")") if tokens.accept("(") else []
                constructors.append(Constructor(name.text, inputs, header))
                self.constructors[name.text] = constructors[-1]
        self._module[header] = TypeData(header, params, constructors)
