"""Has a matmul or a convolution write its result straight into its place in a concatenation."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all, substitute
from tensel.optimize.fusion.kernel_calls import KernelCall, KernelCallRecognizer
from tensel.optimize.simplify.dead_code_elimination import DeadCodeElimination
from tensel.relax.analysis.native import native_functions
from tensel.relax.analysis.variables import count_uses
from tensel.relax.op.program.host import CallInPlace
from tensel.relax.rewriting.rewriter import Rewriter
from tensel.stages.partial_stages import Part, parts_of, placed
from tensel.tir.analysis import loads
from tensel.tir.stage import Stage, function_of_nests


class WriteIntoConcat(Pass):
    """Applies along the last axis, to results that nothing else reads.

    a = R.call_tir(cls.conv, (x, w))            y = R.call_tir(cls.second_part, (b,))
    y = R.call_tir(cls.concat, (a, b))    ->    y = R.call_in_place(cls.conv_into, (x, w, y), [0])
    """

    def transform(self, module: IRModule) -> IRModule:
        placer = _Placer(module)
        changed = placer.apply(native_functions(module))
        return DeadCodeElimination().transform(changed) if placer.has_placed else module


class _Producer(NamedTuple):
    binding: relax.VarBinding
    call: KernelCall
    # The position of its result among the inputs of the concatenation's kernel.
    position: int
    part: Part


class _Placer(Rewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._recognizer = KernelCallRecognizer(mod)
        self._uses: Counter[relax.Var] = Counter()
        self._producers: dict[relax.Binding, list[_Producer]] = {}
        self._moved: set[relax.Binding] = set()
        self.has_placed = False

    def visit_function_(self, op: relax.Function) -> relax.Expr:
        # The state's own updates in place are found by following calls of `call_tir`.
        if op.attrs.get("state") or not any(map(self._parts, find_all(op, relax.Call))):
            return op
        self._uses = count_uses(op)
        return super().visit_function_(op)

    def _parts(self, value: relax.Expr) -> list[Part]:
        callee = self._recognizer.callee_of(value)
        return parts_of(callee.stages) if callee and callee.is_map else []

    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> relax.BindingBlock:
        earlier: dict[relax.Expr, relax.VarBinding] = {}
        for binding in block.bindings:
            if isinstance(binding, relax.VarBinding):
                if producers := self._find_producers(binding, earlier):
                    self._producers[binding] = producers
                    self._moved.update(each.binding for each in producers)
                earlier[binding.var] = binding
        return super().visit_dataflow_block_(block)

    def _find_producers(
        self, binding: relax.VarBinding, earlier: dict[relax.Expr, relax.VarBinding]
    ) -> list[_Producer]:
        parts = self._parts(binding.value)
        if not parts or (concat := self._recognizer.recognize(binding.value)) is None:
            return []
        function, found = concat.callee.function, []
        for part in parts:
            source = part.copied
            if source not in function.buffers or len(loads(function.body, source)) != 1:
                continue
            position = function.buffers.index(source)
            own = earlier.get(concat.inputs[position])
            if own is None or self._uses[own.var] != 1:
                continue
            call = self._recognizer.recognize(own.value)
            if call and _is_convolution(call):
                found.append(_Producer(own, call, position, part))
        return found

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        if binding in self._producers:
            self.has_placed = True
            self.rebind(binding, self._in_parts(binding, self._producers[binding]))
        elif binding not in self._moved:
            super().visit_var_binding_(binding)

    def _in_parts(self, binding: relax.VarBinding, producers: list[_Producer]) -> relax.Expr:
        concat = self._recognizer.recognize(binding.value)
        assert concat is not None
        function, (*earlier, last) = concat.callee.function, concat.callee.stages
        taken = [each.part.start for each in producers]
        parts = [each for each in parts_of(concat.callee.stages) if each.start not in taken]
        stages = [*earlier, *(placed(each.stage, last.buffer, each.start) for each in parts)]
        gone = {each.position for each in producers}
        kept = [x for position, x in enumerate(function.arguments) if position not in gone]
        name = self.builder_.add_func(_function(kept, stages), f"{concat.name.name_hint}_rest")
        inputs = [x for position, x in enumerate(concat.inputs) if position not in gone]
        rest = relax.call_tir(name, inputs, concat.result, concat.scalars or None)
        result = self.visit_expr(rest.replace(span=binding.value.span))
        for each in producers:
            result = self._write_part(each, self.builder_.emit(result), concat.result)
        return result

    def _write_part(
        self, producer: _Producer, whole: relax.Expr, info: relax.StructInfo
    ) -> relax.Expr:
        """The whole's length and the part's start are arguments, so that layers share a kernel."""
        call, start = producer.call, tir.SizeVar("start", "int64")
        function, (*earlier, last) = call.callee.function, call.callee.stages
        wider = last.buffer.replace(shape=[*last.buffer.shape[:-1], tir.SizeVar("length", "int64")])
        arguments = [*substitute(function.arguments, {last.buffer: wider}), start]
        into = _function(arguments, [*earlier, placed(last, wider, start)])
        name = self.builder_.add_func(into, f"{call.name.name_hint}_into")
        inputs = relax.Tuple([*map(self.visit_expr, call.inputs), whole])
        scalars = relax.ShapeExpr([*call.scalars, producer.part.start])
        span = producer.binding.value.span
        written = relax.Call(CallInPlace.op, [name, inputs, scalars], sinfo_args=[info], span=span)
        return self.builder_.normalize(written)


def _is_convolution(call: KernelCall) -> bool:
    """Whether a call has a template, and gives rows whose length its other arguments determine."""
    callee = call.callee
    *inputs, result = callee.function.buffers
    others = [x for x in callee.function.arguments if x is not result]
    known = {x for x in others if isinstance(x, tir.Var)} | {d for x in inputs for d in x.shape}
    is_determined = known.issuperset(find_all(result.shape[-1:], tir.Var))
    has_template = (callee.is_matmul and not callee.is_attention) or callee.convolves_in_place
    return has_template and is_determined and callee.stages[-1].buffer is result


def _function(arguments: list[tir.Buffer | tir.Var], stages: list[Stage]) -> tir.PrimFunc:
    return function_of_nests(arguments, [each.loop_nest() for each in stages])
