"""Builds LLVM IR as text: a module, and the functions that are being written into it.

Generated code holds no error strings. A failed check stores an index into the module's `messages`,
an index into its `sites` (places in the model) and a few integers in the call's context, and
returns 1. The runtime formats the error from these.

A kernel that any model can link cannot know those indices. It calls a routine that is named after
the failure, and that each model defines. A GPU's code cannot call the host's, so it stores a digest
of the message instead.
"""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple

from tensel.error import UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.names import NameSupply
from tensel.ir.scoped_tables import scoped
from tensel.runtime.artifact import Message
from tensel.runtime.native.abi import ERROR_VALUES, GPU_SUPPORT, SUPPORT, Context
from tensel.target import Target

_FLOATS = {32: "float", 64: "double"}


def _vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def value_type(dtype: str) -> str:
    """The LLVM type of a value in registers. 16-bit floats are held as float32."""
    kind, bits, lanes = dtypes.parse(dtype)
    if kind == "narrow":
        return _vector_of("i8", lanes)
    if kind == "handle":
        return _vector_of("ptr", lanes)
    return _vector_of(f"i{bits}" if "float" not in kind else _FLOATS[max(bits, 32)], lanes)


def storage_dtype(dtype: str) -> str:
    """The dtype in which values of `dtype` are loaded and stored."""
    is_byte = dtypes.is_bool(dtype) or dtypes.is_narrow(dtype)
    stored = "uint8" if is_byte else "uint16" if dtypes.is_half(dtype) else dtype
    return dtypes.with_element(dtype, stored)


def type_suffix(dtype: str) -> str:
    """A type as the names of LLVM's intrinsics spell it."""
    _, bits, lanes = dtypes.parse(dtype)
    element = f"f{max(bits, 32)}" if dtypes.is_float(dtype) else f"i{bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


def constant(value: float, dtype: str) -> str:
    """The LLVM constant that has `value` in every lane."""
    element = dtypes.element(dtype)
    if dtypes.is_float(dtype):
        text = "0x" + struct.pack(">d", value).hex().upper()
    elif dtypes.is_bool(dtype):
        text = "true" if value else "false"
    else:
        text = str(dtypes.wrap(int(value), f"int{dtypes.bits(dtype)}"))
    return text if dtype == element else f"splat ({value_type(element)} {text})"


def byte_array(data: bytes) -> str:
    """The LLVM type and constant of an array of bytes."""
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'[{len(data)} x i8] c"{escaped}"'


def identifier(name: str) -> str:
    """A user's name, shortened and reduced to the characters that are safe in a symbol."""
    if name.isascii() and name.isidentifier():
        return name[:80]
    return re.sub(r"^(?=\d|$)|\W", "_", name[:80], flags=re.ASCII)


class Failure(NamedTuple):
    """What a failed check reports: the error's class, its message, and the number of its values."""

    error: str
    template: str
    values: int

    @property
    def symbol(self) -> str:
        return f"fail.{hashlib.sha256(ascii(tuple(self)).encode()).hexdigest()[:32]}"


