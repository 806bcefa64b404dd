"""Passes: named functions from a module to a new module."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tensel.ir.module import IRModule


class PassInfo(NamedTuple):
    name: str
    opt_level: int = 0


class Pass:
    """Calling a pass on a module returns the transformed module and leaves the given one alone."""

    def __init__(self, name: str | None = None, opt_level: int = 0) -> None:
        self.info = PassInfo(name or type(self).__name__, opt_level)

    def transform(self, module: IRModule) -> IRModule:
        """Does the work, on a copy that it may change and return."""
        raise NotImplementedError

    def __call__(self, mod: IRModule) -> IRModule:
        return self.transform(mod.clone())

    def __repr__(self) -> str:
        return f"<pass {self.info.name}>"


class ModulePass(Pass):
    """A pass made of a function `(module, context) -> module`."""

    def __init__(self, function: Callable[..., IRModule], name: str, opt_level: int = 0) -> None:
        super().__init__(name, opt_level)
        self._function = function

    def transform(self, module: IRModule) -> IRModule:
        return self._function(module, None)


def module_pass(
    pass_func: Callable[..., IRModule] | None = None, opt_level: int = 0, name: str | None = None
) -> Any:
    """Decorates a function `(module, context) -> module` to make it a pass."""

    def decorate(function: Callable[..., IRModule]) -> ModulePass:
        return ModulePass(function, name or function.__name__, opt_level)

    return decorate if pass_func is None else decorate(pass_func)


class Sequential(Pass):
    """Runs passes one after another."""

    def __init__(
        self, passes: Iterable[Pass] = (), opt_level: int = 0, name: str = "sequential"
    ) -> None:
        super().__init__(name, opt_level)
        self.passes = list(passes)

    def transform(self, module: IRModule) -> IRModule:
        for step in self.passes:
            module = step(module)
        return module
