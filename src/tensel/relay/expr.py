"""Relay's expression nodes. They form a DAG, in which a shared node is computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tensel import ir, relax, runtime
from tensel.error import ModelError
from tensel.importing.lazy import lazy_exports, upward
from tensel.ir.expr import Op, RelaxExpr
from tensel.ir.module import FunctionName, RelayDefinable
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.ir.type import Type
from tensel.relay.ty import TensorType
from tensel.tir.expr import ExprLike


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Expr], Call]:
    """The method for a Python operator, which calls the Relay operator `name`."""

    def method(self: Expr, other: Expr) -> Call:
        return Call(Op.get(name), (other, self) if reflected else (self, other))

    return method


class Expr(RelayDefinable, derived=("_checked_type_",)):
    """The base of all expressions. `InferType` returns copies that have a `checked_type`."""

    _checked_type_: Type | None = None

    # NumPy values on the left must defer to the reflected operators here.
    __array_ufunc__ = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __neg__(self) -> Call:
        return Call(Op.get("negative"), [self])

    def __call__(self, *args: Any, attrs: Any = None) -> Any:
        return Call(self, args, attrs)

    def astype(self, dtype: str) -> Expr:
        cast: Expr = upward("relay.Expr.astype")(self, dtype)
        return cast

    @property
    def checked_type(self) -> Any:
        if self._checked_type_ is None:
            raise ModelError(f"this {type(self).__name__} has no type yet: run InferType first")
        return self._checked_type_

    def _definition(
        self, name: FunctionName, old: tuple[ir.GlobalVar, ir.BaseFunc] | None
    ) -> tuple[ir.GlobalVar, ir.BaseFunc]:
        """The global variable and the function that `module[name] = self` stores.

        `old` is the entry that this one replaces, if the module has one.
        """
        function = upward("relay.Expr.as_function")(self)
        var = as_expr((old[0] if old else GlobalVar(name)) if isinstance(name, str) else name)
        assert isinstance(var, GlobalVar)
        known = function._checked_type_
        return var if known is None else var._typed(known), function


def as_expr(value: object) -> Expr:
    """Checks that `value` is a Relay expression. Converts a `TupleWrapper` or `ir.GlobalVar`."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, TupleWrapper):
        return value.astuple()
    if isinstance(value, ir.GlobalVar):
        return GlobalVar(value.name_hint, span=value.span)
    advice = ": wrap it in relay.const" * isinstance(value, int | float | np.ndarray | np.generic)
    raise ModelError(f"expected a Relay expression, not {type(value).__name__}{advice}")


def as_type(value: object) -> Type | None:
    """Checks that `value` is a type, or None for a missing annotation."""
    if value is not None and not isinstance(value, Type):
        raise ModelError(f"expected a type, not {type(value).__name__}")
    return value


class Var(Expr, key="relay.Var", hints=("name_hint",), variable=True):
    """A local variable."""

    name_hint: str
    type_annotation: Type | None

    def __init__(
        self, name_hint: str, type_annotation: Type | None = None, span: Span | None = None
    ) -> None:
        self._assign(name_hint=name_hint, type_annotation=as_type(type_annotation), span=span)

    @property
    def vid(self) -> Var:
        """This variable's identity, which its annotated copies from `InferType` share."""
        original: Var = vars(self).get("_original", self)
        return original


def as_var(value: object) -> Var:
    """Checks that `value` is a variable, which a binding needs."""
    if not isinstance(value, Var):
        raise ModelError(f"only a relay.Var can be bound, not {type(value).__name__}")
    return value


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Iterable[ExprLike] | None = None,
    dtype: str = "float32",
    span: Span | None = None,
) -> Var:
    """A variable with an optional annotation: a type, a shape and dtype, or a scalar's dtype."""
    if shape is not None:
        if type_annotation is not None:
            raise ModelError("give a variable either a type or a shape, not both")
        type_annotation = TensorType(shape, dtype)
    elif isinstance(type_annotation, str):
        type_annotation = TensorType((), type_annotation)
    return Var(name_hint, type_annotation, span)


class GlobalVar(Expr, ir.GlobalVar, key="relay.GlobalVar"):
    """The name of a Relay function in a module. Two with the same name are equal."""

    name_hint: str

    def __init__(
        self, name_hint: str, type_annot: Type | None = None, span: Span | None = None
    ) -> None:
        self._assign(name_hint=name_hint, _checked_type_=as_type(type_annot), span=span)

    def _typed(self, known: Type) -> GlobalVar:
        """A global variable of this name whose type is `known`.

        Modules may share the node, so its type is written only once. Another type makes a new node.
        """
        if self._checked_type_ is None:
            self._assign(_checked_type_=known)
        same = self._checked_type_ is known or self._checked_type_ == known
        return self if same else GlobalVar(self.name_hint, known, self.span)


