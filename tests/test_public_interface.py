"""public_interface.txt lists each public name and flag. A line that was released may gain optional
parameters, and never goes. To rewrite the list, run this file with Python."""

import enum
import importlib
import inspect
import re
from pathlib import Path

import tensel
from tensel.cli import main
from tensel.importing.upward_names import UPWARD_NAMES

LIST = Path(__file__).with_name("public_interface.txt")
SOURCE = Path(tensel.__file__).parent
# These list their names only for the modules that import them.
INTERNAL = {
    *("tensel.schedule", "tensel.tvm_interface.transform", "tensel.backend.llvm.elementary"),
    *("tensel.testing.cuda", "tensel.testing.cuda.instructions"),
}


class Shown(str):
    __repr__ = str.__str__


def signature(function):
    """Without annotations, and without defaults that have no lasting spelling."""
    if isinstance(function, enum.EnumType) or function is tensel.runtime.Model:
        return ""  # Python makes the one, and Tensel the other.
    try:
        found = inspect.signature(function)
    except ValueError:  # A class that is built like a built-in one.
        return ""
    parameters = [
        each.replace(annotation=each.empty, default=lasting(each.default))
        for each in found.parameters.values()
    ]
    return str(inspect.Signature(parameters))


def lasting(default):
    is_plain = isinstance(default, bool | int | float | str | tuple | None)
    return default if is_plain or default is inspect.Parameter.empty else Shown("...")


def members(kind, name):
    """Those of a base that is not public count as its own."""
    for base in kind.__mro__:
        if base.__module__.startswith("tensel") and (base is kind or base not in PUBLIC_CLASSES):
            for key in sorted({*vars(base), *inspect.get_annotations(base)}):
                if not key.startswith("_") or key in ("__call__", "__getitem__"):
                    member = getattr(kind, key, None)
                    yield f"{name}.{key}{signature(member) if callable(member) else ''}"


def exports():
    for path in sorted(SOURCE.rglob("*.py"), key=lambda path: (len(path.parts), path)):
        name = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
        name = name.removesuffix(".__init__")
        lists_names = re.search(
            r"^(__all__|facades\.export_imported)", path.read_text("utf-8"), re.MULTILINE
        )
        if name not in INTERNAL and (lists_names or f"{name}.*" in UPWARD_NAMES):
            module = importlib.import_module(name)
            yield from ((f"{name}.{key}", getattr(module, key)) for key in module.__all__)


EXPORTS = dict(exports())
PUBLIC_CLASSES = {each for each in EXPORTS.values() if inspect.isclass(each)}


def commands(command, words):
    flags = (" ".join(each.opts) for each in command.params)
    yield f"{words}: {', '.join(flags)}"
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{words} {name}")


def is_alias(export):
    """Whether a value is exported under another name than its own. Members stand under its own."""
    name, value = export
    return name.rpartition(".")[2] != getattr(value, "__name__", None)


def interface():
    lines, described = list(commands(main, "$ tensel")), set()
    for name, value in sorted(EXPORTS.items(), key=is_alias):
        lines.append(name + (signature(value) if callable(value) else ""))
        if inspect.isclass(value) and value not in described:
            described.add(value)
            lines += members(value, name)
    return sorted(set(lines))


def test_the_public_names_and_signatures_are_those_listed():
    listed, found = set(LIST.read_text("utf-8").splitlines()), set(interface())
    assert (sorted(listed - found), sorted(found - listed)) == ([], [])


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in interface()), "utf-8")
