"""What a model remembers of its module, so that `VirtualMachine.profile` can time its kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from tensel.driver.model_cache import has_few_constants
from tensel.ir.module import IRModule


class KeptSource:
    """A module and its options. One with large constants is kept only while its owner keeps it."""

    def __init__(self, module: IRModule, options: Mapping[str, Any]) -> None:
        functions = module.functions
        self._functions = functions if has_few_constants(module) else WeakValueDictionary(functions)
        self._count, self._options = len(functions), options
        self._rest = module.attrs, module.global_infos, dict(module.data_types)

    def time_kernels(
        self, name: str, args: Sequence[Any], named: Mapping[str, Any], threads: int
    ) -> list[tuple[str, float, str]] | None:
        """The name, seconds and argument shapes of each kernel call. None if the module is gone.

        It compiles the module again with timers, and calls the function at least twice.
        """
        from tensel.backend.host.tracing import Tracer
        from tensel.driver import build

        if len(functions := dict(self._functions)) < self._count:
            return None
        tracer = Tracer()
        model = build.compile(
            IRModule(functions, *self._rest), threads, tracer=tracer, **self._options
        )
        call = partial(model[name], *args, **named)
        tracer.record(call)  # To warm up.
        return [
            (
                tracer.sites[event.site].kernel,
                (event.end - event.start) / 1e9,
                ", ".join(str(list(sizes)) for sizes in event.sizes),
            )
            for event in tracer.record(call)
        ]
