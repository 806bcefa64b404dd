"""The operator table, and the base classes of all operators.

An operator is one class. Its fields are its attributes, and its methods give the result's dtype and
shape, a portable definition (`compute`, or `decompose` into other operators), its `gradient`, and
the "NumPy meaning" (`evaluate`), which constant folding runs and the tests compare compiled code
with. A "prim" operand is a scalar expression, such as a symbolic dimension.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.importing.lazy import upward
from tensel.ir import dtype as dtypes
from tensel.ir.expr import Op, StructInfo
from tensel.ir.memo import remembered
from tensel.relax.expr import Call, DataflowVar, Expr, Var
from tensel.relax.op.shape_rules import Requirement, ShapeRules
from tensel.relax.signature import describe
from tensel.relax.struct_info import (
    UNKNOWN_RANK,
    Dims,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    dims_of,
)
from tensel.tir.analysis import uses
from tensel.tir.expr import PrimExpr

OPERATORS: dict[str, type[Definition]] = {}

OperandKind = Literal["tensor", "shape", "prim", "tensors", "prims"]
Operands = tuple[OperandKind, ...]
Shape = Sequence[PrimExpr | int]

# For `outputs`: the result has a tensor for each tensor among the operands.
ONE_FOR_EACH = -1

# Sets of dtypes that an operator may accept. The keys appear in error messages.
DOMAINS: dict[str, Callable[[str], bool]] = {
    "any": lambda dtype: True,
    "floats": dtypes.is_float,
    "numbers": lambda dtype: not dtypes.is_bool(dtype),
    "integers": dtypes.is_integer,
    "integers or booleans": lambda dtype: not dtypes.is_float(dtype),
}

_KINDS: dict[str, type[StructInfo]] = {
    "tensor": TensorStructInfo,
    "shape": ShapeStructInfo,
    "prim": PrimStructInfo,
}


# TVM's name for the attribute of an `Op` that holds its gradient.
GRADIENT = "FPrimalGradient"


def table_gradient(*args: Any) -> Any:
    """`Operator.gradient`, with the arguments that TVM gives the attribute `GRADIENT`."""
    return upward("Operator.gradient").grad.rules.primal_gradient(*args)


@dataclass_transform(frozen_default=True)
class Definition:
    """Any operator. A subclass's fields are its attributes; `name=` enters it in the table."""

    op: ClassVar[Op]
    pure: ClassVar[bool] = True

    def __init_subclass__(cls, name: str | None = None) -> None:
        # Making a dataclass is slow, and most operators add no field, so they inherit its methods.
        inherits_dataclass = len(cls.__bases__) == 1 and dataclasses.is_dataclass(cls)
        if not inherits_dataclass or cls.__annotations__ or "__post_init__" in vars(cls):
            dataclasses.dataclass(frozen=True)(cls)
        if name is not None:
            cls.op = Op.register(f"relax.{name}")
            OPERATORS[cls.op.name] = cls
            cls.op.reset_attr(GRADIENT)
            cls.op.set_attr(GRADIENT, table_gradient, plevel=0)

    def call(self, *args: Any, sinfo_args: Sequence[StructInfo] = ()) -> Call:
        """A call of this operator with these attributes."""
        return Call(self.op, args, vars(self), sinfo_args)

    def infer(self, call: Call, builder: Any) -> StructInfo:
        """The struct info of the result. Raises `ModelError` if the call is invalid."""
        raise NotImplementedError


def definition_of(call: Call) -> Definition:
    """The operator that `call` calls, with its attributes."""
    known: dict[str, Definition] = vars(call)
    if "_definition" not in known:  # Every pass asks, and building one is slow.
        assert isinstance(call.op, Op)
        if call.op.name not in OPERATORS:
            raise ModelError(f"{call.op.name} is not a graph operator")
        try:
            attributes = dict(call.attrs.items()) if call.attrs else {}
            known["_definition"] = OPERATORS[call.op.name](**attributes)
        except TypeError as error:
            raise ModelError(f"wrong attributes for {call.op.name}: {error}") from None
    return known["_definition"]


