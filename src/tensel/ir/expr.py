"""Module-level expressions (operators, global names, functions) and the graph IR's base classes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, cast

from tensel.error import ModelError
from tensel.ir import summary
from tensel.ir.attrs import DictAttrs
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.ir.type import Structural


class StructInfo(Structural, marks=0):
    """The compile-time description of a graph value, such as a tensor's shape and dtype."""

    # Set by the graph IR, which this package cannot import.
    _is_base_of: ClassVar[Callable[[StructInfo, StructInfo], bool]]

    def is_base_of(self, derived: StructInfo) -> bool:
        """Whether this describes every value that `derived` does."""
        return StructInfo._is_base_of(self, derived)


class RelaxExpr(Node, derived=("struct_info_",)):
    """A graph expression. Its struct info is written once, usually by the builder."""

    struct_info_: StructInfo | None = None

    # Builds a call node. Set by the graph IR, which this package cannot import.
    _make_call: ClassVar[Callable[..., RelaxExpr]]

    @property
    def struct_info(self) -> StructInfo:
        if self.struct_info_ is None:
            raise ModelError(f"this {type(self).__name__} has no struct info: normalize it first")
        return self.struct_info_

    def __call__(self, *args: Any, attrs: Mapping[str, Any] | None = None) -> RelaxExpr:
        return RelaxExpr._make_call(self, args, attrs)


class Argument(NamedTuple):
    """The documentation of one operand of an operator."""

    name: str
    type_info: str
    description: str


class Op(RelaxExpr, key="ir.Op", marks=0):
    """A primitive operator, interned by name."""

    name: str

    # What a Relay operator declares about itself. -1 inputs stands for any number.
    description, num_inputs, support_level, attrs_type_key = "", -1, 10, ""
    arguments = cast("tuple[Argument, ...]", ())
    type_relation = cast("tuple[str, Callable[..., Any] | None] | None", None)

    _registry: ClassVar[dict[str, Op]] = {}
    # For each operator's name and attribute's name, the priority and the value.
    _attributes: ClassVar[dict[tuple[str, str], tuple[int, Any]]] = {}

    @classmethod
    def register(cls, name: str) -> Op:
        """Makes `name` an operator, if it is not one yet."""
        if name not in cls._registry:
            cls._registry[name] = object.__new__(cls)
            cls._registry[name]._assign(name=name)
        return cls._registry[name]

    @classmethod
    def get(cls, op_name: str) -> Op:
        """The operator with this name."""
        if op_name not in cls._registry:
            raise ModelError(f"unknown operator {op_name!r}")
        return cls._registry[op_name]

    @classmethod
    def list_op_names(cls) -> list[str]:
        return list(cls._registry)

    def _declare(self, **properties: object) -> None:
        vars(self).update(properties)

    def set_num_inputs(self, n: int) -> None:
        self._declare(num_inputs=n)

    def set_support_level(self, level: int) -> None:
        self._declare(support_level=level)

    def set_attrs_type_key(self, key: str) -> None:
        self._declare(attrs_type_key=key)

    def add_argument(self, name: str, type: str, description: str) -> None:
        self._declare(arguments=(*self.arguments, Argument(name, type, description)))

    def add_type_rel(self, rel_name: str, type_rel_func: Callable[..., Any] | None = None) -> None:
        """Types a user's Relay operator: by "Identity", "Broadcast" or `f(arg_types, attrs)`."""
        self._declare(type_relation=(rel_name, type_rel_func))

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        """Registers a property of the operator, such as its gradient. The highest level counts."""
        level, _ = self._attributes.get((self.name, attr_name), (None, None))
        if level == plevel:
            raise ModelError(f"{self.name} has the attribute {attr_name} at level {level} already")
        if level is None or level < plevel:
            self._attributes[self.name, attr_name] = plevel, value

    def get_attr(self, attr_name: str) -> Any:
        """A value from `set_attr`, or None."""
        return self._attributes.get((self.name, attr_name), (None, None))[1]

    def has_attr(self, attr_name: str) -> bool:
        return (self.name, attr_name) in self._attributes

    def reset_attr(self, attr_name: str) -> None:
        self._attributes.pop((self.name, attr_name), None)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls.get(fields["name"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Op.register, (self.name,)


class GlobalVar(RelaxExpr, key="ir.GlobalVar", marks=summary.GLOBAL):
    """The name of a function in a module. Two with the same name are equal."""

    name_hint: str

    def __init__(self, name_hint: str, span: Span | None = None) -> None:
        self._assign(name_hint=name_hint, span=span)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and other.name_hint == self.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)


class BaseFunc(RelaxExpr):
    """The base class of the functions that a module holds."""

    attrs: DictAttrs

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> Self:
        """A copy with one attribute set, or with all the entries of a mapping set."""
        given = attr_key_or_dict
        added = {given: attr_value} if isinstance(given, str) else given
        return self.replace(attrs={**self.attrs, **added})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> Self:
        return self.with_attr(attr_map)

    def without_attr(self, attr_key: str) -> Self:
        return self.replace(attrs={k: v for k, v in self.attrs.items() if k != attr_key})


class EnvFunc(Structural, key="ir.EnvFunc", marks=0):
    """A Python function that IR refers to by name, so that the IR can be stored."""

    name: str

    _registry: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(self, name: str, span: None = None) -> None:
        if name not in self._registry:
            raise ModelError(f"no function is registered as {name!r}")
        self._assign(name=name)

    @classmethod
    def register(cls, name: str, function: Callable[..., Any]) -> EnvFunc:
        cls._registry[name] = function
        return cls(name)

    @classmethod
    def get(cls, name: str) -> EnvFunc:
        return cls(name)

    @property
    def func(self) -> Callable[..., Any]:
        return self._registry[self.name]

    def __call__(self, *args: Any) -> Any:
        return self.func(*args)


class DummyGlobalInfo(Structural, key="ir.DummyGlobalInfo", marks=0):
    """An entry of a module's `global_infos` that holds nothing."""

    def __init__(self, span: None = None) -> None:
        pass


class VDevice(Structural, key="ir.VDevice", marks=0):
    """A virtual device, where a tensor lives: a target, a device index and a memory scope."""

    target: str
    vdevice_id: int
    memory_scope: str

    def __init__(
        self,
        target: object = "llvm",
        vdevice_id: int = 0,
        memory_scope: str = "global",
        span: None = None,
    ) -> None:
        self._assign(target=str(target or "llvm"), vdevice_id=vdevice_id, memory_scope=memory_scope)