class ModuleText:
    """The definitions of a module, and the tables that its error records point into."""

    def __init__(self, target: Target, is_relocatable: bool = False) -> None:
        """A relocatable module only declares the routines of its `failures`."""
        self.target, self.is_relocatable = target, is_relocatable
        self.failures: dict[Failure, None] = {}
        self.messages: dict[Message, int] = {}
        self.sites: dict[str, int] = {"": 0}
        self._symbols = NameSupply(separator="_")
        self.definitions: dict[str, str] = {}
        # For a GPU: the finished modules of the kernels that this module's functions launch.
        self.device_sources: list[str] = []
        for name, (result, *params) in SUPPORT.items():
            fresh = "noalias " if name == "tensel_acquire" else ""
            self.declare(name, fresh + result, params)

    @property
    def kernel_linkage(self) -> str:
        return "hidden" if self.is_relocatable else "internal"

    def define_failure(self, failure: Failure) -> None:
        """Defines the routine through which relocatable kernels report a failure."""
        routine, values = FunctionText(self), [f"%value{i}" for i in range(failure.values)]
        routine.line(routine.report(failure, values))
        params = ["ptr %context", *(f"i64 {each}" for each in values)]
        routine.finish(failure.symbol, "void", params, "ret void", "noinline optnone", "hidden")

    def new_symbol(self, prefix: str, name: str) -> str:
        return self._symbols.fresh(f"{prefix}.{identifier(name)}")

    def site(self, description: str) -> int:
        """The index of a place in the model, for error records."""
        return self.sites.setdefault(description, len(self.sites))

    def declare(self, symbol: str, result: str, params: Sequence[str], traits: str = "") -> None:
        self.definitions[symbol] = (
            f"declare {result} @{symbol}({', '.join(params)}) nounwind {traits}"
        )

    def define_once(self, symbol: str, write: Callable[[], None]) -> str:
        """The symbol of a shared routine, which `write` defines when it is first needed."""
        if symbol not in self.definitions:
            write()
        return f"@{symbol}"

    def add(self, symbol: str, definition: str) -> None:
        self.definitions[symbol] = definition

    def string(self, text: str) -> str:
        """Defines a C string constant in UTF-8, and returns its symbol."""
        data = text.replace("\0", "\\x00").encode(errors="backslashreplace") + b"\0"
        symbol = self.new_symbol("text", "")
        self.add(symbol, f"@{symbol} = private constant {byte_array(data)}")
        return f"@{symbol}"

    def finish(self) -> str:
        bits = self.target.vector_bits
        traits = f'nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        header = f'target triple = "{self.target.triple}"'
        definitions = self.definitions.values()
        return "\n\n".join([header, *definitions, f"attributes #0 = {{ {traits} }}\n"])