def operator_of(expr: Expr | None) -> Definition | None:
    """The operator that `expr` calls, if it is such a call."""
    return definition_of(expr) if isinstance(expr, Call) and isinstance(expr.op, Op) else None


class Outcome(NamedTuple):
    """The struct info of a call's result, and the conditions that are left for run time."""

    result: StructInfo
    requirements: list[Requirement]


def _has_dims(info: StructInfo) -> bool:
    return isinstance(info, PrimStructInfo | TupleStructInfo) or dims_of(info) is not None


class Operator(Definition):
    """An operator from tensors to a tensor, or to a tuple of `outputs()` tensors.

    `result_shape` and `compute` get a `te.Tensor` for each tensor operand, a tuple of dimensions
    for a shape, an expression for a prim, and a list for a tuple. Both may assume that every
    dimension is known: `apply_rules` gives unknown ones a symbol, and drops a result shape that
    uses such a symbol. With several outputs, each of these methods returns a list.
    """

    operands: ClassVar[Operands] = ("tensor",)
    # How many of the last operands may be left out.
    optional: ClassVar[int] = 0
    # The result is the operand's memory under another shape, so it costs no kernel.
    is_view: ClassVar[bool] = False
    # The result is the last operand's memory, which the kernel changes. It must be a parameter that
    # nothing else reads, and `compute` defines only the elements that change.
    overwrites_last_operand: ClassVar[bool] = False
    # The position of the operand whose shape the result has, even if other shapes are unknown.
    like: ClassVar[int | tuple[int, ...] | None] = None
    # A key of `DOMAINS`, if the tensor operands must share one dtype from that set.
    domain: ClassVar[str | None] = None
    # The answers of `outputs`, `result_dtype` and `result_rank`, where those are constants.
    fixed_outputs: ClassVar[int | None] = None
    fixed_dtype: ClassVar[str | None] = None
    fixed_rank: ClassVar[int | tuple[int, ...]] = UNKNOWN_RANK

    def outputs(self) -> int | None:
        """The length of the resulting tuple, or None for a single tensor."""
        return self.fixed_outputs

    def result_dtype(self, *operands: str) -> Any:
        """The result's dtype, from those of the tensor operands. "" is unknown."""
        if self.domain is None:
            return self.fixed_dtype or common_dtype(*operands)
        shared = in_domain(self.domain, *operands)
        return self.fixed_dtype or shared

    def result_rank(self, *ranks: int) -> Any:
        """The result's rank when that of some tensor or shape operand is unknown, which is -1."""
        return self.fixed_rank

    def result_shape(self, *args: Any, **_: Any) -> Any:
        """Takes `ShapeRules` and the operands, and returns the result's dimensions.

        Conditions on the operands go to the rules. Returns None if even the rank depends on sizes.
        An operator that sets `like` may leave this out, and give `check_shapes`.
        """
        if self.like is None:
            raise NotImplementedError(f"{type(self).__name__} has no `result_shape`")
        self.check_shapes(*args)
        sources = (args[1 + position] for position in per_output(self.outputs(), self.like))
        shapes = [x.shape if isinstance(x, te.Tensor) else x for x in sources]
        return shapes[0] if self.outputs() is None else shapes

    def check_shapes(self, *args: Any, **_: Any) -> None:
        """Takes the arguments of `result_shape`, and gives the rules only the conditions."""

    def shaped_like(self, *args: Expr) -> Any:
        """The value of `like` for these operands. Override it where that is not a constant."""
        return self.like

    def decompose(self, *args: Any, **_: Any) -> Expr | None:
        """Takes a block builder and the operands, and expresses the call by other operators.

        Returns None if the operator is to be legalised by `compute` instead.
        """
        return None

    def compute(self, *args: Any, **_: Any) -> Any:
        """Takes the result's dimensions and the operands, and defines the result as a `te.Tensor`.

        The definition is portable: it chooses no vectors, cache blocks or task sizes. A back end
        may replace it through `Machine.operator_template`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no `compute`")

    def evaluate(self, *args: Any, **_: Any) -> Any:
        """The result by NumPy, from arrays, tuples of integers for shapes, and numbers."""
        raise NotImplementedError(f"{type(self).__name__} has no `evaluate`")

    def gradient(self, *args: Any, **_: Any) -> Any:
        """Takes the result's adjoint, the result and the operands, and gives their adjoints.

        Tensors come and go as the terms of `terms.py`. The answer has a term for each operand, or
        None for zeros; a lone term is that of the first. Operands after those have no gradient. An
        operator without a rule is differentiated through `decompose`, which then gets no builder.
        """
        return NotImplemented

    def infer(self, call: Call, builder: Any) -> StructInfo:
        return self.outcome(call).result

    def outcome(self, call: Call) -> Outcome:
        """What `apply_rules` gives. Calls with equal attributes and struct info share it."""
        infos = [arg.struct_info for arg in call.args]

        def find() -> Outcome:
            return Outcome(self.apply_rules(call, rules := ShapeRules()), rules.pending)

        # Where a shape is unknown, the result may name the very variable that holds it.
        if not all(map(_has_dims, infos)):
            return find()
        return remembered((call.op, call.attrs, infos), find)

    def apply_rules(self, call: Call, rules: ShapeRules) -> StructInfo:
        """Infers the result, and leaves in `rules` what must be checked at run time."""
        self.check_operands(call)
        leaves = [leaf for arg in call.args for leaf in fields_of(arg.struct_info)]
        tensors = [leaf for leaf in leaves if isinstance(leaf, TensorStructInfo)]
        ranks = [x.ndim for x in leaves if isinstance(x, TensorStructInfo | ShapeStructInfo)]
        devices = list(dict.fromkeys(t.vdevice for t in tensors if t.vdevice is not None))
        if len(devices) > 1:
            raise ModelError("the operands live on different devices")
        count = len(tensors) if self.outputs() == ONE_FOR_EACH else self.outputs()
        result_dtypes = per_output(count, self.result_dtype(*(tensor.dtype for tensor in tensors)))
        device = devices[0] if devices else None
        if UNKNOWN_RANK in ranks:
            pairs = zip(result_dtypes, per_output(count, self.result_rank(*ranks)), strict=True)
            results = [TensorStructInfo(None, dtype, device, rank) for dtype, rank in pairs]
        else:
            operands = [_symbolic_operand(arg.struct_info, rules) for arg in call.args]
            results = []
            shapes = per_output(count, self.result_shape(rules, *operands))
            for dtype, shape in zip(result_dtypes, shapes, strict=True):
                dims = None if shape is None else rules.simplify(shape)
                info = TensorStructInfo(dims, dtype, device)
                is_known = not rules.unknown or not uses(info.shape, rules.unknown)
                results.append(info if is_known else info.replace(shape=None))
        for output, position in enumerate(per_output(count, self.shaped_like(*call.args))):
            if position is not None:
                results[output] = _shaped_like(results[output], call.args[position])
        return results[0] if count is None else TupleStructInfo(results)

    def check_operands(self, call: Call) -> None:
        """Raises `ModelError` unless the number and kinds of the operands match `operands`."""
        most = len(self.operands)
        if not most - self.optional <= len(call.args) <= most:
            raise ModelError(f"takes {most} operands, not {len(call.args)}")
        for position, (kind, arg) in enumerate(zip(self.operands, call.args, strict=False)):
            info = arg.struct_info
            if kind in _KINDS:
                fits, wanted = isinstance(info, _KINDS[kind]), str(kind)
            else:
                fields = info.fields if isinstance(info, TupleStructInfo) else [None]
                fits = all(isinstance(field, _KINDS[kind[:-1]]) for field in fields)
                wanted = f"tuple of {kind}"
            if not fits:
                raise ModelError(f"operand {position} must be a {wanted}, not {describe(info)}")


def per_output(count: int | None, answer: Any) -> list[Any]:
    """A list with one answer for each output. A single dtype, rank or position serves for all."""
    if count is None or isinstance(answer, str | int | None):
        return [answer] * (1 if count is None else count)
    return list(answer)


def fields_of(info: StructInfo) -> Sequence[StructInfo]:
    """The fields of a tuple, or else the struct info itself as the only one."""
    return info.fields if isinstance(info, TupleStructInfo) else [info]


def _shaped_like(result: TensorStructInfo, source: Expr) -> TensorStructInfo:
    """`result` with the shape of `source`: a variable that holds it, its dimensions or its rank."""
    info = source.struct_info
    assert isinstance(info, TensorStructInfo | ShapeStructInfo)
    dims = dims_of(info)
    holder = source if dims is None else None
    if isinstance(info, TensorStructInfo):
        holder = info.shape
    # The result may outlive the dataflow block, so its shape cannot name a dataflow variable.
    if isinstance(holder, Var) and not isinstance(holder, DataflowVar):
        return result.replace(shape=holder)
    if result.shape is not None:
        return result
    return result.replace(shape=dims, ndim=max(result.ndim, info.ndim))


def known_dims(operand: Expr) -> Dims:
    """The dimensions of an operand of `decompose`, where all are known."""
    dims = dims_of(operand.struct_info)
    assert dims is not None
    return dims


def _symbolic_operand(info: StructInfo, rules: ShapeRules) -> Any:
    """An operand as `result_shape` takes it, with a new symbol for each unknown size or value."""
    if isinstance(info, TupleStructInfo):
        return [_symbolic_operand(field, rules) for field in info.fields]
    if isinstance(info, PrimStructInfo):
        if info.value is not None:
            return info.value
        value = tir.Var("?", info.dtype)
        rules.unknown.add(value)
        return value
    assert isinstance(info, TensorStructInfo | ShapeStructInfo)
    dims: Dims | None = dims_of(info)
    if dims is None:
        dims = tuple(rules.unknown_size() for _ in range(info.ndim))
    if isinstance(info, TensorStructInfo):
        rules.assume_shape(dims)
        return te.Tensor(dims, info.dtype)
    for dim in dims:
        rules.require_size(dim)
    return dims


def common_dtype(*operands: str) -> str:
    """The dtype that all operands must share; unknown if any is."""
    known = list(dict.fromkeys(dtype for dtype in operands if dtype))
    if len(known) > 1:
        raise ModelError(f"the operands must have one dtype, but are {' and '.join(known)}")
    return known[0] if known and all(operands) else ""


def in_domain(domain: str, *operands: str) -> str:
    """The common dtype of the operands. Raises `ModelError` unless it is in `DOMAINS[domain]`."""
    for dtype in operands:
        dtypes.check_arithmetic(dtype)
        if dtype and not DOMAINS[domain](dtype):
            raise ModelError(f"needs {domain}, not {dtype}")
    return common_dtype(*operands)


def evaluate(operator: Operator, args: Sequence[Any], result: StructInfo) -> list[np.ndarray]:
    """The NumPy meaning of a call, one array for each output, in the dtypes of `result`."""
    with np.errstate(all="ignore"):
        values = operator.evaluate(*args)
        arrays = values if isinstance(result, TupleStructInfo) else [values]
        infos = [info for info in fields_of(result) if isinstance(info, TensorStructInfo)]
        return [
            np.asarray(array).astype(dtypes.to_numpy(info.dtype), copy=False)
            for array, info in zip(arrays, infos, strict=True)
        ]
