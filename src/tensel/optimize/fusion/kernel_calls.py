"""What fusion knows of a `call_tir`: the stages of its callee, and what kind of work they do."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tensel import relax, tir
from tensel.arith import Analyzer
from tensel.importing.lazy import lazy_attribute
from tensel.ir.expr import BaseFunc
from tensel.ir.module import IRModule
from tensel.ir.structural import exact_key, structural_equal
from tensel.ir.traversal import substitute
from tensel.optimize.fusion.annotate_tir_op_pattern import OpPatternKind
from tensel.relax.op.definition import operator_of
from tensel.relax.op.program.calls import CallTIR
from tensel.relax.struct_info import dims_of
from tensel.stages.contraction import is_contraction, is_weight_decoding
from tensel.stages.epilogue import reads_each_once
from tensel.stages.inlining import only_moves
from tensel.stages.softmax_matmul import find_softmax_matmul
from tensel.stages.windows import convolves_in_place
from tensel.tir.analysis import loads
from tensel.tir.draws import bind_draws
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product, ravel, unravel
from tensel.tir.stage import Stage, stages_of
from tensel.tir.widening import widen_indices


class StagedFunction:
    """A loop function that consists only of stages, so that fusion can rearrange it."""

    def __init__(self, function: tir.PrimFunc, stages: list[Stage]) -> None:
        self.function, self.stages = function, stages

    @lazy_attribute
    def is_matmul(self) -> bool:
        return any(map(is_contraction, self.stages))

    @lazy_attribute
    def convolves_in_place(self) -> bool:
        return any(map(convolves_in_place, self.stages))

    @lazy_attribute
    def is_attention(self) -> bool:
        return self.is_matmul and find_softmax_matmul(self.stages) is not None

    @lazy_attribute
    def is_map(self) -> bool:
        """Whether the function has no reduction."""
        return not any(stage.reduced for stage in self.stages)

    @lazy_attribute
    def is_cheap_map(self) -> bool:
        """Whether the function is one sum, difference or product of two elements."""
        value = self.stages[0].value
        if not self.is_map or self.stages[1:] or not isinstance(value, tir.Add | tir.Sub | tir.Mul):
            return False
        return isinstance(value.a, tir.BufferLoad) and isinstance(value.b, tir.BufferLoad)

    @lazy_attribute
    def is_weight_decoding(self) -> bool:
        """Whether the function widens quantised codes or 16-bit floats."""
        return self.is_map and len(self.stages) == 1 and is_weight_decoding(self.stages[0].value)

    @lazy_attribute
    def is_view(self) -> bool:
        """Whether the function is a reshape."""
        stage, source = self.stages[0], self.function.buffers[0]
        if len(self.stages) > 1 or len(self.function.buffers) != 2 or not self.only_moves:
            return False
        position = ravel(stage.store.indices, stage.buffer.shape)
        if not structural_equal(stage.value, source[unravel(position, source.shape)]):
            return False
        return Analyzer().can_prove_equal(product(source.shape), product(stage.buffer.shape))

    @lazy_attribute
    def only_moves(self) -> bool:
        """Whether the function only copies elements, as a transpose or a slice does."""
        return all(map(only_moves, self.stages))

    @lazy_attribute
    def is_cast(self) -> bool:
        value = self.stages[0].value
        is_one_load = isinstance(value, tir.Cast) and isinstance(value.value, tir.BufferLoad)
        return is_one_load and self.is_map and len(self.stages) == 1

    @lazy_attribute
    def epilogue_inputs(self) -> set[int]:
        """The positions of the inputs that could come tile by tile from a matmul's accumulators."""
        first, *rest = self.stages
        if first.reduced or rest:
            return set()
        return {
            position
            for position, buffer in enumerate(self.function.buffers)
            if reads_each_once(first, buffer) and _keeps_last_axis(first, buffer)
        }


def _keeps_last_axis(stage: Stage, buffer: tir.Buffer) -> bool:
    """Whether the stage indexes the last axis of `buffer` by its own last axis."""
    read = loads(stage.value, buffer)[0]
    return bool(stage.axes) and bool(read.indices) and read.indices[-1] is stage.axes[-1].var


def _staged(function: BaseFunc) -> StagedFunction | None:
    """A callee with its stages, if fusion may rearrange it and only its last buffer is written."""
    if "_staged" not in vars(function):  # Each pass of fusion asks again.
        function._assign(_staged=_find_stages(function))
    staged: StagedFunction | None = vars(function)["_staged"]
    return staged


def _find_stages(function: BaseFunc) -> StagedFunction | None:
    is_opaque = function.attrs.get("op_pattern") == OpPatternKind.OPAQUE
    if not isinstance(function, tir.PrimFunc) or not function.buffers or is_opaque:
        return None
    function = widen_indices(bind_draws(function))
    stages = stages_of(function) or []
    written = [stage.buffer for stage in stages if stage.buffer in function.buffers]
    if written != function.buffers[-1:] or any(buffer.strides for buffer in function.buffers):
        return None
    return StagedFunction(function, stages)


class KernelCall(NamedTuple):
    """A `call_tir` that can be fused."""

    name: relax.GlobalVar
    callee: StagedFunction
    inputs: tuple[relax.Expr, ...]
    result: relax.StructInfo
    scalars: tuple[PrimExpr, ...]
    # The graph's expression for each symbol of the function.
    symbols: dict[tir.Var, PrimExpr]


class KernelCallRecognizer:
    """Recognises fusable calls: those with one result, whose shapes provably fit the callee."""

    def __init__(self, module: IRModule) -> None:
        self._analyzer = Analyzer()
        self.staged_function = cache(lambda name: _staged(module[name]))

    def callee_of(self, value: relax.Expr) -> StagedFunction | None:
        """The callee of a `call_tir`, if it can be fused. This is far cheaper than `recognize`."""
        if not isinstance(value, relax.Call) or not isinstance(operator_of(value), CallTIR):
            return None
        return self.staged_function(value.args[0])

    def recognize(self, value: relax.Expr) -> KernelCall | None:
        if (callee := self.callee_of(value)) is None:
            return None
        assert isinstance(value, relax.Call)
        name, inputs, *scalars = value.args
        assert isinstance(name, relax.GlobalVar)
        numbers = dims_of(scalars[0].struct_info) if scalars else ()
        if not isinstance(inputs, relax.Tuple) or numbers is None:
            return None
        infos = [*(each.struct_info for each in inputs.fields), value.struct_info]
        arguments = callee.function.arguments
        if len(infos) != len(callee.function.buffers) or not all(map(_is_plain_tensor, infos)):
            return None
        symbols = {
            var: number.astype(var.dtype)
            for var, number in zip(arguments[len(infos) :], numbers, strict=True)
            if isinstance(var, tir.Var)
        }
        pairs = [
            pair
            for buffer, info in zip(callee.function.buffers, infos, strict=True)
            for pair in zip(buffer.shape, dims_of(info) or (), strict=True)
        ]
        for wanted, dim in pairs:
            if isinstance(wanted, tir.Var):
                symbols.setdefault(wanted, dim)
        expected = substitute([wanted for wanted, _ in pairs], symbols)
        for wanted, (_, dim) in zip(expected, pairs, strict=True):
            if exact_key(wanted) != exact_key(dim) and not self._analyzer.can_prove_equal(
                wanted, dim
            ):
                return None
        return KernelCall(name, callee, inputs.fields, value.struct_info, numbers, symbols)


def _is_plain_tensor(info: relax.StructInfo) -> bool:
    return isinstance(info, relax.TensorStructInfo) and isinstance(info.shape, relax.ShapeExpr)
