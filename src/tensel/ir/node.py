"""`Node`, the base class of all IR, whose field declarations drive traversal, equality and JSON."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tensel.importing.lazy import lazy_attribute, upward
from tensel.ir import summary
from tensel.reporting.highlighting import print_highlighted

if TYPE_CHECKING:
    from tensel.ir.printer import Script
    from tensel.ir.span import Span

NODE_CLASSES: dict[str, type[Node]] = {}
SEQUENCES = (tuple, list)
# What analyses keep on a node to save time. A pickle leaves it out.
_REMEMBERED = (
    "_children",
    "_definition",
    "_exact_key",
    "_fingerprint",
    "_is_normal",
    "_staged",
    "_is_simplified",
    "_is_widened",
)


class Node:
    """An immutable record whose annotated attributes are its fields.

    A field holds a node, a tuple of field values, a NumPy array or a plain scalar. The constructor
    takes every field by name, and `span`. Class keywords say the rest:

    - `key`: the stable name of the class in stored IR.
    - `binds`: fields whose variables are defined there, so equality may rename them.
    - `patterns`: fields that bind every variable that first occurs anywhere inside them, as a
      signature binds the symbolic dimensions of its shapes.
    - `exports`: the node's variables stay bound until the enclosing scope ends. Otherwise the node
      is itself their scope, and a sibling may bind the same variables again.
    - `hints`: fields that carry no meaning, such as names, and that equality ignores.
    - `derived`: attributes that the constructor computes. They are not fields.
    - `variable`: instances are distinct by identity, however alike they look.
    - `marks`: the node keeps a summary (`ir.summary`), to which it adds these bits.
    """

    type_key: ClassVar[str]
    _fields: ClassVar[tuple[str, ...]] = ()
    _compared: ClassVar[tuple[str, ...]] = ()
    _binds: ClassVar[tuple[str, ...]] = ()
    _patterns: ClassVar[tuple[str, ...]] = ()
    _exports: ClassVar[bool] = False
    _is_scope: ClassVar[bool] = False
    _is_variable: ClassVar[bool] = False
    # Whether every field is a plain scalar, so that traversals can skip the fields.
    _is_leaf: ClassVar[bool] = False

    _marks: ClassVar[int | None] = None

    span: Span | None = None
    _summary = summary.ANYTHING
    # Whether unrelated programs use this very node, which therefore gets no span.
    _is_shared = False

    def __init_subclass__(
        cls,
        *,
        key: str | None = None,
        binds: tuple[str, ...] = (),
        patterns: tuple[str, ...] = (),
        exports: bool = False,
        hints: tuple[str, ...] = (),
        derived: tuple[str, ...] = (),
        variable: bool = False,
        marks: int | None = None,
    ) -> None:
        declared = tuple(
            name
            for name, annotation in inspect.get_annotations(cls).items()
            if "ClassVar" not in str(annotation) and name not in derived + cls._fields
        )
        cls._fields += declared
        cls._compared += tuple(name for name in declared if name not in hints)
        annotations = inspect.get_annotations(cls)
        is_plain = all(annotations[name] in ("str", "int", "float") for name in declared)
        cls._is_leaf = is_plain and (cls._is_leaf or declared == cls._fields)
        cls._binds += binds
        cls._patterns += patterns
        cls._exports |= exports
        cls._is_scope = bool(cls._binds or cls._patterns) and not cls._exports
        cls._is_variable |= variable
        if marks is not None:
            cls._marks = marks | (cls._marks or 0)
        if cls._marks is not None and (cls._binds or cls._patterns):
            cls._marks |= summary.BINDER
        if "__match_args__" not in vars(cls):
            type.__setattr__(cls, "__match_args__", cls._fields)
        if key is not None:
            cls.type_key = key
            NODE_CLASSES[key] = cls

    def __init__(self, span: Span | None = None) -> None:
        self._assign(span=span)

    def _assign(self, **attributes: object) -> None:
        own = self.__dict__
        own.update(attributes)
        if self._marks is not None and "_summary" not in own:
            bits = self._own_bits()
            children = own["_children"] = () if self._is_leaf else self._find_children()
            for child in children:
                bits |= child._summary
            own["_summary"] = bits
        elif "_children" in own:  # A write-once field, such as a variable's type, is a child.
            del own["_children"]

    def _own_bits(self) -> int:
        """What this node adds to the summaries of its children."""
        bits = self._marks or 0
        return bits | summary.next_variable_bit() if self._is_variable else bits

    @lazy_attribute
    def _children(self) -> tuple[Node, ...]:
        """The nodes that the fields hold, in order. They are kept, as every walk needs them."""
        return self._find_children()

    def _find_children(self) -> tuple[Node, ...]:
        found: list[Node] = []
        for name in self._fields:
            if isinstance(value := getattr(self, name), Node):
                found.append(value)
            elif isinstance(value, SEQUENCES):
                collect_nodes(value, found)
        return tuple(found)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; build a new node to set {name}")

    @classmethod
    def _from_fields(cls, **fields: Any) -> Self:
        """Builds a node from its fields and `span`, with the constructor's checks."""
        return cls(**fields)

    def replace(self, **changes: Any) -> Self:
        """A node like this one, with some fields changed."""
        for name in self._fields:
            if name not in changes:
                changes[name] = getattr(self, name)
        changes.setdefault("span", self.span)
        return self._from_fields(**changes)

    def _with_children(self, children: list[Any]) -> Self:
        """A node like this one, with these in place of `_children`."""
        rest = iter(children)
        fields = {name: _renewed(getattr(self, name), rest) for name in self._fields}
        return self._from_fields(**fields, span=self.span)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _REMEMBERED}

    def __copy__(self) -> Any:
        return self

    def same_as(self, other: object) -> bool:
        """Whether both are the very same node."""
        return self is other

    def script(self, *, show_meta: bool = False, verbose_expr: bool = False) -> str:
        """This node as script. Large constants are left out unless `show_meta` is set.

        With `verbose_expr`, an expression comes after declarations of its variables.
        """
        script: Script = upward("Node.script")(self, show_meta=show_meta, verbose_expr=verbose_expr)
        return script.text

    def script_with_metadata(self) -> Script:
        """The script's `text`, and the `metadata` that holds the large constants it refers to."""
        script: Script = upward("Node.script")(self)
        return script

    def show(
        self,
        style: str | None = None,
        black_format: bool | None = None,
        *,
        show_meta: bool = False,
        verbose_expr: bool = False,
    ) -> None:
        """Prints the script, highlighted where the output is a terminal or a notebook.

        TVM's `style` and `black_format` change nothing.
        """
        print_highlighted(self.script(show_meta=show_meta, verbose_expr=verbose_expr), "python")

    def __repr__(self) -> str:
        return self.script()


def _renewed(value: Any, nodes: Iterator[Node]) -> Any:
    """A field's value, with the next of `nodes` in place of each node in it."""
    if isinstance(value, Node):
        return next(nodes)
    if isinstance(value, SEQUENCES):
        return type(value)([_renewed(item, nodes) for item in value])
    return value


def collect_nodes(value: object, found: list[Node]) -> None:
    """Appends a node, or the nodes of a sequence, however nested."""
    if isinstance(value, Node):
        found.append(value)
    elif isinstance(value, SEQUENCES):
        for item in value:
            if isinstance(item, Node):
                found.append(item)
            else:
                collect_nodes(item, found)
