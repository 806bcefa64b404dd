"""The expression nodes of the graph IR (Relax).

A `Function`'s body is a `SeqExpr`: blocks of bindings, and then a result. In normal form
(`normalizer.py`) the operands of each binding are *leaves*, which compute nothing, so a function is
a flat list however deep its graph is. Each expression carries struct info (`struct_info.py`), which
is written once. Nodes are otherwise immutable.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tensel import runtime, tir
from tensel.error import ModelError
from tensel.importing.lazy import upward
from tensel.ir import dtype as dtypes
from tensel.ir.attrs import AttrsLike, DictAttrs, as_attrs
from tensel.ir.expr import (
    BaseFunc,
    EnvFunc,
    Op,
    RelaxExpr,
    StructInfo,
)
from tensel.ir.expr import GlobalVar as GlobalVar  # TVM's users import it from here.
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.relax import lattice
from tensel.relax.struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeExpr,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
    update_struct_info,
)
from tensel.tir.expr import ExprLike, PrimExpr, as_expr

Expr = RelaxExpr

_update_struct_info = update_struct_info  # TVM's name, which its users call.


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Any], Call]:
    """The method for a Python operator, which calls the graph operator `name`."""

    def method(self: Expr, other: Any) -> Call:
        if not isinstance(other, Expr):
            raise ModelError(f"{name} needs two graph expressions: wrap {other!r} in const")
        return Call(Op.get(f"relax.{name}"), [other, self] if reflected else [self, other])

    return method


class ExprWithOp(Expr):
    """An expression that Python's operators apply to."""

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __neg__(self) -> Call:
        return Call(Op.get("relax.negative"), [self])

    def astype(self, dtype: str) -> Call:
        return Call(Op.get("relax.astype"), [self], {"dtype": dtypes.canonical(dtype)})

    def __getitem__(self, index: int) -> Expr:
        return TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Expr]:
        if not isinstance(self.struct_info, TupleStructInfo):
            raise ModelError("only a tuple can be unpacked")
        return (self[index] for index in range(len(self.struct_info.fields)))


class Var(ExprWithOp, key="relax.expr.Var", hints=("name_hint",), variable=True):
    """A variable that is visible from its binding to the end of the enclosing sequence."""

    name_hint: str
    struct_info_: StructInfo | None

    def __init__(
        self, name_hint: str | Var, struct_info: StructInfo | None = None, span: Span | None = None
    ) -> None:
        name_hint = name_hint.name_hint if isinstance(name_hint, Var) else name_hint  # TVM's `vid`.
        info = None if struct_info is None else as_struct_info(struct_info)
        self._assign(name_hint=name_hint, struct_info_=info, span=span)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls(fields["name_hint"], fields["struct_info_"], fields.get("span"))

    @property
    def vid(self) -> Var:
        """TVM's key for a variable in `set_var_remap`. Here it is the variable itself."""
        return self


class DataflowVar(Var, key="relax.expr.DataflowVar"):
    """A variable that is visible only within its dataflow block."""


