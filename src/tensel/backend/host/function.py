"""Translates a graph function to a host function: checks, sizes, memory and kernel launches.

A host function is `i32 graph(context, words)`, as `runtime.native.abi` describes. It owns a
reference to each of its arguments, and gives its caller one to each result. So the caller has
nothing to release after a call, which lets a tail call be a jump.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from tensel import relax, tir
from tensel.backend.host.matching import match
from tensel.backend.host.memory_plan import MemoryPlan, Segment, Slot, plan_memory
from tensel.backend.host.tracing import Tracer
from tensel.backend.host.values import (
    Scalar,
    Shape,
    Tensor,
    Value,
    Words,
    spec_of,
    tensors_in,
    word_count,
)
from tensel.backend.host.weights import Weights
from tensel.backend.interface import Backend
from tensel.backend.kernels.table import KernelTable
from tensel.backend.llvm.arithmetic import Arithmetic
from tensel.backend.llvm.memory import Memory
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.error import ModelError, UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.span import Span
from tensel.ir.traversal import find_all
from tensel.relax.analysis.variables import used_vars
from tensel.relax.lattice import is_base_of
from tensel.relax.op.definition import Operator, operator_of
from tensel.relax.op.program.calls import CallTIR, Require, ShapeOf, TensorToShape, output_infos
from tensel.relax.op.program.host import Append, CallInPlace, ScalarsOf
from tensel.relax.struct_info import prim_func_struct_info
from tensel.runtime.artifact import Spec
from tensel.runtime.native.abi import LASTING, TRANSIENT, Context
from tensel.tir.analysis import loads, stores
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product
from tensel.tir.widening import widen_indices

# Host functions are not optimised: they run once for each call, and may be very long.
HOST_TRAITS = "noinline optnone"
HOST_PARAMS = ("ptr %context", "ptr %words")


class Host:
    """The state that all host functions of one module share."""

    def __init__(
        self,
        source: IRModule,
        module: ModuleText,
        backend: Backend,
        kernels: KernelTable,
        weights: Weights,
        tracer: Tracer | None,
    ) -> None:
        self.source = source
        self.module = module
        self.backend = backend
        self.kernels = kernels
        self.tracer = tracer
        self.weights = weights
        # The most words that the arguments or results of any function take.
        self.words = 1
        self._symbols: dict[str, str] = {}
        self._unwritten: list[str] = []
        # The positions of the arguments that each loop function writes. `kernel` fills it in.
        self.written: dict[str, tuple[int, ...]] = {}
        self._signatures: dict[str, tir.PrimFunc] = {}

    def symbol(self, name: str) -> str:
        """The symbol of a function of the module. Queues the function for `finish`."""
        if name not in self._symbols:
            self._symbols[name] = self.module.new_symbol("graph", name)
            self._unwritten.append(name)
        return self._symbols[name]

    def spec(self, info: relax.StructInfo, name: str) -> Spec:
        """The runtime's description of a value. Also makes sure that `words` has room for it."""
        spec = spec_of(info, name)
        self.words = max(self.words, word_count(spec))
        return spec

    def kernel(self, name: str) -> tir.PrimFunc:
        """A loop function without its body, and with the int64 dimensions that its kernel takes."""
        if name not in self._signatures:
            if not isinstance(function := self.source[name], tir.PrimFunc):
                raise ModelError(f"call_tir needs a loop function, which {name!r} is not")
            self._signatures[name] = widen_indices(function.with_body(tir.Evaluate(0)))
            self.written[name] = written_arguments(function, self.source)
        return self._signatures[name]

    def finish(self) -> None:
        """Writes every function whose symbol has been asked for, and all that those call."""
        while self._unwritten:
            name = self._unwritten.pop()
            function = self.source[name]
            writer = _FunctionWriter(self)
            if isinstance(function, tir.PrimFunc):
                writer.loop_function(name)
            else:
                writer.function(function)
            writer.text.finish(self._symbols[name], "i32", HOST_PARAMS, traits=HOST_TRAITS)


