"""ONNX inputs with defaults: inputs that have an initializer, which a call may override.

Many files list all their weights as such inputs. So the model is compiled with its defaults as
constants, and compiled again at the first call that overrides some of them.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tensel.error import ArgumentError
from tensel.reporting import compile_log
from tensel.runtime.model import Model
from tensel.runtime.specializer import Specializer


class Files(NamedTuple):
    """A model's path, and the stamp of each of its files, by path relative to its folder."""

    path: Path
    stamps: Mapping[str, object]

    def check_unchanged(self, purpose: str) -> None:
        if not compile_log.are_unchanged(self.path.parent, self.stamps):
            raise ArgumentError(
                f"{purpose} needs {self.path} as it was compiled, "
                "but it has changed or gone: compile it again"
            )


class ModelWithDefaults(Model):
    """A model that compiles one variant for each set of defaults that calls override.

    `model` was compiled from `origin` with `settings`, and has defaults for the inputs `names`.
    `origin` is a copy of the `ModelProto`, its bytes, or `Files`, which are read again when they
    are needed so that the weights are not in memory twice.
    """

    def __init__(
        self, model: Model, names: Sequence[str], origin: Any, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(model._executable, model._keys)
        self._description, self._files = model._description, model._files
        self._defaults, self._origin, self._settings = names, origin, settings
        self._variants: Specializer[Model] = Specializer()

    def __reduce__(self) -> tuple[Any, ...]:
        plain = Model(self._executable, self._keys)
        plain._description = self._description
        return ModelWithDefaults, (plain, self._defaults, self._origin, self._settings)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Among positional arguments, those for the defaults follow the other inputs."""
        if len(args) <= len(self._names) and kwargs.keys() <= self._name_set:
            return super().__call__(*args, **kwargs)
        if len(args) > len(names := [*self._names, *self._defaults]):
            raise ArgumentError(f"got {len(args)} inputs, but the model takes at most {len(names)}")
        named = dict(zip(names, args, strict=False))
        for name in kwargs.keys() & named.keys():
            raise ArgumentError(f"input {name!r} is given both by position and by name")
        return self._variant_for(named | kwargs)(**named, **kwargs)

    def _outputs_for(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        if inputs.keys() <= self._name_set:
            return super()._outputs_for(inputs)
        return self._variant_for(inputs)._outputs_for(inputs)

    def _variant_for(self, inputs: Mapping[str, Any]) -> Model:
        """The variant that takes the defaults which `inputs` overrides. It shares the RNG keys."""
        if not (overridden := frozenset(inputs.keys() & self._defaults)):
            return Model(self._executable, self._keys)
        compile = partial(self._compile_variant, overridden)
        return Model(self._variants.variant(overridden, compile)._executable, self._keys)

    def _compile_variant(self, overridden: frozenset[str]) -> Model:
        from tensel.driver import build
        from tensel.frontend.onnx.source import Source

        if isinstance(self._origin, Files):
            self._origin.check_unchanged(purpose := f"a value for {min(overridden)!r}")
            source = Source(self._origin.path, overridden=overridden)
            source.external()  # Reads the weights now, so that the next check covers them.
            self._origin.check_unchanged(purpose)
        else:
            source = Source(copy.deepcopy(self._origin), overridden=overridden)
        return build.compile(source, self.threads, **self._settings)
