"""ONNX models whose structure depends on their arguments: on ranks, axes or a branch taken.

Each variant is compiled for one choice of such values, its decisions, and has guards that compare
them with the values of the call. A guard that fails reports the value that it found, which selects
the next variant to try. A variant that lacks a decision ends at the guard for it. So the first call
compiles a few partial variants and then a complete one, and later calls run only that.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx

from tensel.error import ArgumentError, ModelError, UnsupportedError, WrongVariant
from tensel.frontend.onnx.importer import (
    Imported,
    declared_specs,
    import_model,
    inputs_of_unknown_rank,
    output_names,
)
from tensel.frontend.onnx.source import Source
from tensel.ir.expr import BaseFunc, GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, substitute
from tensel.reporting import compile_log
from tensel.runtime.artifact import Artifact, Signature, TensorSpec, TupleSpec
from tensel.runtime.cuda.tensor import conform
from tensel.runtime.executable import Executable, Functions
from tensel.runtime.labels import Labelled
from tensel.runtime.rng_keys import Keys
from tensel.runtime.size_hints import add_hint
from tensel.runtime.specializer import Specializer, WrongAssumptions

Build = Callable[[IRModule], Executable]
# The rank of each input whose rank the file does not declare, or None if the input is absent.
_Ranks = tuple[int | None, ...]
_Decisions = frozenset[tuple[Hashable, tuple[int, ...]]]


class _Variant(NamedTuple):
    executable: Executable
    decided: _Decisions
    guards: Sequence[tuple[Hashable, int]]

    def next_decisions(self, failure: WrongVariant) -> _Decisions:
        """The decisions for the next variant: those that held, and what the failed guard found."""
        number, *found = failure.values
        place, count = self.guards[number]
        decisions = dict(self.decided)
        held = {key: decisions[key] for key, _ in self.guards[:number] if key in decisions}
        return frozenset((held | {place: tuple(found[:count])}).items())


def compile_onnx(
    model: Any,
    extra_outputs: Sequence[str],
    build: Build,
    threads: int,
    external: Mapping[bytes, np.ndarray] | None = None,
) -> Functions:
    """The model's executable, or `Variants` if its structure depends on its arguments."""
    source = model if isinstance(model, Source) else Source(model, external)
    first, labels = import_model(source, {}, extra_outputs, {}), source.labels
    compile_log.current().description = source.description
    functions: Functions
    if not first.needed and not first.guards:
        del source  # The file's bytes are not needed while the module compiles.
        functions = build(first.module)
    else:
        # Variants are imported later, when the caller may have changed the model or its files.
        weights = source.external()
        if isinstance(model, onnx.ModelProto):
            source = Source(copy.deepcopy(model), weights)
        functions = Variants(source, extra_outputs, build, threads, first)
    return Labelled(functions, labels) if labels else functions


def _renamed(module: IRModule, name: str) -> dict[str, BaseFunc]:
    """The functions of a variant, with `name` for "main" and before each other name."""
    names = {old: name if old == "main" else f"{name}_{old}" for old, _ in module.definitions}
    functions = {}
    for old, function in module.definitions:
        if "global_symbol" in function.attrs:
            function = function.with_attr("global_symbol", names[old])
        renamed = {x: GlobalVar(names[x.name_hint]) for x in find_all(function, GlobalVar)}
        functions[names[old]] = substitute(function, renamed)
    return functions


class Variants:
    """Stands in for an `Executable`, and compiles variants as calls need them. Thread-safe."""

    public = ("main",)

    def __init__(
        self,
        source: Source,
        extra_outputs: Sequence[str],
        build: Build,
        threads: int,
        first: Imported,
    ) -> None:
        self.threads, self._source = threads, source
        self._extra_outputs, self._build = extra_outputs, build
        self._unranked_inputs = {
            name: source.main.inputs.index(name) for name in inputs_of_unknown_rank(source, {})
        }
        self._variants: Specializer[_Variant] = Specializer()
        # The variants that have completed a call, in the order of their first.
        self._met: dict[tuple[_Ranks, _Decisions], None] = {}
        if not first.needed:
            guessed = self._variants.variant((), partial(self._build_variant, first))
            self._signature = guessed.executable.signature("main")
        else:
            outputs = declared_specs(source, output_names(source, extra_outputs))
            result = outputs[0] if len(outputs) == 1 else TupleSpec("output", outputs)
            self._signature = Signature("", declared_specs(source, source.main.inputs), result)

    def signature(self, name: str) -> Signature:
        return self._signature

    def native_artifact(self, action: str) -> Artifact:
        """The variants that calls have met, compiled together so that they share weights."""
        if not self._met:
            names = list(self._unranked_inputs)
            cause = f"the ranks of {names}" if names else "values that fix its structure"
            raise UnsupportedError(
                f"cannot {action} the model yet: the function 'main' needs specialisation, for "
                f"{cause}. Call it first with inputs of each kind that it is to take, or give "
                "them to the command with --example"
            )
        functions: dict[str, BaseFunc] = {}
        for number, key in enumerate(list(self._met), 1):
            functions |= _renamed(self._import(*key).module, f"variant_{number}")
        artifact = self._build(IRModule(functions)).native_artifact(action)
        return replace(artifact, has_variants=True)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._extra_outputs, self._build, self.threads
        return compile_onnx, (self._source.model, *settings, self._source.external())

    def call(self, name: str, args: Sequence[Any], keys: Keys) -> Any:
        ranks = tuple(self._rank(args, position) for position in self._unranked_inputs.values())
        key = keys.take()  # Every variant that is tried must make the same draws.

        def run(variant: _Variant) -> Any:
            try:
                result = variant.executable.call_native(name, args, key)
            except WrongVariant as failure:
                raise WrongAssumptions(str(failure), variant.next_decisions(failure)) from None
            except ArgumentError as error:
                add_hint(error, variant.executable.signature(name), args)
                raise
            self._met[ranks, variant.decided] = None
            return result

        try:
            return self._variants.call(ranks, partial(self._compile, ranks), run)
        except BaseException:
            keys.give_back(key)
            raise

    def _compile(self, ranks: _Ranks, decided: _Decisions | None) -> _Variant:
        return self._build_variant(self._import(ranks, decided))

    def _import(self, ranks: _Ranks, decided: _Decisions | None) -> Imported:
        pairs = zip(self._unranked_inputs, ranks, strict=True)
        shapes = {name: None if rank is None else [None] * rank for name, rank in pairs}
        try:
            return import_model(self._source, shapes, self._extra_outputs, dict(decided or ()))
        except ModelError as error:
            raise ArgumentError(str(error)) from None

    def _build_variant(self, imported: Imported) -> _Variant:
        decided = frozenset(imported.decisions.items())
        return _Variant(self._build(imported.module), decided, imported.guards)

    def _rank(self, args: Sequence[Any], position: int) -> int | None:
        value, spec = args[position], self._signature.inputs[position]
        if isinstance(spec, TensorSpec):
            return int(conform(value, spec).ndim)
        # An optional has the rank that the file declares, if it does.
        if value is None or isinstance(value, list):
            return None if value is None else 0
        return int(conform(value, TensorSpec(spec.name, "", None)).ndim)
