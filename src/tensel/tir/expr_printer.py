"""Printing scalar expressions as script.

The parser reads `a + b` as `Add.of(a, b)`, which folds constants and promotes dtypes. Where that
would change the expression, the printer uses a constructor, which does neither: `T.Add(a, b)`,
`T.Cast` or `T.Select`. A bare integer takes the dtype of the other operand, or of the int64
dimension that it indexes, and is otherwise int32.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable

from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import GlobalVar
from tensel.ir.printer import Printer, print_expression
from tensel.ir.structural import structural_equal
from tensel.ir.syntax import (
    PRECEDENCE,
    Code,
    call,
    infix,
    joined,
    list_of,
    quote,
    shortest_float,
    tuple_of,
)
from tensel.tir import amx, gpu, op
from tensel.tir.buffer import Buffer, BufferLoad, index_dtype
from tensel.tir.expr import (
    BinaryOp,
    Broadcast,
    Call,
    Cast,
    Div,
    FloatImm,
    IntImm,
    Let,
    Not,
    PrimExpr,
    Ramp,
    Select,
    Shuffle,
    SizeVar,
    StringImm,
    Sub,
    Var,
    is_constant,
)
from tensel.tir.stmt import IterVar, Range

# What `T.name(...)` means. A call that this would not rebuild is spelled `T.call_intrin`.
INTRINSICS: dict[str, Callable[..., PrimExpr]] = {
    **op.FLOAT_FUNCTIONS,
    **gpu.INTRINSICS,
    **amx.INTRINSICS,
    "fabs": op.abs,
    "pow": op.pow,
    "if_then_else": op.if_then_else,
    "address_of": op.address_of,
    "prefetch": op.prefetch,
    "thread_count": op.thread_count,
    "dot_product": op.dot_product,
    "broadcast_dim": op.broadcast_dim,
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
}

# The intrinsics that take the dtype of their result before their operands.
_DTYPE_FIRST: dict[str, Callable[..., PrimExpr]] = {"rand": op.rand, "reinterpret": op.reinterpret}

ITER_TYPES = {
    IterVar.DataPar: "DataPar",
    IterVar.CommReduce: "CommReduce",
    IterVar.Ordered: "Ordered",
    IterVar.Opaque: "Opaque",
}


def operand(expr: PrimExpr, printer: Printer, bare: str = "int32") -> Code:
    """`expr` in a place where a bare integer has the dtype `bare`."""
    if isinstance(expr, IntImm) and expr.dtype == bare and dtypes.is_integer(bare):
        return Code(str(expr.value))
    return printer.code(expr)


def _pair(a: PrimExpr, b: PrimExpr, printer: Printer) -> tuple[Code, Code]:
    """Two operands, either of which gives its dtype to a bare integer."""
    both = isinstance(a, IntImm) and isinstance(b, IntImm)
    bare = "int32" if both else a.dtype
    return operand(a, printer, bare), operand(b, printer, bare)


def dtype_name(dtype: str) -> str:
    return f"T.{dtype or 'void'}"


def size_flag(var: Var) -> dict[str, bool]:
    """The keyword that marks the definition of a `SizeVar`."""
    return {"is_size_var": True} if isinstance(var, SizeVar) else {}


def buffer_call(callee: str, buffer: Buffer, printer: Printer, *first: str) -> Code:
    """A call that describes `buffer`."""
    shape = tuple_of(operand(dim, printer) for dim in buffer.shape)
    strides = tuple_of(operand(stride, printer) for stride in buffer.strides)
    return call(
        callee,
        *first,
        shape,
        quote(buffer.dtype),
        strides=strides if buffer.strides else None,
        scope=None if buffer.storage_scope == "global" else quote(buffer.storage_scope),
    )


def indices_of(buffer: Buffer, indices: Iterable[PrimExpr], printer: Printer) -> list[Code]:
    pairs = zip(indices, buffer.shape, strict=True)
    return [operand(index, printer, index_dtype(dim) or "int32") for index, dim in pairs]


def bounds(start: PrimExpr, extent: PrimExpr, printer: Printer) -> list[Code] | None:
    """The arguments of a `range` that parses back to this start and extent, or None."""
    if is_constant(start, 0):
        return [operand(extent, printer)]
    stop = extent.a if isinstance(extent, Sub) else start + extent
    if not structural_equal(stop - start, extent):
        return None
    return list(_pair(start, stop, printer))


@print_expression.register
def _var(var: Var, printer: Printer) -> Code:
    declaration = call(dtype_name(var.dtype), **size_flag(var))
    return printer.variable(var, var.name, lambda: f" = {declaration}")


@print_expression.register
def _buffer(buffer: Buffer, printer: Printer) -> Code:
    if buffer is printer.root:
        return buffer_call("T.Buffer", buffer, printer)
    return printer.variable(
        buffer, buffer.name, lambda: f" = {buffer_call('T.Buffer', buffer, printer)}"
    )


@print_expression.register
def _integer(imm: IntImm, printer: Printer) -> Code:
    if imm is printer.root and imm.dtype == "int32":
        return Code(str(imm.value))
    return call(dtype_name(imm.dtype), bool(imm.value) if imm.dtype == "bool" else imm.value)


@print_expression.register
def _float(imm: FloatImm, printer: Printer) -> Code:
    text = repr(shortest_float(imm.value, imm.dtype))
    return call(dtype_name(imm.dtype), text if math.isfinite(imm.value) else quote(text))


@print_expression.register
def _string(imm: StringImm, printer: Printer) -> Code:
    return call("T.StringImm", quote(imm.value))


@print_expression.register
def _cast(cast: Cast, printer: Printer) -> Code:
    return call("T.Cast", quote(cast.dtype), operand(cast.value, printer))


@print_expression.register
def _binary(expr: BinaryOp, printer: Printer) -> Code:
    a, b = _pair(expr.a, expr.b, printer)
    truncates = isinstance(expr, Div) and not dtypes.is_float(expr.dtype)
    constants = isinstance(expr.a, IntImm) and isinstance(expr.b, IntImm)
    if truncates or constants or expr._fold(expr.a, expr.b) is not None:
        return call(f"T.{type(expr).__name__}", a, b)
    return infix(a, expr.symbol, b) if expr.symbol in PRECEDENCE else call(f"T.{expr.symbol}", a, b)


@print_expression.register
def _not(expr: Not, printer: Printer) -> Code:
    a, level = printer.code(expr.a), PRECEDENCE["not"]
    return call("T.Not", a) if isinstance(expr.a, IntImm) else Code(f"not {a.within(level)}", level)


@print_expression.register
def _select(expr: Select, printer: Printer) -> Code:
    condition = printer.code(expr.condition)
    return call("T.Select", condition, *_pair(expr.true_value, expr.false_value, printer))


@print_expression.register
def _let(expr: Let, printer: Printer) -> Code:
    where = f"{{{printer.code(expr.var)}: {operand(expr.value, printer, expr.var.dtype)}}}"
    return call("T.Let", operand(expr.body, printer), where=where)


def _rebuilds(expr: Call) -> bool:
    """Whether the function named after the intrinsic builds this very call from its arguments."""
    try:
        if expr.intrinsic in _DTYPE_FIRST:
            built = _DTYPE_FIRST[expr.intrinsic](expr.dtype, *expr.args)
        else:
            built = INTRINSICS[expr.intrinsic or ""](*expr.args)
    except (LookupError, TypeError, ModelError):
        return False
    if not isinstance(built, Call) or built.op is not expr.op or built.dtype != expr.dtype:
        return False
    return all(map(operator.is_, built.args, expr.args))


@print_expression.register
def _call(expr: Call, printer: Printer) -> Code:
    if isinstance(expr.op, GlobalVar):
        args = [operand(arg, printer) for arg in expr.args]
        return call(printer.code(expr.op).text, *args, dtype=printer.optional(expr.dtype))
    if not _rebuilds(expr):
        args = [operand(arg, printer) for arg in expr.args]
        return call("T.call_intrin", quote(expr.dtype), quote(expr.op.name), *args)
    match expr.args:
        case (*first, a, b):
            args = [*map(printer.code, first), *_pair(a, b, printer)]
        case _:
            args = list(map(printer.code, expr.args))
    dtype = [quote(expr.dtype)] if expr.intrinsic in _DTYPE_FIRST else []
    return call(f"T.{expr.intrinsic}", *dtype, *args)


@print_expression.register
def _ramp(ramp: Ramp, printer: Printer) -> Code:
    return call("T.Ramp", *_pair(ramp.base, ramp.stride, printer), ramp.lanes)


@print_expression.register
def _broadcast(expr: Broadcast, printer: Printer) -> Code:
    return call("T.Broadcast", operand(expr.value, printer), expr.lanes)


@print_expression.register
def _shuffle(expr: Shuffle, printer: Printer) -> Code:
    return call("T.Shuffle", list_of([printer.code(expr.vector)]), list_of(expr.indices))


@print_expression.register
def _load(load: BufferLoad, printer: Printer) -> Code:
    buffer, indices = printer.code(load.buffer), indices_of(load.buffer, load.indices, printer)
    if load.predicate is None:
        return Code(f"{buffer}[{joined(indices) or '()'}]")
    return call(f"{buffer}.vload", list_of(indices), predicate=printer.code(load.predicate))


@print_expression.register
def _range(domain: Range, printer: Printer) -> Code:
    if (ends := bounds(domain.min, domain.extent, printer)) is None:
        return call("T.Range.from_min_extent", *_pair(domain.min, domain.extent, printer))
    return call("T.Range", *[0] * (2 - len(ends)), *ends)


@print_expression.register
def _iter_var(axis: IterVar, printer: Printer) -> Code:
    kind = printer.value(ITER_TYPES.get(axis.iter_type, axis.iter_type))
    return call("T.iter_var", printer.code(axis.var), printer.code(axis.dom), kind)