class FunctionText:
    """The instructions of one function. If it can fail, it takes `%context` and returns i32."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.label = "start"
        # The index in `module.sites` that a failure reports. If None, this function sets no site.
        self.site: int | None = None
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        # The pure instructions and checks that dominate the current point, and so can be reused.
        self._known: dict[str, str] = {}

    def fresh(self, hint: str = "v") -> str:
        self._count += 1
        return f"{identifier(hint)}.{self._count}"

    def line(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def assign(self, instruction: str, hint: str = "v") -> str:
        """Writes an instruction, and returns the operand that holds its result."""
        name = f"%{self.fresh(hint)}"
        self.line(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Like `assign`, for an instruction without side effects. Reuses an equal one."""
        if instruction not in self._known:
            self._known[instruction] = self.assign(instruction)
        return self._known[instruction]

    def call(self, support: str, *args: object) -> str:
        """Calls a function of the runtime."""
        result, *params = SUPPORT.get(support) or GPU_SUPPORT[support]
        if support in GPU_SUPPORT:
            self.module.declare(support, result, params)
        typed = ", ".join(f"{kind} {arg}" for kind, arg in zip(params, args, strict=True))
        if result != "void":
            return self.assign(f"call {result} @{support}({typed})")
        self.line(f"call void @{support}({typed})")
        return ""

    def offset(self, pointer: str, count: object) -> str:
        """The address `count` bytes after `pointer`."""
        return self.pure(f"getelementptr i8, ptr {pointer}, i64 {count}")

    def load(self, kind: str, pointer: str, offset: int) -> str:
        """Loads a value of the LLVM type `kind` from `offset` bytes after `pointer`."""
        return self.assign(f"load {kind}, ptr {self.offset(pointer, offset)}")

    def stack_slot(self, kind: str, hint: str) -> str:
        """Reserves stack memory of the LLVM type `kind`, in the function's entry block."""
        name = f"%{self.fresh(hint)}"
        self._entry.append(f"  {name} = alloca {kind}, align 64")
        return name

    def begin(self, label: str) -> None:
        """Starts a basic block."""
        self._lines.append(f"{label}:")
        self.label = label

    def conditional(self) -> AbstractContextManager[None]:
        """A scope for code that may be skipped, so that its values are not reused after it."""
        return scoped(self._known)

    def branch(
        self,
        condition: str,
        if_true: Callable[[], object],
        if_false: Callable[[], object] | None = None,
    ) -> None:
        """Writes an if-else. The two callbacks write its arms."""
        first, join = self.fresh("then"), self.fresh("join")
        second = self.fresh("else") if if_false else join
        self.line(f"br i1 {condition}, label %{first}, label %{second}")
        for label, write in (first, if_true), (second, if_false):
            if write:
                self.begin(label)
                with self.conditional():
                    write()
                self.line(f"br label %{join}")
        self.begin(join)

    def leave(self, instruction: str) -> None:
        """Ends the current block. Whatever is written next is unreachable."""
        self.line(instruction)
        self.begin(self.fresh("unreachable"))

    def _exit_unless(self, condition: str, report: Sequence[str]) -> None:
        if condition == "true" or f"checked {condition}" in self._known:
            return
        self._known[f"checked {condition}"] = ""
        fine, failed = self.fresh("fine"), self.fresh("failed")
        self.line(f"br i1 {condition}, label %{fine}, label %{failed}")
        self.begin(failed)
        for instruction in report:
            self.line(instruction)
        if self.site is not None:
            at = self.assign(f"getelementptr i8, ptr %context, i64 {Context.site.offset}")
            self.line(f"store i64 {self.site}, ptr {at}")
        self.line("ret i32 1")
        self.begin(fine)

    def require(
        self, condition: str, template: str, *values: object, error: str = "ArgumentError"
    ) -> None:
        """Fails the call unless `condition` holds. The i64 `values` fill the message's template."""
        if len(values) > ERROR_VALUES:
            raise UnsupportedError(f"a message can show {ERROR_VALUES} values, not {len(values)}")
        if condition != "true" and f"checked {condition}" not in self._known:
            failure = Failure(error, template, len(values))
            self._exit_unless(condition, [self.report(failure, values)])

    def report(self, failure: Failure, values: Sequence[object]) -> str:
        """The instruction that fills in the error record."""
        module, words = self.module, list(values)
        if module.is_relocatable:
            module.failures[failure] = None
            module.declare(failure.symbol, "hidden void", ["ptr", *["i64"] * len(words)], "cold")
            routine = f"@{failure.symbol}"
        else:
            message = Message(failure.error, failure.template)
            if module.target.is_device:
                module.failures[failure], number = None, message.digest
            else:
                number = module.messages.setdefault(message, len(module.messages))
            routine = self._reporter(len(words := [number, 0, *words]))
        return f"call void {routine}(ptr %context{''.join(f', i64 {word}' for word in words)})"

    def _reporter(self, count: int) -> str:
        """A routine that fills in the first words of the error record."""

        def write() -> None:
            routine = FunctionText(self.module)
            for index in range(count):
                at = routine.offset("%context", Context.message.offset + 8 * index)
                routine.line(f"store i64 %word{index}, ptr {at}")
            params = ["ptr %context", *(f"i64 %word{index}" for index in range(count))]
            # On a GPU, even a call that is never made costs a kernel registers and a stack.
            traits = "alwaysinline" if self.module.target.is_device else "cold noinline"
            routine.finish(f"report.{count}", "void", params, "ret void", traits)

        return self.module.define_once(f"report.{count}", write)

    def propagate(self, status: str) -> None:
        """Fails the call if a callee did."""
        self._exit_unless(self.assign(f"icmp eq i32 {status}, 0"), [])

    def acquire(self, size: str, kind: int) -> str:
        """Allocates a block from the call's context, and fails the call if that fails."""
        block = self.call("tensel_acquire", "%context", size, kind)
        self.require_memory(block, size)
        return block

    def require_memory(self, block: str, size: str) -> None:
        granted = self.assign(f"icmp ne ptr {block}, null")
        self.require(granted, "cannot allocate {0} bytes", size, error="AllocationError")

    def finish(
        self,
        symbol: str,
        result: str,
        params: Sequence[str],
        last: str = "ret i32 0",
        traits: str = "",
        linkage: str = "internal",
    ) -> None:
        """Adds the function to the module."""
        header = f"define {linkage} {result} @{symbol}({', '.join(params)}) {traits} #0 {{"
        lines = [header, "start:", *self._entry, *self._lines, f"  {last}", "}"]
        self.module.add(symbol, "\n".join(lines))
