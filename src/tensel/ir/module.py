"""A module: named graph functions and loop functions that call each other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tensel.error import ModelError
from tensel.ir.attrs import AttrsLike, DictAttrs, as_attrs
from tensel.ir.expr import BaseFunc, GlobalVar
from tensel.ir.node import Node

FunctionName = str | GlobalVar


class IRModule(Node, key="ir.IRModule"):
    """The one mutable node. Passes leave their input alone and return a new module."""

    definitions: tuple[tuple[str, BaseFunc], ...]
    attrs: DictAttrs
    global_infos: DictAttrs

    def __init__(
        self,
        functions: Mapping[Any, BaseFunc] | None = None,
        attrs: AttrsLike = None,
        global_infos: AttrsLike = None,
    ) -> None:
        self._assign(_entries={}, attrs=as_attrs(attrs), global_infos=as_attrs(global_infos))
        self.update(functions or {})

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls(dict(fields["definitions"]), fields["attrs"], fields["global_infos"])

    @classmethod
    def from_expr(cls, expr: BaseFunc, functions: Mapping[Any, BaseFunc] | None = None) -> IRModule:
        """A module that holds `expr` under its `global_symbol`, or else as "main"."""
        return cls({**(functions or {}), expr.attrs.get("global_symbol", "main"): expr})

    @property
    def _table(self) -> dict[str, tuple[GlobalVar, BaseFunc]]:
        table: dict[str, tuple[GlobalVar, BaseFunc]] = self.__dict__["_entries"]
        return table

    @property  # type: ignore[no-redef]
    def definitions(self) -> tuple[tuple[str, BaseFunc], ...]:
        """Names and functions, sorted, so that equality ignores the order of insertion."""
        return tuple((name, self._table[name][1]) for name in sorted(self._table))

    @property
    def functions(self) -> dict[GlobalVar, BaseFunc]:
        return dict(self._table.values())

    def functions_items(self) -> list[tuple[GlobalVar, BaseFunc]]:
        """Global variables and their functions, sorted by name."""
        return [self._table[name] for name in sorted(self._table)]

    def _entry(self, name: FunctionName) -> tuple[GlobalVar, BaseFunc]:
        if name not in self:
            known = ", ".join(map(repr, self._table)) or "none"
            raise ModelError(f"the module has no function {_text(name)!r}; it has {known}")
        return self._table[_text(name)]

    def __getitem__(self, name: FunctionName) -> Any:
        return self._entry(name)[1]

    def __setitem__(self, name: FunctionName, function: BaseFunc) -> None:
        if not isinstance(function, BaseFunc):
            raise ModelError(f"a module holds functions, not {type(function).__name__}")
        if isinstance(name, GlobalVar):
            var = name
        else:
            var = self._table[name][0] if name in self._table else GlobalVar(name)
        if (info := function.struct_info_) is not None and var.struct_info_ is not info:
            if var.struct_info_ is not None and var.struct_info_ != info:
                var = GlobalVar(var.name_hint)  # Other modules may share the old one.
            if var.struct_info_ is None:
                var._assign(struct_info_=info)
        self._table[var.name_hint] = var, function

    def __delitem__(self, name: FunctionName) -> None:
        del self._table[self._entry(name)[0].name_hint]

    def __contains__(self, name: FunctionName) -> bool:
        return _text(name) in self._table

    def get_global_var(self, name: str) -> GlobalVar:
        return self._entry(name)[0]

    def get_global_vars(self) -> list[GlobalVar]:
        return [var for var, _ in self.functions_items()]

    def update(self, other: IRModule | Mapping[Any, BaseFunc]) -> None:
        """Adds the functions of `other`, replacing those of the same name."""
        for name, function in (other.functions if isinstance(other, IRModule) else other).items():
            self[name] = function

    def update_func(self, var: GlobalVar, func: BaseFunc) -> None:
        self[var] = func

    def update_global_info(self, name: str, global_info: Iterable[Node]) -> None:
        self._assign(global_infos=DictAttrs({**self.global_infos, name: tuple(global_info)}))

    def clone(self) -> IRModule:
        """A module with the same functions that can be changed on its own."""
        copy = IRModule(None, self.attrs, self.global_infos)
        copy._table.update(self._table)
        return copy

    __copy__ = clone

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def _holding(self, attrs: Mapping[str, Any]) -> IRModule:
        copy = self.clone()
        copy._assign(attrs=DictAttrs(attrs))
        return copy

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        return self.with_attrs({attr_key: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> IRModule:
        return self._holding({**self.attrs, **attr_map})

    def without_attr(self, attr_key: str) -> IRModule:
        return self._holding({key: value for key, value in self.attrs.items() if key != attr_key})


def _text(name: FunctionName) -> str:
    return name.name_hint if isinstance(name, GlobalVar) else name