class Constant(ExprWithOp, key="relax.expr.Constant"):
    """A tensor known at compile time. The array is shared with the caller, and never written."""

    array: np.ndarray

    def __init__(self, data: Any, struct_info: None = None, span: Span | None = None) -> None:
        array = np.asarray(data).view()
        array.flags.writeable = False
        info = TensorStructInfo(array.shape, dtypes.name_of(array.dtype))
        self._assign(array=array, struct_info_=info, span=span)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls(fields["array"], span=fields.get("span"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._assign(**state)
        self.array.flags.writeable = False

    @property
    def data(self) -> runtime.Tensor:
        return runtime.Tensor(self.array)


def memory_of(array: np.ndarray) -> Hashable:
    """A key that is equal for live arrays which view the same memory in the same way."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def const(value: Any, dtype: str | None = None) -> Constant:
    """A constant with its own copy of `value`. With no dtype, 64-bit data narrows to 32 bits."""
    if dtype is not None:
        return Constant(np.array(value, dtypes.to_numpy(dtypes.canonical(dtype))))
    array = np.asarray(value)
    narrowed = array.astype(
        {"int64": "int32", "float64": "float32"}.get(array.dtype.name, array.dtype)
    )
    if array.dtype == np.int64 and not np.array_equal(array, narrowed):
        raise ModelError("this constant does not fit in int32: pass dtype='int64'")
    return Constant(narrowed)


class PrimValue(Expr, key="relax.expr.PrimValue", marks=0):
    """A scalar. Python integers and booleans become int64, and floats float32."""

    value: PrimExpr

    def __init__(self, value: ExprLike, span: Span | None = None) -> None:
        if isinstance(value, int | float):
            value = tir.const(value, "float32" if isinstance(value, float) else "int64")
        value = as_expr(value)
        self._assign(value=value, struct_info_=PrimStructInfo(value=value), span=span)


class StringImm(Expr, key="relax.expr.StringImm"):
    value: str

    def __init__(self, value: str, span: Span | None = None) -> None:
        self._assign(value=value, struct_info_=ObjectStructInfo(), span=span)


class DataTypeImm(Expr, key="relax.expr.DataTypeImm"):
    value: str

    def __init__(self, value: str, span: Span | None = None) -> None:
        self._assign(value=dtypes.canonical(value), struct_info_=ObjectStructInfo(), span=span)


def to_expr(value: Any) -> Expr:
    """Converts to a graph expression: a sequence to a `Tuple`, and a scalar to a `PrimValue`."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list):
        return Tuple(value)
    if isinstance(value, float):
        return PrimValue(tir.const(value, "float64"))
    if isinstance(value, PrimExpr | int):
        return PrimValue(value)
    if isinstance(value, str):
        return StringImm(value)
    raise ModelError(f"expected a graph expression, not {type(value).__name__}")


class Tuple(ExprWithOp, key="relax.expr.Tuple"):
    fields: tuple[Expr, ...]

    def __init__(self, fields: Iterable[Any], span: Span | None = None) -> None:
        fields = tuple(map(to_expr, fields))
        self._assign(fields=fields, span=span)
        if all(field.struct_info_ is not None for field in fields):
            self._assign(struct_info_=TupleStructInfo(field.struct_info for field in fields))

    def __getitem__(self, index: int) -> Expr:
        if isinstance(index, int) and not -len(self) <= index < len(self):
            raise IndexError(f"Tuple index out of range: it has {len(self)} fields")
        return self.fields[index]

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)


class TupleGetItem(ExprWithOp, key="relax.expr.TupleGetItem"):
    tuple_value: Expr
    index: int

    def __init__(self, tuple_value: Expr, index: int, span: Span | None = None) -> None:
        info, index = tuple_value.struct_info_, int(index)
        size = len(info.fields) if isinstance(info, TupleStructInfo) else None
        if index < 0 or (size is not None and index >= size):
            raise ModelError(
                f"index {index} is outside the tuple" + (f" of {size}" if size else "")
            )
        self._assign(tuple_value=tuple_value, index=index, span=span)
        if isinstance(info, TupleStructInfo):
            self._assign(struct_info_=info.fields[index])


class Call(ExprWithOp, key="relax.expr.Call"):
    """A call of an operator or a function.

    `sinfo_args` give struct info that cannot be inferred, such as the result of a `call_tir`.
    """

    op: Expr
    args: tuple[Expr, ...]
    attrs: DictAttrs | None
    sinfo_args: tuple[StructInfo, ...]

    def __init__(
        self,
        op: Expr,
        args: Iterable[Any],
        attrs: AttrsLike = None,
        sinfo_args: Iterable[StructInfo] | None = None,
        span: Span | None = None,
    ) -> None:
        if not isinstance(op, Expr) or not isinstance(op.struct_info_, FuncStructInfo | None):
            raise ModelError("only an operator or a function can be called")
        self._assign(
            op=op,
            args=tuple(map(to_expr, args)),
            attrs=as_attrs(attrs) or None,
            sinfo_args=tuple(map(as_struct_info, sinfo_args or ())),
            span=span,
        )

    def _find_children(self) -> tuple[Node, ...]:
        attrs = () if self.attrs is None else (self.attrs,)
        return self.op, *self.args, *attrs, *self.sinfo_args


Expr._make_call = Call


class Binding(Node, binds=("var",), exports=True):
    """The base of the statements that bind a value to a variable."""

    var: Var
    value: Expr


class VarBinding(Binding, key="relax.expr.VarBinding"):
    """Binds a value to a variable."""

    def __init__(self, var: Var, value: Expr, span: Span | None = None) -> None:
        self._assign(var=var, value=to_expr(value), span=span)


class MatchCast(Binding, key="relax.expr.MatchCast", patterns=("var", "struct_info")):
    """Checks at run time that a value has some struct info, and defines its new symbols."""

    struct_info: StructInfo

    def __init__(
        self, var: Var, value: Expr, struct_info: StructInfo, span: Span | None = None
    ) -> None:
        info = as_struct_info(struct_info)
        self._assign(var=var, value=to_expr(value), struct_info=info, span=span)


class BindingBlock(Node, key="relax.expr.BindingBlock"):
    """Bindings that run in order."""

    bindings: tuple[Binding, ...]

    def __init__(self, bindings: Iterable[Binding], span: Span | None = None) -> None:
        self._assign(bindings=tuple(bindings), span=span)


class DataflowBlock(BindingBlock, key="relax.expr.DataflowBlock"):
    """Bindings without effects or branches, which a pass may reorder."""


class SeqExpr(ExprWithOp, key="relax.expr.SeqExpr"):
    """Blocks of bindings, then a result."""

    blocks: tuple[BindingBlock, ...]
    body: Expr

    def __init__(
        self, blocks: Iterable[BindingBlock], body: Expr, span: Span | None = None
    ) -> None:
        self._assign(blocks=tuple(blocks), body=to_expr(body), span=span)

    @property
    def bindings(self) -> list[Binding]:
        """The bindings of all blocks."""
        return [binding for block in self.blocks for binding in block.bindings]


def as_sequence(expr: Expr) -> SeqExpr:
    return expr if isinstance(expr, SeqExpr) else SeqExpr([], expr)


class If(ExprWithOp, key="relax.expr.If"):
    """Runs one of two branches, each of which has its own scope."""

    cond: Expr
    true_branch: SeqExpr
    false_branch: SeqExpr

    def __init__(
        self, cond: Expr, true_branch: Expr, false_branch: Expr, span: Span | None = None
    ) -> None:
        self._assign(
            cond=to_expr(cond),
            true_branch=as_sequence(true_branch),
            false_branch=as_sequence(false_branch),
            span=span,
        )


class Function(BaseFunc, key="relax.expr.Function", patterns=("params",)):
    """A graph function.

    If the body's inferred struct info is more precise than `ret_struct_info`, it takes its place.
    """

    params: tuple[Var, ...]
    body: SeqExpr
    ret_struct_info: StructInfo
    is_pure: bool

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr,
        ret_struct_info: StructInfo | None = None,
        is_pure: bool = True,
        attrs: AttrsLike = None,
        span: Span | None = None,
    ) -> None:
        params, body = tuple(params), to_expr(body)
        for param in params:
            if param.struct_info_ is None:
                raise ModelError(f"the parameter {param.name_hint!r} needs struct info")
        infos = [param.struct_info for param in params]
        ret = ObjectStructInfo() if ret_struct_info is None else as_struct_info(ret_struct_info)
        if body.struct_info_ is not None:
            visible = {var: var for var in [*params, *lattice.definable_symbols(infos)]}
            inferred = lattice.erase(body.struct_info_, visible.get)
            ret = inferred if lattice.is_base_of(ret, inferred) else ret
        self._assign(
            params=params,
            body=as_sequence(body),
            ret_struct_info=ret,
            is_pure=bool(is_pure),
            attrs=as_attrs(attrs),
            struct_info_=FuncStructInfo(infos, ret, is_pure),
            span=span,
        )

    @staticmethod
    def create_empty(
        params: Iterable[Var],
        ret_struct_info: StructInfo,
        is_pure: bool = True,
        attrs: AttrsLike = None,
        span: Span | None = None,
    ) -> Function:
        """A signature, such as for a forward declaration. The body calls an undefined function."""
        result = as_struct_info(ret_struct_info)
        body = Call(ExternFunc("_dummy_function"), [], sinfo_args=[result])
        return Function(params, body, result, is_pure, attrs, span)

    def bind_params(self, binding_map: Mapping[Any, Any]) -> Function:
        """This function with values in place of some parameters, given by name or variable."""
        bound: Function = upward("relax.Function.bind_params")(self, binding_map)
        return bound

    def bind_symbolic_vars(self, binding_map: Mapping[Any, ExprLike]) -> Function:
        """This function with values in place of some symbols, given by name or variable."""
        bound: Function = upward("relax.Function.bind_symbolic_vars")(self, binding_map)
        return bound


