"""Passes: named functions from a module to a new module, and the context that they run in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, Self

from tensel.error import ArgumentError
from tensel.ir.instrument import PassInstrument
from tensel.ir.module import IRModule

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]


class PassInfo(NamedTuple):
    """A pass's name and level. A `Sequential` runs the `required` passes just before it."""

    opt_level: int
    name: str
    required: tuple[str, ...] = ()


def _names(names: Iterable[str] | None, role: str) -> tuple[str, ...]:
    if isinstance(names, str):
        raise ArgumentError(f"{role} must be a list of names, not one string")
    return tuple(names or ())


class PassContext:
    """Selects the passes that a `Sequential` runs inside its `with`, and holds the instruments.

    `config` holds settings for user-defined passes to read.
    """

    _open: ClassVar[ContextVar[tuple[PassContext, ...]]] = ContextVar("contexts", default=())

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass = _names(required_pass, "required_pass")
        self.disabled_pass = _names(disabled_pass, "disabled_pass")
        self.instruments = list(instruments or ())
        self.config = dict(config or {})
        self._entered: list[ExitStack] = []

    @staticmethod
    def current() -> PassContext:
        """The innermost open context of this thread, or else one with the defaults."""
        contexts = PassContext._open.get()
        return contexts[-1] if contexts else PassContext()

    def __enter__(self) -> Self:
        self._enter_instruments()
        self._open.set((*self._open.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        self._open.set(self._open.get()[:-1])
        self._entered.pop().close()

    def _enter_instruments(self) -> None:
        """Enters each instrument. If one raises, exits those already entered."""
        entered: list[PassInstrument] = []

        def leave() -> None:
            for instrument in entered:
                instrument.exit_pass_ctx()

        with ExitStack() as stack:
            stack.callback(leave)
            for instrument in self.instruments:
                instrument.enter_pass_ctx()
                entered.append(instrument)
            self._entered.append(stack.pop_all())

    def override_instruments(self, instruments: Iterable[PassInstrument] | None) -> None:
        """Leaves the instruments of this open context, and enters others."""
        if not self._entered:
            raise ArgumentError("instruments belong to a context that a `with` has opened")
        self._entered[-1].close()
        self.instruments = list(instruments or ())
        self._enter_instruments()
        del self._entered[-2]

    def enables(self, info: PassInfo) -> bool:
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level


class Pass:
    """Calling a pass on a module returns the transformed module and leaves the given one alone."""

    # A factory for each pass that `PassInfo.required` may name.
    _makers: ClassVar[dict[str, Callable[[], Pass]]] = {}

    def __init_subclass__(cls) -> None:
        Pass._makers[cls.__name__] = cls

    def __init__(
        self, name: str | None = None, opt_level: int = 0, required: Iterable[str] | None = None
    ) -> None:
        self.info = PassInfo(opt_level, name or type(self).__name__, _names(required, "required"))

    def transform(self, module: IRModule) -> IRModule:
        """Transforms `module`, which it may mutate. Calling this directly bypasses instruments."""
        raise NotImplementedError

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise ArgumentError(f"{self.info.name} takes an IRModule, not {type(mod).__name__}")
        context = PassContext.current()
        if self.info.name not in context.required_pass:
            votes = [instrument.should_run(mod, self.info) for instrument in context.instruments]
            if not all(votes):
                return mod.clone()
        for instrument in context.instruments:
            instrument.run_before_pass(mod, self.info)
        result = self.transform(mod.clone())
        for instrument in context.instruments:
            instrument.run_after_pass(result, self.info)
        return result

    def __repr__(self) -> str:
        return f"<pass {self.info.name}>"


class CallbackPass(Pass):
    """A pass made of a user's function, or of the `method` of a user's object."""

    method: ClassVar[str]

    def __init__(self, callback: Callable[..., Any], info: PassInfo) -> None:
        self._callback, self.info = callback, info

    def _run(self, kind: type, *args: object) -> Any:
        result = self._callback(*args, PassContext.current())
        if not isinstance(result, kind):
            raise ArgumentError(
                f"the pass {self.info.name} returned {type(result).__name__}, not {kind.__name__}"
            )
        return result

    @classmethod
    def _decorator(
        cls,
        pass_func: Any = None,
        opt_level: int = 0,
        name: str | None = None,
        required: Iterable[str] | None = None,
    ) -> Any:
        """Makes a pass of a function, or a class of passes of a class. Options may come first."""
        return cls.decorate(pass_func, opt_level, name, required)

    @classmethod
    def decorate(
        cls, target: Any, opt_level: int, name: str | None, required: Iterable[str] | None
    ) -> Any:
        """A pass for a function, a class of passes for a class, and a decorator for None."""
        if target is None:
            return lambda target: cls.decorate(target, opt_level, name, required)
        if not callable(target):
            raise ArgumentError(f"a pass is made of a function or a class, not of {target!r}")
        name = name or getattr(target, "__name__", type(target).__name__)
        info = PassInfo(opt_level, name, _names(required, "required"))
        if not isinstance(target, type):
            made = cls(target, info)
            Pass._makers[name] = lambda: made
            return made

        def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
            self._instance = target(*args, **kwargs)
            cls.__init__(self, getattr(self._instance, cls.method), info)

        members = {
            "__init__": initialize,
            "__getattr__": lambda self, name: getattr(vars(self).get("_instance"), name),
            "__doc__": target.__doc__,
            "__module__": target.__module__,
        }
        Pass._makers[name] = type(target.__name__, (cls,), members)
        return Pass._makers[name]


class ModulePass(CallbackPass):
    """Made of `(module, context) -> module`, or of a class with `transform_module`."""

    method = "transform_module"

    def transform(self, module: IRModule) -> IRModule:
        result: IRModule = self._run(IRModule, module)
        return result


module_pass = ModulePass._decorator


class Sequential(Pass):
    """Runs, one after another, those of its passes that the current context enables."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
    ) -> None:
        super().__init__(name, opt_level, required)
        self.passes = list(passes or ())
        for step in self.passes:
            if not isinstance(step, Pass):
                raise ArgumentError(f"{step!r} is not a pass; a class of passes must be called")

    def transform(self, module: IRModule) -> IRModule:
        context = PassContext.current()
        for step in self.passes:
            if context.enables(step.info):
                for name in step.info.required:
                    if name not in Pass._makers:
                        raise ArgumentError(f"{step.info.name} requires an unknown pass, {name!r}")
                    module = Pass._makers[name]()(module)
                module = step(module)
        return module


class PrintIR(Pass):
    """Prints the module as script, and changes nothing."""

    def __init__(self, header: str = "", show_meta_data: bool = False) -> None:
        super().__init__()
        self._header, self._show_meta = header, show_meta_data

    def transform(self, module: IRModule) -> IRModule:
        print(f"# {self._header or 'PrintIR'}\n{module.script(show_meta=self._show_meta)}")
        return module
