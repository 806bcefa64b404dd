"""What the compiler hands to the runtime: plain data, with nothing of the IR in it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensel.runtime.instructions import Program
from tensel.runtime.platform.cuda import ARCHITECTURES

# A size, or the text of a symbol or of an expression in symbols; "?" where it depends on the data.
Dim = int | str


class TensorSpec(NamedTuple):
    """A tensor input or output. An unknown dtype is "", and an unknown rank a shape of None."""

    name: str
    dtype: str
    shape: tuple[Dim, ...] | None


class ShapeSpec(NamedTuple):
    """A tuple of sizes that a function takes or returns."""

    name: str
    values: tuple[Dim, ...] | None


class ScalarSpec(NamedTuple):
    """A number that a function takes or returns."""

    name: str
    dtype: str


class TupleSpec(NamedTuple):
    """Several values that a function takes or returns as one."""

    name: str
    fields: tuple[Spec, ...]


class ObjectSpec(NamedTuple):
    """Any other value that a function takes or returns, such as a function."""

    name: str


class SequenceSpec(NamedTuple):
    """A list of tensors, of any shapes, that a function takes or returns."""

    name: str
    dtype: str


class AbsentSpec(NamedTuple):
    """An optional that holds nothing, which is None."""

    name: str


Spec = TensorSpec | ShapeSpec | ScalarSpec | TupleSpec | ObjectSpec | SequenceSpec | AbsentSpec

# Where a value's tensors are: "cpu", "cuda", or "" if that is open. For a tuple, each field's.
Devices = str | tuple["Devices", ...]

# A name and integers: one operation of the conditions that `size_hints` evaluates.
Step = tuple[Any, ...]


@dataclass(frozen=True)
class Signature:
    """The interface of a function that Python calls.

    `symbol` names its machine code. It is "" for a function that the evaluator runs, and for a
    generic function, which is compiled once the ranks and dtypes of its arguments are known.
    """

    symbol: str
    inputs: tuple[Spec, ...]
    result: Spec | None
    # The positions of the inputs that a loop function writes to, or that in-place calls may.
    written: tuple[int, ...] = ()
    # The names of the state inputs whose new values are the last results, in that order.
    renewed: tuple[str, ...] = ()
    # Where the result's struct info puts it.
    devices: Devices = ""
    # What the function requires of its inputs' sizes. Only error messages use this.
    conditions: tuple[Step, ...] = ()

    @property
    def outputs(self) -> tuple[Spec, ...]:
        result = self.result
        return result.fields if isinstance(result, TupleSpec) else (result,) if result else ()

    def without_last_results(self, count: int) -> Signature:
        assert isinstance(self.result, TupleSpec)
        fields = self.result.fields[: len(self.result.fields) - count]
        return replace(self, result=self.result._replace(fields=fields))


class Message(NamedTuple):
    """An error that code can report: a class name in `tensel.error`, and a format string."""

    error: str
    template: str

    @property
    def digest(self) -> int:
        """A positive int64 that stands for this message in any model."""
        return int(hashlib.sha256(ascii(tuple(self)).encode()).hexdigest()[:15], 16)


@dataclass(frozen=True)
class Artifact:
    """A compiled module. A failed call's error record holds indices into `messages` and `sites`."""

    # Object files, to be linked together. Code for a GPU also has modules of PTX here.
    objects: tuple[bytes, ...]
    weights: np.ndarray
    functions: dict[str, Signature]
    public: tuple[str, ...]
    # The functions that the evaluator runs.
    programs: dict[str, Program]
    # The length of the array of words that holds the arguments and results of any call.
    words: int
    messages: tuple[Message, ...]
    # The places in the source model that an error can name.
    sites: tuple[str, ...]
    # The instruction set of the code, as a triple and LLVM's names of processor features.
    # For a GPU, one of the features is its architecture.
    triple: str
    features: tuple[str, ...]
    # Whether the public functions are variants of one, of which a call takes any that suits it.
    has_variants: bool = False

    @property
    def gpu(self) -> str:
        """The architecture of the GPU that the code is for, or "" if it is for a CPU."""
        return next((name for name in self.features if name in ARCHITECTURES), "")
