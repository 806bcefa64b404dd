"""Exports a model as a shared library for Linux, a C header and a file of weights.

The library is linked from three parts: the model's own object files; the runtime's support code
together with this folder's .ll files, which differ between models only in a few constants; and
wrappers generated for this model (wrappers.py). Tensel's own linker (linker.py) joins them, so no
toolchain is needed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from tensel.backend.llvm.compiler import LlvmCompiler
from tensel.error import ArgumentError, UnsupportedError
from tensel.export import weights
from tensel.export.header import header
from tensel.export.interface import COMMON, functions_of, has_dispatch
from tensel.export.linker import link
from tensel.export.state import StateLayout
from tensel.export.wrappers import wrappers
from tensel.ir import dtype as dtypes
from tensel.runtime.artifact import Artifact
from tensel.runtime.formats.files import reading, replacing
from tensel.runtime.native.loader import architecture, support_source
from tensel.runtime.platform import system
from tensel.runtime.undo_log import logs_of
from tensel.target import Target

_COMMON_SOURCES = ("library.ll", "weights.ll", "state.ll", "cores.ll")


def export(
    artifact: Artifact, state: Mapping[str, np.ndarray], key: int, folder: Path, name: str
) -> None:
    """Writes the three files. `key` is the RNG key of the first call."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ArgumentError(f"the name must be a letter, then letters, digits or _, not {name!r}")
    if system.name_of(artifact.triple) != "linux":
        raise UnsupportedError(f"libraries are made for Linux, not for {artifact.triple}")
    _check_replaceable(folder, name)
    state_layout = StateLayout(state, logs_of(artifact.functions["main"]) if state else {})
    functions = functions_of(artifact, state_layout.input_count)
    file = weights.lay_out(artifact, state)
    # This code runs before the check of CPU features, so it may use only the baseline ones.
    baseline = Target(architecture(artifact.triple).replace("_", "-"))
    sources = ((files(__package__) / each).read_text("utf-8") for each in _COMMON_SOURCES)
    common = Template("\n".join(sources)).substitute(
        label=file.label.decode(),
        checksum=dtypes.wrap(file.checksum, "int64"),
        front_bytes=file.front_bytes,
        state_bytes=state_layout.state_bytes,
        own_bytes=state_layout.own_bytes,
        key=dtypes.wrap(key, "int64"),
        has_state=int(bool(state)),
    )
    with LlvmCompiler(baseline) as compiler:
        compiler.start(f"{support_source(artifact.triple)}\n{common}")
        compiler.start(wrappers(artifact, functions, state_layout, baseline))
        objects = [*artifact.objects, *compiler.results()]
    dispatches = has_dispatch(artifact, functions)
    public = [*COMMON, *(each.symbol for each in functions), *["run"] * dispatches]
    library = link(objects, {f"{name}_{s}": f"library.{s}" for s in public}, f"lib{name}.so")

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {folder}: {error.strerror}") from None
    # No file is replaced until all three are written.
    with (
        replacing(folder / f"{name}.h") as declarations,
        replacing(folder / f"lib{name}.so") as code,
        replacing(folder / f"{name}.weights") as data,
    ):
        declarations.write(header(name, functions, dispatches).encode())
        code.write(library)
        data.writelines(file.pieces)


def _check_replaceable(folder: Path, name: str) -> None:
    """Refuses to overwrite a "model.h" or "model.weights" that no earlier export wrote."""
    if os.path.exists(folder / f"lib{name}.so"):
        return
    marks = {f"{name}.h": b"/* A model compiled by Tensel", f"{name}.weights": weights.MARK}
    for path, mark in ((folder / each, mark) for each, mark in marks.items()):
        if os.path.isfile(path):
            with reading(path) as file:
                if not mark.startswith(file.read(len(mark))):
                    raise ArgumentError(
                        f"{path} is not from an export: choose another folder or name"
                    )
