"""The table of Relay operators: each is a name, an attribute record and a translation.

A translation builds the operator's value from graph operators. Both type inference and lowering run
it. One function defines all three, and its signature is also that of the public function:

    @operator("repeat", "RepeatAttrs")
    def repeat(site: CallSite, data: relax.Expr, repeats: int, axis: int | None = None) -> Any:
        return R.repeat(data, repeats, axis)

`repeat(x, 2, axis=1)` then builds a Relay call of `x`, with `RepeatAttrs(repeats=2, axis=1)`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensel import relax
from tensel.error import ModelError
from tensel.ir.expr import Op
from tensel.ir.type import Type
from tensel.relax.op.program.calls import require
from tensel.relax.op.selection.unique_and_nonzero import named_sizes
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.signature import describe
from tensel.relax.struct_info import Dims, TensorStructInfo, TupleStructInfo, dims_of
from tensel.relay.expr import Call, Constant, Expr, Tuple, TupleWrapper, const
from tensel.relay.op.record import Attrs, define_record
from tensel.tir.expr import IntImm, SizeVar

OPERATORS: dict[str, Operator] = {}
# For each operator that has a `dynamic_variant`, the stand-in for each field that may be computed.
_COMPUTED_FIELDS: dict[str, dict[str, Any]] = {}

# `(site, attrs, *operands)` gives a graph expression, or a list of them for a tuple.
Translation = Callable[..., Any]
# `(attrs, shape of the first operand)` gives the shape of each other operand, or None if it is not
# determined. Inference uses it to type weights that have no annotation.
ImpliedShape = Callable[[Any, Sequence[Any]], Sequence[Any] | None]


class CallSite(ShapeRules):
    """What a translation works with: the builder, and the conditions that it puts on shapes.

    A condition that cannot be proved becomes a run-time check, ahead of the next emitted binding.
    """

    def __init__(self, builder: relax.BlockBuilder) -> None:
        super().__init__()
        self.builder = builder

    def dims(self, tensor: relax.Expr) -> Dims:
        """The dimensions of a tensor, which proofs may then assume are not negative."""
        dims = dims_of(_tensor_info(tensor))
        assert dims is not None
        self.assume_shape(dims)
        return dims

    def shape(self, dims: Sequence[Any]) -> relax.ShapeExpr:
        """Dimensions as a shape operand, in which 0 and -1 have no special meaning to `reshape`."""
        wide = (dim if isinstance(dim, int) else dim.astype("int64") for dim in dims)
        return relax.ShapeExpr(self.simplify(wide))

    def symbols_for(self, vector: relax.Expr) -> Dims:
        """A new symbolic dimension for each element of a vector of integers."""
        self.emit_checks()
        return named_sizes(self.builder, vector, *["size"] * length_of(vector))

    def with_symbolic_shape(self, expr: relax.Expr) -> relax.Expr:
        """Emits a tensor whose shape depends on data, with a new symbol for each dimension."""
        tensor = self.emit(expr)
        sizes = [SizeVar("size", "int64") for _ in range(rank_of(tensor))]
        return self.builder.match_cast(tensor, TensorStructInfo(sizes, dtype_of(tensor)))

    def fields(self, tensors: relax.Expr) -> list[relax.Expr]:
        """The fields of an operand that is a tuple, as leaves."""
        if not isinstance(info := tensors.struct_info, TupleStructInfo):
            raise ModelError(f"needs a tuple of tensors, not {describe(info)}")
        if isinstance(tensors, relax.Tuple):
            return list(tensors.fields)
        return [self.emit(relax.TupleGetItem(tensors, i)) for i in range(len(info.fields))]

    def tensors(self, value: relax.Expr) -> list[relax.Expr]:
        """A tensor by itself, or all the tensors in nested tuples."""
        if not isinstance(value.struct_info, TupleStructInfo):
            return [value]
        return [tensor for field in self.fields(value) for tensor in self.tensors(field)]

    def emit(self, expr: Any) -> relax.Expr:
        """Emits the pending checks and then `expr`. Returns a leaf that has struct info."""
        self.emit_checks()
        return self.builder.normalize_argument(expr)

    def emit_checks(self) -> None:
        """Emits a run-time check for each condition that has not been proved."""
        for requirement in self.pending:
            self.builder.emit(require(requirement), "_")
        self.pending.clear()


def _tensor_info(tensor: relax.Expr) -> TensorStructInfo:
    if not isinstance(tensor.struct_info, TensorStructInfo):
        raise ModelError(f"needs a tensor, not {describe(tensor.struct_info)}")
    return tensor.struct_info


def dtype_of(tensor: relax.Expr) -> str:
    return _tensor_info(tensor).dtype


def rank_of(tensor: relax.Expr) -> int:
    return _tensor_info(tensor).ndim


def length_of(vector: relax.Expr) -> int:
    """The length of a vector that holds a shape or bounds. The length must be a constant."""
    match dims_of(_tensor_info(vector)):
        case [IntImm(value=length)]:
            return length
    raise ModelError(f"needs a vector of constant length, not {describe(vector.struct_info)}")


@dataclass(frozen=True)
class Operator:
    """An entry of the table. Calling it builds a Relay call."""

    op: Op
    record: type[Attrs] | None
    translation: Translation
    # None for a user's operator, whose `type_rule` checks its operands and its attributes.
    arity: int | None
    implied: ImpliedShape | None
    # `(attrs, operand types)` gives the result's type. By default, the translation does.
    type_rule: Callable[[Any, Sequence[Type]], Type] | None = None

    def __call__(self, *args: Any, **fields: Any) -> Call:
        """A Relay call of this operator, with the keywords as its attributes."""
        values = {name: unwrap_constant(value) for name, value in fields.items()}
        computed = _COMPUTED_FIELDS.get(self.op.name, {})
        if any(isinstance(values[name], Expr) for name in computed):
            operands = (x if isinstance(x := values[name], Expr) else const(x) for name in computed)
            return OPERATORS[f"dyn.{self.op.name}"](*args, *operands, **values | computed)
        attrs = self.record._from_arguments(values) if self.record else None
        return Call(self.op, map(_as_operand, args), attrs)

    def checked_attrs(self, attrs: Any) -> Any:
        """A call's attributes, checked to be this operator's record. None gives the defaults."""
        if self.arity is None:
            return attrs
        if not attrs:
            return self.record() if self.record else None
        if type(attrs) is not self.record:
            wanted = self.record.__name__ if self.record else "no attributes"
            raise ModelError(f"takes {wanted}, not {type(attrs).__name__}")
        return attrs


def _as_operand(arg: Any) -> Any:
    """Several expressions in a Python collection become one tuple."""
    if not isinstance(arg, Iterable) or isinstance(arg, Expr | TupleWrapper | np.ndarray):
        return arg
    if not (parts := list(arg)):
        raise ModelError("needs at least one tensor")
    return Tuple(parts)


def register(
    name: str, record: type[Attrs] | None, arity: int, implied: ImpliedShape | None = None
) -> Callable[[Translation], Operator]:
    """A decorator that enters a translation, which takes the record whole, as the operator `name`.

    It is for operators whose public function does more than pass on its arguments.
    """

    def enter(translation: Translation) -> Operator:
        OPERATORS[name] = Operator(Op.register(name), record, translation, arity, implied)
        OPERATORS[name].op.set_num_inputs(arity)
        return OPERATORS[name]

    return enter


def dynamic_variant(name: str, **stand_ins: Any) -> Callable[[Translation], Operator]:
    """A decorator for the translation of "dyn." + `name`, which takes some attributes as operands.

    It is called when one of these fields is given as an expression. They then follow the other
    operands, and the record has their `stand_ins`.
    """
    _COMPUTED_FIELDS[name], static = stand_ins, OPERATORS[name]
    return register(f"dyn.{name}", static.record, static.op.num_inputs + len(stand_ins))


def operator(
    name: str,
    record: type[Attrs] | str | None = None,
    implied: ImpliedShape | None = None,
    outputs: Callable[[Any], int | None] = lambda attrs: None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that registers a function as the operator `name`, and gives its public function.

    After `site`, the parameters of type `relax.Expr` are operands and the others attributes.
    `record` holds the attributes: either a class, or the name for one with just those fields.
    A last parameter `attrs` takes the record whole, and stands for all of its fields, in order.
    Where `outputs` gives a count for a call's attributes, the call is wrapped to be unpacked.
    """

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        _, *params = inspect.signature(function, eval_str=True).parameters.values()
        operands = [param.name for param in params if param.annotation is relax.Expr]
        fields = [param for param in params if param.name not in operands]
        kind = define_record(record, fields) if isinstance(record, str) else record
        if kind and params[-1].name == "attrs":
            params[-1:] = kind._parameters()
        signature = inspect.Signature(
            [p.replace(annotation=Expr) if p.name in operands else p for p in params]
        )

        @register(name, kind, len(operands), implied)
        def entry(site: CallSite, attrs: Attrs | None, *args: relax.Expr) -> Any:
            known = dict(attrs.items() if attrs else (), attrs=attrs)
            values = {field.name: known[field.name] for field in fields}
            return function(site, **dict(zip(operands, args, strict=True)), **values)

        def build(*args: Any, **keywords: Any) -> Any:
            try:
                given = signature.bind(*args, **keywords)
            except TypeError as error:
                raise TypeError(f"{build.__name__}(): {error}") from None
            given.apply_defaults()
            tensors = [given.arguments.pop(operand) for operand in operands]
            call = entry(*tensors, **given.arguments)
            return call if (count := outputs(call.attrs)) is None else TupleWrapper(call, count)

        # Pickle finds a function by its module and name. One that a factory such as `unary` made
        # has no name of its own, and is public under the operator's.
        own = f"{function.__module__}.{function.__qualname__}"
        path = f"tensel.relay.op.{name}" if "<locals>" in own else own
        build.__module__, _, build.__name__ = path.rpartition(".")
        build.__qualname__, build.__doc__ = build.__name__, function.__doc__
        vars(build)["__signature__"] = signature
        return build

    return enter


def unwrap_constant(value: Any) -> Any:
    """The Python number or list in a `Constant`. Any other argument is unchanged."""
    return value.array.tolist() if isinstance(value, Constant) else value


def operator_of(op: Op) -> Operator:
    if op.name not in OPERATORS:
        raise ModelError(f"{op.name} is not a Relay operator")
    return OPERATORS[op.name]


def translate(
    op: Op, attrs: Any, builder: relax.BlockBuilder, args: Sequence[relax.Expr]
) -> relax.Expr:
    """The graph expression, in normal form, for a call of the Relay operator `op`.

    Intermediate values and run-time checks go into the builder's open block. The arguments are
    leaves whose tensors have a known dtype and dimensions. So do the result's tensors: a dimension
    that depends on data gets a new symbol.
    """
    entry = operator_of(op)
    site = CallSite(builder)
    try:
        if entry.arity not in (None, len(args)):
            raise ModelError(f"takes {entry.arity} operands, not {len(args)}")
        result = entry.translation(site, entry.checked_attrs(attrs), *args)
        site.emit_checks()
        return builder.normalize(result)
    except ModelError as error:
        raise ModelError(f"{op.name}: {str(error).removeprefix(f'{op.name}: ')}") from None