def struct_info_from_arguments(call: Call, builder: object = None) -> StructInfo:
    """A call's result according to its `sinfo_args`: an object, one value, or a tuple."""
    if len(call.sinfo_args) == 1:
        return call.sinfo_args[0]
    return TupleStructInfo(call.sinfo_args) if call.sinfo_args else ObjectStructInfo()


_FROM_SINFO_ARGS = EnvFunc.register("relax.infer_by_sinfo_args", struct_info_from_arguments)
EnvFunc.register("tvm.relax.struct_info.infer_by_sinfo_args", struct_info_from_arguments)


class ExternFunc(BaseFunc, key="relax.expr.ExternFunc"):
    """A function outside the module, looked up by name when it is called."""

    global_symbol: str

    def __init__(
        self, global_symbol: str, span: Span | None = None, *, attrs: AttrsLike = None
    ) -> None:
        self._assign(
            global_symbol=global_symbol,
            attrs=as_attrs(attrs),
            struct_info_=FuncStructInfo.opaque_func(derive_func=_FROM_SINFO_ARGS),
            span=span,
        )


def extern(name: str, span: Span | None = None) -> ExternFunc:
    return ExternFunc(name, span)


def get_shape_of(expr: Expr) -> Expr:
    """A tensor's shape: from its struct info if known, or else a call that reads it."""
    info = expr.struct_info
    if not isinstance(info, TensorStructInfo):
        raise ModelError("only a tensor has a shape")
    return Call(Op.get("relax.shape_of"), [expr]) if info.shape is None else info.shape


def is_leaf(expr: Expr) -> bool:
    """Whether `expr` computes nothing, so that it can be an operand in normal form."""
    if isinstance(expr, Tuple):
        return all(map(is_leaf, expr.fields))
    return not isinstance(expr, Call | TupleGetItem | If | SeqExpr | Function | tir.PrimFunc)


def static_shape(values: Iterable[PrimExpr] | ShapeExpr) -> tuple[int, ...] | None:
    """The dimensions as Python integers, if all are constants."""
    dims = list(values)
    fixed = tuple(dim.value for dim in dims if isinstance(dim, tir.IntImm))
    return fixed if len(fixed) == len(dims) else None