def written_arguments(function: tir.PrimFunc, module: IRModule) -> tuple[int, ...]:
    """The positions of the buffers that a loop function writes, itself or through its callees."""
    written = {store.buffer for store in stores(function.body)}
    for call in find_all(function.body, tir.Call):
        if isinstance(call.op, relax.GlobalVar) and module[call.op] is not function:
            passed = [call.args[index] for index in written_arguments(module[call.op], module)]
            written.update(element.buffer for address in passed for element in loads(address)[:1])
    return tuple(index for index, each in enumerate(function.arguments) if each in written)


class _FunctionWriter:
    """Writes one host function."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.text = FunctionText(host.module)
        self._arithmetic = Arithmetic(self.text)
        self._values: dict[relax.Var, Value] = {}
        # The blocks to which this function owns a reference, by the variable or arena that uses
        # them.
        self._owned_blocks: dict[object, list[str]] = {}
        self._slots: dict[Slot, str] = {}
        # For error messages: the one parameter that each value depends on, or "" if there are
        # several.
        self._origins: dict[relax.Var, str] = {}
        self._weights = ""
        self._returns: relax.StructInfo = relax.ObjectStructInfo()

    def _arguments(self, names: Sequence[str], infos: Sequence[relax.StructInfo]) -> list[Value]:
        self._host.spec(relax.TupleStructInfo(infos), "input")
        words = Words(self.text)
        return [words.read(spec_of(info, name)) for name, info in zip(names, infos, strict=True)]

    def loop_function(self, name: str) -> None:
        """Writes a host function that only checks its arguments and launches one kernel."""
        function = self._host.kernel(name)
        names = [each.name for each in function.arguments]
        args = self._arguments(names, prim_func_struct_info(function).params or ())
        self._call_kernel(name, args, [f"input {each!r}" for each in names], function.span)

    def function(self, function: relax.Function) -> None:
        """Writes the body of a graph function."""
        params, text = function.params, self.text
        args = self._arguments([p.name_hint for p in params], [p.struct_info for p in params])
        self._weights = text.load("ptr", "%context", Context.weights.offset)
        for param, value in zip(params, args, strict=True):
            self._values[param] = value
            self._origins[param] = param.name_hint
            self._own(param, value)
        named = [(f"input {p.name_hint!r}", self._values[p], p.struct_info) for p in params]
        match(self._arithmetic, named, self._values)
        self._returns = function.ret_struct_info
        self._host.spec(self._returns, "output")
        self._sequence(function.body, params, is_tail=True)

    def _own(self, holder: object, value: Value) -> None:
        self._owned_blocks[holder] = [t.block for t in tensors_in(value) if t.block != "null"]

    def _release(self, holders: Iterable[object]) -> None:
        for holder in holders:
            for block in self._owned_blocks.pop(holder, ()):
                self.text.call("tensel_release", "%context", block)

    def _write_words(self, value: Value) -> None:
        """Writes a value into the words, with a new reference for the function that reads it."""
        for tensor in tensors_in(value):
            if tensor.block != "null":
                self.text.call("tensel_retain", tensor.block)
        Words(self.text).write(value)

    def _sequence(self, body: relax.SeqExpr, params: Sequence[relax.Var], is_tail: bool) -> None:
        """Writes the bindings, and puts the result in the words. Returns if `is_tail`."""
        outer = {} if is_tail else dict(self._owned_blocks)
        plan = plan_memory(body, params)
        for segment in plan.segments:
            self._open_segment(segment)
            for binding in segment.bindings:
                is_result = binding.var is body.body and binding is body.bindings[-1]
                if is_tail and is_result and self._write_tail(binding):
                    return
                self._bind(binding, plan)
                self._release(plan.dead_after.get(binding.var, ()))
        result = self._leaf(body.body)
        if is_tail and not is_base_of(self._returns, body.body.struct_info):
            self.text.site = 0
            match(self._arithmetic, [("the returned value", result, self._returns)], self._values)
        self._write_words(result)
        self._release([holder for holder in reversed(self._owned_blocks) if holder not in outer])
        if is_tail:
            self.text.leave("ret i32 0")

    def _write_tail(self, binding: relax.Binding) -> bool:
        """Writes the last binding as a branch that returns or as a tail call, if possible."""
        value = binding.value
        if isinstance(binding, relax.MatchCast):
            return False
        if isinstance(value, relax.If):
            self._branch(value, is_tail=True)
            return True
        if not isinstance(value, relax.Call) or operator_of(value) is not None:
            return False
        if not is_base_of(self._returns, value.struct_info):
            return False
        symbol = self._prepare_call(value)
        self._release(list(reversed(self._owned_blocks)))
        status = self.text.assign(f"musttail call i32 @{symbol}({', '.join(HOST_PARAMS)})")
        self.text.leave(f"ret i32 {status}")
        return True

    def _open_segment(self, segment: Segment) -> None:
        """Writes the segment's explicit checks, and then allocates its arena.

        The checks come first because their messages are more useful than one about an invalid size.
        """
        text = self.text
        for binding in segment.bindings:
            if isinstance(check := operator_of(binding.value), Require):
                assert isinstance(binding.value, relax.Call)
                self._set_error_site(binding)
                condition, *shown = (arg.value for arg in binding.value.args)  # type: ignore[attr-defined]
                values = [self._arithmetic.size(each.astype("int64")) for each in shown]
                holds = self._arithmetic.size(condition)
                text.require(holds, check.message, *values, error=check.error)
        if segment.slots:
            text.site = 0
            offsets = ["0"]
            for slot in segment.slots:
                start = self._arithmetic.given(offsets[-1], "int64")
                offsets.append(self._arithmetic.size(start + slot.bytes()))
            arena = text.acquire(offsets[-1], TRANSIENT)
            data = self._host.backend.data_of(text, arena)
            self._owned_blocks[id(segment)] = [arena]
            for slot, offset in zip(segment.slots, offsets, strict=False):
                self._slots[slot] = text.offset(data, offset)

    def _set_error_site(self, binding: relax.Binding) -> None:
        """Makes later failures name the binding's node, and the input that it depends on."""
        origins = {self._origins[v] for v in used_vars(binding.value) if v in self._origins}
        origin = next(iter(origins)) if len(origins) == 1 else ""
        if origins:
            self._origins[binding.var] = origin
        span = binding.value.span or binding.span
        places = [f"input {origin!r}"] if origin else []
        if span:
            places.append(span.describe())
        self.text.site = self._host.module.site(", at ".join(places))

    def _bind(self, binding: relax.Binding, plan: MemoryPlan) -> None:
        self._set_error_site(binding)
        var, expr = binding.var, binding.value
        if isinstance(expr, relax.Call) and operator_of(expr) is not None:
            value = self._operator(expr, var, plan)
        elif isinstance(expr, relax.Call | relax.If):
            if isinstance(expr, relax.If):
                self._branch(expr, is_tail=False)
            else:
                self._call(expr)
            value = Words(self.text).read(self._host.spec(expr.struct_info, var.name_hint))
            self._own(var, value)
        else:
            value = self._leaf(expr)
        if isinstance(binding, relax.MatchCast):
            named = [(repr(var.name_hint), value, binding.struct_info)]
            match(self._arithmetic, named, self._values)
        self._values[var] = value

    def _leaf(self, expr: relax.Expr) -> Value:
        """The value of an expression that calls nothing."""
        match expr:
            case relax.Var():
                return self._values[expr]
            case relax.Constant(array=array):
                data = self.text.offset(self._weights, self._host.weights.offset_of(array))
                return Tensor("null", data, tuple(map(str, array.shape)), array.dtype.name)
            case relax.ShapeExpr():
                return Shape(self._dims(expr.values))
            case relax.PrimValue():
                return Scalar(self._arithmetic.value(expr.value), expr.value.dtype)
            case relax.Tuple():
                return tuple(map(self._leaf, expr.fields))
            case relax.TupleGetItem() if isinstance(fields := self._leaf(expr.tuple_value), tuple):
                return fields[expr.index]
        raise UnsupportedError(f"there is no native code for a {type(expr).__name__}")

    def _dims(self, dims: Iterable[PrimExpr]) -> tuple[str, ...]:
        operands = []
        for dim in dims:
            operand = self._arithmetic.size(dim)
            operands.append(operand)
            if not isinstance(dim, tir.SizeVar) and not operand.isdigit():
                fine = self.text.pure(f"icmp sge i64 {operand}, 0")
                self.text.require(fine, "a dimension cannot be negative, but got {0}", operand)
        return tuple(operands)

    def _shape_of(self, info: relax.StructInfo) -> tuple[str, ...]:
        assert isinstance(info, relax.TensorStructInfo)
        assert info.shape is not None
        shape = self._leaf(info.shape)
        assert isinstance(shape, Shape)
        return shape.dims

    def _operator(self, call: relax.Call, var: relax.Var, plan: MemoryPlan) -> Value:
        operator = operator_of(call)
        if isinstance(operator, Require):
            return ()
        if isinstance(operator, CallTIR):
            return self._call_tir(call, var, plan.slots_of.get(var))
        # Of a view's operands only the first matters, as its struct info has the shape.
        operands = call.args if isinstance(operator, Append) else call.args[:1]
        match operator, list(map(self._leaf, operands)), call.struct_info:
            case ShapeOf(), [Tensor() as x], _:
                return Shape(x.dims)
            case TensorToShape(), [Tensor() as x], relax.ShapeStructInfo(ndim=rank):
                return Shape(self._dims(size.astype("int64") for size in self._elements(x, rank)))
            case ScalarsOf(), [Tensor() as x], relax.TupleStructInfo(fields=fields):
                read = map(self._arithmetic.value, self._elements(x, len(fields)))
                return tuple(Scalar(operand, x.dtype) for operand in read)
            case Append(), [Tensor() as x, Tensor() as more], _:
                joined = self._append(x, more)
                self._own(var, joined)
                return joined
            case Operator(is_view=True), [Tensor() as x], info:
                return Tensor(x.block, x.data, self._shape_of(info), x.dtype)
        raise UnsupportedError(f"there is no native code for {call.op}")

    def _append(self, x: Tensor, more: Tensor) -> Tensor:
        """Appends one vector to another, through the runtime's `tensel_append`."""
        text, arithmetic = self.text, self._arithmetic
        held, added = arithmetic.given_sizes([x.dims[0], more.dims[0]])
        length = arithmetic.size(held + added)
        old, new, total = (
            byte_size(arithmetic, each, x.dtype) for each in (x.dims, more.dims, [length])
        )
        block = text.call("tensel_append", "%context", x.block, x.data, old, more.data, new)
        text.require_memory(block, total)
        return Tensor(block, self._host.backend.data_of(text, block), (length,), x.dtype)

    def _elements(self, vector: Tensor, count: int) -> list[PrimExpr]:
        """Loads the first `count` elements of a tensor."""
        buffer = tir.Buffer([count], vector.dtype)
        size = count * dtypes.itemsize(vector.dtype)
        data = self._host.backend.readable(self.text, vector.data, size)
        memory = Memory(self.text, {buffer: data})
        return [self._arithmetic.given(memory.value(buffer[i]), vector.dtype) for i in range(count)]

    def _call_tir(self, call: relax.Call, var: relax.Var, slots: list[Slot] | None) -> Value:
        callee, inputs = call.args[0], self._leaf(call.args[1])
        assert isinstance(callee, relax.GlobalVar)
        assert isinstance(inputs, tuple)
        self._poll()
        if isinstance(operator_of(call), CallInPlace):
            inputs, outputs = inputs[:-1], list(inputs[-1:])
        else:
            outputs = list(self._allocate(output_infos(call), slots))
            self._own(var, tuple(outputs))
        args: list[Value] = [*inputs, *outputs]
        function = self._host.kernel(callee.name_hint)
        if any(index < len(inputs) for index in self._host.written[callee.name_hint]):
            raise ModelError(f"call_tir: {callee.name_hint!r} writes to one of its inputs")
        if len(call.args) > 2:
            args += self._scalars(call.args[2], function.arguments[len(args) :])
        names = [f"{each.name!r} of {callee.name_hint!r}" for each in function.arguments]
        self._call_kernel(callee.name_hint, args, names, call.span)
        return tuple(outputs) if isinstance(call.struct_info, relax.TupleStructInfo) else outputs[0]

    def _poll(self) -> None:
        """Gives the caller a chance to cancel the call here, as Python does on Ctrl-C."""
        self.text.propagate(self.text.call("tensel_poll", "%context"))

    def _allocate(
        self, infos: Sequence[relax.TensorStructInfo], slots: list[Slot] | None
    ) -> Iterator[Tensor]:
        """The outputs of a kernel: in arena slots if it has any, or else in new blocks."""
        for index, info in enumerate(infos):
            dims = self._shape_of(info)
            if slots is None:
                size = byte_size(self._arithmetic, dims, info.dtype)
                block = self.text.acquire(size, LASTING)
                yield Tensor(block, self._host.backend.data_of(self.text, block), dims, info.dtype)
            else:
                yield Tensor("null", self._slots[slots[index]], dims, info.dtype)

    def _scalars(self, shape: relax.Expr, params: Sequence[tir.Var | tir.Buffer]) -> list[Scalar]:
        """The scalar arguments of a kernel. They come as a shape, but may be negative."""
        if isinstance(shape, relax.ShapeExpr):
            values = list(shape.values)
        else:
            held = self._leaf(shape)
            assert isinstance(held, Shape)
            values = self._arithmetic.given_sizes(held.dims)
        pairs = zip(values, params, strict=True)
        return [Scalar(self._arithmetic.size(v.astype(p.dtype)), p.dtype) for v, p in pairs]

    def _call_kernel(
        self, name: str, args: Sequence[Value], names: Sequence[str], span: Span | None
    ) -> None:
        """Checks the arguments against the kernel's signature, and launches it."""
        function, sizes = self._host.kernel(name), Arithmetic(self.text)
        infos = prim_func_struct_info(function).params or ()
        match(sizes, zip(names, args, infos, strict=True), {})
        operands = []
        for argument, value in zip(function.arguments, args, strict=True):
            if isinstance(argument, tir.Buffer) and argument.strides:
                raise UnsupportedError(
                    f"{argument.name!r} of {name!r} has strides; tensors are dense"
                )
            assert isinstance(value, Tensor | Scalar)
            operands.append(value.data if isinstance(value, Tensor) else value.operand)
        operands += [sizes.names[var] for var in function.shape_vars]
        tracer, backend = self._host.tracer, self._host.backend
        with tracer.call(self.text, backend, name, span, args) if tracer else nullcontext():
            backend.launch(self.text, self._host.kernels.kernel(name), operands)

    def _prepare_call(self, call: relax.Call) -> str:
        """Writes the arguments of a call of a graph function, and returns the callee's symbol."""
        callee = call.op
        if not isinstance(callee, relax.GlobalVar) or not isinstance(
            self._host.source[callee], relax.Function
        ):
            raise UnsupportedError("native code calls only the graph functions of its module")
        self._poll()  # A loop is a recursion, and must be interruptible even without kernels.
        self._write_words(tuple(map(self._leaf, call.args)))
        return self._host.symbol(callee.name_hint)

    def _call(self, call: relax.Call) -> None:
        """Writes a call that is not a tail call, after a check that the stack has room for it."""
        text = self.text
        frame = text.assign("call ptr @llvm.frameaddress.p0(i32 0)")
        floor = text.load("ptr", "%context", Context.stack_floor.offset)
        has_room = text.assign(f"icmp ugt ptr {frame}, {floor}")
        text.require(has_room, "recursion is too deep", error="AllocationError")
        symbol = self._prepare_call(call)
        text.site = None  # The callee reports the site of its own failures.
        text.propagate(text.assign(f"call i32 @{symbol}({', '.join(HOST_PARAMS)})"))

    def _branch(self, branch: relax.If, is_tail: bool) -> None:
        held = self._owned_blocks

        def write(body: relax.SeqExpr) -> None:
            self._owned_blocks = dict(held)
            symbols = dict(self._arithmetic.names)
            self._sequence(body, (), is_tail)
            self._owned_blocks = held
            self._arithmetic.names = symbols

        cases = (lambda: write(branch.true_branch)), (lambda: write(branch.false_branch))
        condition = self._condition(self._leaf(branch.cond)).astype("bool")
        self.text.branch(self._arithmetic.value(condition), *cases)

    def _condition(self, value: Value) -> PrimExpr:
        if isinstance(value, Scalar):
            return self._arithmetic.given(value.operand, value.dtype)
        if not isinstance(value, Tensor):
            raise ModelError("a condition must be a tensor or a scalar")
        count = product(self._arithmetic.given_sizes(value.dims))
        self._arithmetic.require(count == 1, "a condition has {0} elements", count)
        return self._elements(value, 1)[0]


def byte_size(arithmetic: Arithmetic, dims: Sequence[str], dtype: str) -> str:
    count = product(arithmetic.given_sizes(dims))
    return arithmetic.size(count * dtypes.itemsize(dtype))
