"""A module: named functions that call each other, and the data types that they use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from tensel.error import ModelError
from tensel.ir.attrs import AttrsLike, DictAttrs, as_attrs
from tensel.ir.expr import BaseFunc, GlobalVar
from tensel.ir.node import Node
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import nodes_in
from tensel.ir.type import GlobalTypeVar, RelayPrintable, TypeDefinition

FunctionName = str | GlobalVar


class RelayDefinable(RelayPrintable):
    """A Relay expression, which converts itself to a function when it is added to a module."""

    def _definition(
        self, name: FunctionName, old: tuple[GlobalVar, BaseFunc] | None
    ) -> tuple[GlobalVar, BaseFunc]:
        """The global variable and the function that take the place of `old`."""
        raise NotImplementedError


class IRModule(RelayPrintable, key="ir.IRModule"):
    """A table of named functions and data types.

    This is the only mutable node. Passes leave their input alone and return a new module.
    """

    definitions: tuple[tuple[str, BaseFunc], ...]
    attrs: DictAttrs
    global_infos: DictAttrs
    data_types: tuple[tuple[str, TypeDefinition], ...]

    # The libraries that `import_from_std` can add. Relay registers them.
    _libraries: ClassVar[dict[str, Callable[[], IRModule]]] = {}

    def __init__(
        self,
        functions: Mapping[Any, BaseFunc] | None = None,
        attrs: AttrsLike = None,
        global_infos: AttrsLike = None,
        type_definitions: Mapping[Any, TypeDefinition] | None = None,
    ) -> None:
        second: dict[Any, Any] = dict(attrs or {})
        if any(isinstance(value, TypeDefinition) for value in second.values()):
            attrs, type_definitions = None, second  # Relay passes the types second.
        self._assign(_entries={}, attrs=as_attrs(attrs), global_infos=as_attrs(global_infos))
        self._assign(data_types=())
        self.update(functions or {})
        self.update(type_definitions or {})

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        functions, types = dict(fields["definitions"]), dict(fields["data_types"])
        return cls(functions, fields["attrs"], fields["global_infos"], types)

    @classmethod
    def from_expr(
        cls,
        expr: Any,
        functions: Mapping[Any, BaseFunc] | None = None,
        type_defs: Mapping[Any, TypeDefinition] | None = None,
    ) -> IRModule:
        """A module that holds `expr` under its `global_symbol`, or else as "main".

        A Relay expression becomes a function of its free variables.
        """
        module = cls(functions, type_definitions=type_defs)
        symbol = expr.attrs.get("global_symbol", "main") if isinstance(expr, BaseFunc) else "main"
        module[symbol] = expr
        return module

    @property
    def _children(self) -> tuple[Node, ...]:
        """A module changes, so its children are not kept."""
        return tuple(nodes_in([getattr(self, name) for name in self._fields]))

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
            raise ModelError(f"the module has no function {_name_of(name)!r}; it has {known}")
        return self._table[_name_of(name)]

    def __getitem__(self, name: FunctionName | GlobalTypeVar) -> Any:
        if isinstance(name, GlobalTypeVar):
            return self._data_type(name.name_hint)
        return self._entry(name)[1]

    def __setitem__(self, name: FunctionName | GlobalTypeVar, value: Any) -> None:
        if isinstance(name, GlobalTypeVar) or isinstance(value, TypeDefinition):
            self._define_type(_name_of(name), value)
        elif isinstance(value, RelayDefinable):
            self._table[_name_of(name)] = value._definition(name, self._table.get(_name_of(name)))
        else:
            self._define_function(name, value)

    def _define_type(self, name: str, definition: TypeDefinition) -> None:
        if not isinstance(definition, TypeDefinition):
            raise ModelError(f"the type {name!r} needs a TypeData, not {type(definition).__name__}")
        self._assign(data_types=tuple(sorted({**dict(self.data_types), name: definition}.items())))

    def _define_function(self, name: FunctionName, function: BaseFunc) -> None:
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

    def __contains__(self, name: FunctionName | GlobalTypeVar) -> bool:
        if isinstance(name, GlobalTypeVar):
            return name.name_hint in dict(self.data_types)
        return _name_of(name) in self._table

    def get_global_var(self, name: str) -> GlobalVar:
        return self._entry(name)[0]

    def get_global_vars(self) -> list[GlobalVar]:
        return [var for var, _ in self.functions_items()]

    @property
    def type_definitions(self) -> dict[GlobalTypeVar, Any]:
        return {definition.header: definition for _, definition in self.data_types}

    def _data_type(self, name: str) -> Any:
        types = dict(self.data_types)
        if name not in types:
            known = ", ".join(map(repr, types)) or "none"
            raise ModelError(f"the module has no data type {name!r}; it has {known}")
        return types[name]

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        header: GlobalTypeVar = self._data_type(name).header
        return header

    def get_global_type_vars(self) -> list[GlobalTypeVar]:
        return list(self.type_definitions)

    def get_type(self, name: str) -> tuple[Any, ...]:
        """The name of a data type, then its constructors."""
        definition = self._data_type(name)
        return definition.header, *definition.constructors

    def get_constructor(self, tag: int) -> Any:
        """The constructor with this tag."""
        types = self.type_definitions.values()
        found = [each for data in types for each in data.constructors if each.tag == tag]
        if len(found) != 1:
            raise ModelError(f"the module has {len(found)} constructors with the tag {tag}")
        return found[0]

    def update(self, other: IRModule | Mapping[Any, Any]) -> None:
        """Adds the functions and data types of `other`, replacing those of the same name."""
        if isinstance(other, IRModule):
            self.update(dict(other.data_types))
            other = other.functions
        for name, value in other.items():
            self[name] = value

    def import_from_std(self, file_to_import: str) -> None:
        """Adds one of Relay's libraries. Raises if a name in it conflicts with the module's."""
        if file_to_import not in self._libraries:
            known = ", ".join(map(repr, self._libraries)) or "none until tensel.relay is imported"
            raise ModelError(f"there is no library {file_to_import!r}; there are {known}")
        library = self._libraries[file_to_import]()
        definitions: dict[Any, Any] = {**library.type_definitions, **library.functions}
        for name, value in definitions.items():
            if name in self and not structural_equal(self[name], value):
                raise ModelError(f"the module and {file_to_import} both define {_name_of(name)!r}")
        self.update({name: value for name, value in definitions.items() if name not in self})

    def update_func(self, var: GlobalVar, func: BaseFunc) -> None:
        self[var] = func

    def update_global_info(self, name: str, global_info: Iterable[Node]) -> None:
        self._assign(global_infos=DictAttrs({**self.global_infos, name: tuple(global_info)}))

    def clone(self) -> IRModule:
        """A module with the same functions that can be changed on its own."""
        return self._copy(self.attrs)

    def _copy(self, attrs: AttrsLike) -> IRModule:
        copy = IRModule(None, attrs, self.global_infos)
        copy._table.update(self._table)
        copy._assign(data_types=self.data_types)
        return copy

    __copy__ = clone

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        return self.with_attrs({attr_key: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> IRModule:
        return self._copy({**self.attrs, **attr_map})

    def without_attr(self, attr_key: str) -> IRModule:
        return self._copy({key: value for key, value in self.attrs.items() if key != attr_key})


def _name_of(name: FunctionName | GlobalTypeVar) -> str:
    return name.name_hint if isinstance(name, GlobalVar | GlobalTypeVar) else name
