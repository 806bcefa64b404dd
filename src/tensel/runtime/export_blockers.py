"""Explains why a model cannot be saved or exported: a file can hold only native code."""

from __future__ import annotations

from collections.abc import Mapping

from tensel.error import UnsupportedError
from tensel.runtime.artifact import Artifact
from tensel.runtime.instructions import Builtin, Close, Invoke


def refusal(action: str, reasons: Mapping[str, str]) -> UnsupportedError:
    """The error for an `action` such as "save". `reasons` has one for each function at fault."""
    listed = "; ".join(f"the function {name!r} {reason}" for name, reason in reasons.items())
    return UnsupportedError(f"cannot {action} the model: {listed}. Such a model can be pickled")


def check_native(artifact: Artifact, action: str) -> None:
    """Refuses `action` unless every public function is native code alone."""
    if others := [name for name in artifact.public if not artifact.functions[name].symbol]:
        raise refusal(action, {name: _blocker(artifact, name) for name in others})


def _blocker(artifact: Artifact, name: str) -> str:
    reached, is_generic = [name], False
    for each in reached:  # A worklist: the loop appends to it.
        if each not in artifact.programs:
            is_generic |= not artifact.functions[each].symbol
            continue
        for instruction in artifact.programs[each].instructions:
            match instruction:
                case Builtin(name="registered", settings=(callback, *_)):
                    return f"needs the Python callback {callback!r}"
                case Builtin(name="copy_to_device"):
                    return "has tensors on a device other than the target"
                case Invoke(callee=str(callee)) | Close(function=callee) if callee not in reached:
                    reached.append(callee)
    if is_generic:
        return "needs specialisation, for a rank or dtype that is unknown until it is called"
    return "needs the evaluator, for values other than tensors, shapes and scalars, or to print"
