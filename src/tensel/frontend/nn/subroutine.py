"""Exports a module's `forward` as a function of its own, in place of inlining it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from tensel import relax
from tensel.frontend.nn.effects import Effect
from tensel.frontend.nn.exporter import Exporter, as_result
from tensel.frontend.nn.tensor import Object, Tensor, emit, unwrap
from tensel.relax.frontend.subroutines import call_as_subroutine


class SubroutineMixin:
    """With `define_subroutine` true, each call of `forward` is a call of a private function.

    Calls that give equal functions share one, such as those of a model's repeated layers.
    """

    define_subroutine = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (forward := vars(cls).get("forward")) is None:
            return

        @wraps(forward)
        def dispatch(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.define_subroutine:
                return forward(self, *args, **kwargs)
            return _call(self, lambda: forward(self, *args, **kwargs), [args, kwargs])

        cls.forward = dispatch  # type: ignore[attr-defined]


def _call(module: Any, forward: Callable[[], Any], arguments: Any) -> Any:
    """Calls `forward` as a subroutine, which also returns the state of each effect it changes."""
    exporter = Exporter.current()
    effects = [effect for _, effect in exporter.effects] if exporter else []

    def states() -> Iterator[list[relax.Var]]:
        for effect in effects:
            effect.set_state(state := effect.finalize())
            yield state

    before, traced = list(states()), []
    changed: list[tuple[Effect, list[relax.Var]]] = []

    def trace() -> relax.Expr:
        traced.append(forward())
        after = zip(effects, before, states(), strict=True)
        changed.extend((effect, new) for effect, old, new in after if new != old)
        result = as_result(traced[0])
        return relax.Tuple([result, *(new for _, new in changed)]) if changed else result

    weights = [param for _, param in module.named_parameters()]
    result = call_as_subroutine(type(module).__name__, unwrap([arguments, weights]), trace)
    for index, (effect, state) in enumerate(changed, start=1):
        new = emit(result[index], "state")
        effect.set_state([emit(new[i], var.name_hint) for i, var in enumerate(state)])
    return _like(traced[0], emit(result[0], "result") if changed else result)


def _like(template: Any, var: relax.Var) -> Any:
    """The value of `var`, in the Python types of `template`."""
    if isinstance(template, Tensor):
        return Tensor(_expr=var)
    if isinstance(template, Object):
        return type(template)(_expr=var, _name=var.name_hint)
    fields = [_like(each, emit(var[i], f"{var.name_hint}_{i}")) for i, each in enumerate(template)]
    return fields if isinstance(template, list) else tuple(fields)
