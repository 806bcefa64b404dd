"""Pass instruments: hooks that run around each pass in a `PassContext`, and may skip it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensel.ir.module import IRModule

if TYPE_CHECKING:
    from tensel.ir.transform import PassInfo

__all__ = ["PassInstrument", "PrintAfterAll", "PrintBeforeAll", "pass_instrument"]


class PassInstrument:
    """The base class of instruments. Every hook does nothing until it is overridden."""

    def enter_pass_ctx(self) -> None:
        """Called when the context is entered."""

    def exit_pass_ctx(self) -> None:
        """Called when the context is left, even after an error."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """Whether a pass may run. Not called for the context's `required_pass`."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with the module that a pass is about to get."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with the module that a pass gave."""


def pass_instrument(pi_cls: type) -> Any:
    """Makes an instrument of a class that has some of the methods of `PassInstrument`."""
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    namespace = {"__doc__": pi_cls.__doc__, "__module__": pi_cls.__module__}
    return type(pi_cls.__name__, (pi_cls, PassInstrument), namespace)


class PrintBeforeAll(PassInstrument):
    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"# Before {info.name}\n{mod.script()}")


class PrintAfterAll(PassInstrument):
    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"# After {info.name}\n{mod.script()}")