class Constant(Expr, key="relay.Constant"):
    """A tensor known at compile time. The array is shared with the caller, and never written."""

    array: np.ndarray

    def __init__(self, data: Any, span: Span | None = None) -> None:
        self._assign(array=relax.Constant(data).array, span=span)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls(fields["array"], fields.get("span"))

    @property
    def data(self) -> runtime.Tensor:
        return runtime.Tensor(self.array)


def const(value: Any, dtype: str | TensorType | None = None, span: Span | None = None) -> Constant:
    """A constant with its own copy of `value`.

    With no dtype, 64-bit data narrows to 32 bits, unless it is a `runtime.Tensor`.
    """
    if isinstance(dtype, TensorType):
        dtype = dtype.dtype
    elif dtype is None and isinstance(value, runtime.Tensor):
        dtype = value.dtype.name
    return Constant(relax.const(value, dtype).array, span)


class Tuple(Expr, key="relay.Tuple"):
    fields: tuple[Expr, ...]

    def __init__(self, fields: Iterable[Expr], span: Span | None = None) -> None:
        self._assign(fields=tuple(map(as_expr, fields)), span=span)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __bool__(self) -> bool:
        return True


class TupleGetItem(Expr, key="relay.TupleGetItem"):
    tuple_value: Expr
    index: int

    def __init__(self, tuple_value: Expr, index: int, span: Span | None = None) -> None:
        self._assign(tuple_value=as_expr(tuple_value), index=int(index), span=span)


class TupleWrapper:
    """Wraps a call that has several results, so that Python can index and unpack them."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self, show_meta_data: bool = True) -> str:
        return self.tuple_value.astext(show_meta_data)

    def __getitem__(self, index: int) -> TupleGetItem:
        return TupleGetItem(self.tuple_value, range(self.size)[index], self.tuple_value.span)

    def __iter__(self) -> Iterator[TupleGetItem]:
        return (self[index] for index in range(self.size))

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value!r}, {self.size})"


class Call(Expr, key="relay.Call", hints=("type_args",)):
    """A call of an operator, with its `attrs`, or of a function, with its `type_args`.

    The `type_args` of an operator are the types of its arguments, and equality ignores them.
    """

    op: Expr | Op
    args: tuple[Expr, ...]
    attrs: Node | None
    type_args: tuple[Type, ...]

    def __init__(
        self,
        op: Expr | Op,
        args: Iterable[Expr],
        attrs: Node | None = None,
        type_args: Iterable[Type] | None = None,
        span: Span | None = None,
    ) -> None:
        self._assign(
            op=op if isinstance(op, Op) else as_expr(op),
            args=tuple(map(as_expr, args)),
            attrs=attrs,
            type_args=tuple(map(as_type, type_args or ())),
            span=span,
        )

    @property
    def generic_args(self) -> tuple[Type, ...]:
        """The type arguments that structural equality compares: none for an operator."""
        return () if isinstance(self.op, Op) else self.type_args


Call._compared += ("generic_args",)


class Let(Expr, key="relay.Let", binds=("var",)):
    """Computes `value`, then `body`. A `value` that is a `Function` may call itself as `var`."""

    var: Var
    value: Expr
    body: Expr

    def __init__(self, var: Var, value: Expr, body: Expr, span: Span | None = None) -> None:
        self._assign(var=as_var(var), value=as_expr(value), body=as_expr(body), span=span)


class If(Expr, key="relay.If"):
    cond: Expr
    true_branch: Expr
    false_branch: Expr

    def __init__(
        self, cond: Expr, true_branch: Expr, false_branch: Expr, span: Span | None = None
    ) -> None:
        self._assign(
            cond=as_expr(cond),
            true_branch=as_expr(true_branch),
            false_branch=as_expr(false_branch),
            span=span,
        )


class RefCreate(Expr, key="relay.RefCreate"):
    """A new mutable cell that holds `value`."""

    value: Expr

    def __init__(self, value: Expr, span: Span | None = None) -> None:
        self._assign(value=as_expr(value), span=span)


class RefRead(Expr, key="relay.RefRead"):
    """The value that a mutable cell holds now."""

    ref: Expr

    def __init__(self, ref: Expr, span: Span | None = None) -> None:
        self._assign(ref=as_expr(ref), span=span)


class RefWrite(Expr, key="relay.RefWrite"):
    """Puts `value` in a cell, and gives the empty tuple."""

    ref: Expr
    value: Expr

    def __init__(self, ref: Expr, value: Expr, span: Span | None = None) -> None:
        self._assign(ref=as_expr(ref), value=as_expr(value), span=span)


def _make_call(callee: RelaxExpr, args: tuple[Any, ...], attrs: Any) -> Any:
    """Builds `callee(*args)`: a Relay call if an argument is Relay's, else a graph call.

    Both IRs share `ir.Op` and `ir.GlobalVar`, so the callee alone cannot decide.
    """
    if any(isinstance(arg, Expr) for arg in args):
        return Call(callee if isinstance(callee, Op) else as_expr(callee), args, attrs)
    return _make_graph_call(callee, args, attrs)


_make_graph_call, RelaxExpr._make_call = RelaxExpr._make_call, _make_call

__getattr__ = lazy_exports(__name__)
