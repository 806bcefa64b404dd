"""The options of a compilation that affect its code, validated and normalised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensel.backend.host.tracing import Tracer
from tensel.backend.interface import Backend
from tensel.backend.selection import backend_for
from tensel.error import ArgumentError, UnsupportedError
from tensel.ir.transform import Pass
from tensel.optimize.precision.eligible_matmuls import PRECISIONS
from tensel.optimize.precision.precision_support import warn_if_unsupported
from tensel.target.target import Target, TargetLike

# The stages that a user's passes may follow. Those in a plain list follow "import".
_HOOKS = ("import", "graph", "fused", "loops")


@dataclass(frozen=True)
class Options:
    target: Target
    precision: str = "float32"
    # Symbolic dimensions, by name or as variables, and the sizes that they are pinned to.
    shapes: tuple[tuple[Any, int], ...] = ()
    # The user's passes, each with the stage that it follows.
    passes: tuple[tuple[str, Pass], ...] = ()
    # Set only by `tensel profile`.
    tracer: Tracer | None = None
    is_cached: bool = False

    @property
    def backend(self) -> Backend:
        return backend_for(self.target)

    def passes_after(self, stage: str) -> list[Pass]:
        return [step for after, step in self.passes if after == stage]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the target by name, so "host" means the machine that unpickles it."""
        passes = {stage: self.passes_after(stage) for stage, _ in self.passes}
        arguments = str(self.target), self.precision, dict(self.shapes), passes, self.is_cached
        return options_of, arguments


def options_of(
    target: TargetLike | None,
    precision: str = "float32",
    shapes: Any = None,
    passes: Any = (),
    cache: bool = False,
    tracer: Tracer | None = None,
) -> Options:
    """Validates the arguments of `tensel.compile` that have these names, and adds `tracer`."""
    if precision not in PRECISIONS:
        known = ", ".join(map(repr, PRECISIONS))
        raise UnsupportedError(f"the precision {precision!r} is not supported; {known} are")
    if not isinstance(shapes, Mapping | None):
        raise ArgumentError(f"shapes must map names to sizes, but is {type(shapes).__name__}")
    placed, pinned = _passes_with_stages(passes), tuple((shapes or {}).items())
    options = Options(Target(target or "host"), precision, pinned, placed, tracer, bool(cache))
    warn_if_unsupported(options.backend, precision)
    return options


def _passes_with_stages(passes: Any) -> tuple[tuple[str, Pass], ...]:
    """Each of the user's passes, paired with the stage that it follows."""
    placed = []
    for stage, steps in (passes if isinstance(passes, Mapping) else {"import": passes}).items():
        if stage not in _HOOKS:
            raise ArgumentError(f"passes can follow 'graph', 'fused' or 'loops', not {stage!r}")
        for step in steps if isinstance(steps, Sequence) else [steps]:
            if not isinstance(step, Pass):
                raise ArgumentError(
                    f"passes must be Pass objects, such as module_pass makes: {step!r}"
                )
            placed.append((stage, step))
    return tuple(placed)
