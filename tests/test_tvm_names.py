"""What Tensel lacks of TVM, as the code, the table of missing names and the manual tell it.

To rewrite docs/reference/tvm_missing.md, run this file with Python.
"""

import functools
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensel
from tensel import relax, te, tir
from tensel.error import DiagnosticError
from tensel.importing.missing_names import MISSING
from tensel.importing.tvm_paths import TVM_PATHS
from tensel.script import from_source

PAGE = Path(__file__).parent.parent / "docs/reference/tvm.md"
APPENDIX = PAGE.with_name("tvm_missing.md")
SAYS_SO = "is a name of TVM's that Tensel does not have"
# How the manual abbreviates.
SHORT = {"R": "script.relax", "T": "script.tir", "I": "script.ir", "nn": "relax.frontend.nn"}


@functools.cache
def owner_at(path):
    """A module, or an instance of a class."""
    x = te.placeholder((2,))
    kernel = te.create_prim_func([x, te.compute((2,), lambda i: x[i])])
    if path == "tir.Schedule":
        return tir.Schedule(kernel)
    if path == "runtime.Module":
        return tensel.compile(kernel)
    if path == "relax.VirtualMachine":
        return relax.VirtualMachine(tensel.compile(kernel))
    return importlib.import_module(f"tensel.{path}".rstrip("."))


def check_missing(path, name, advice=""):
    owner, module = owner_at(path), f"tensel.{path}".rstrip(".")
    message = re.escape(f"{module}.{name} {SAYS_SO}. {advice}".rstrip())
    assert not hasattr(owner, name), f"{module}.{name} exists"
    with pytest.raises(AttributeError, match=message):
        getattr(owner, name)
    if module in sys.modules:
        for statement in f"from {module} import {name}", f"import {module}.{name}":
            with pytest.raises(ImportError, match=message):
                exec(statement, {})


@pytest.mark.parametrize("path", MISSING)
def test_each_name_of_the_table_is_missing_and_its_error_gives_the_advice(path):
    for advice, names in MISSING[path].items():
        for name in names.split():
            check_missing(path, name, advice)


@pytest.mark.parametrize("path", MISSING)
def test_any_other_name_gets_the_ordinary_error(path):
    with pytest.raises(AttributeError, match=r"has no (attribute )?'misspelt'$"):
        _ = owner_at(path).misspelt


def test_any_other_import_gets_the_ordinary_error():
    with pytest.raises(ModuleNotFoundError, match=r"^No module named 'tensel.misspelt'$"):
        exec("import tensel.misspelt", {})
    with pytest.raises(ImportError, match=r"^cannot import name 'misspelt'"):
        exec("from tensel.relax.transform import misspelt", {})


def test_a_module_inside_a_missing_package_names_the_package():
    with pytest.raises(ModuleNotFoundError, match=f"tensel.meta_schedule {SAYS_SO}"):
        exec("from tensel.meta_schedule.database import JSONDatabase", {})


def test_a_script_points_at_the_missing_name():
    text = "@T.prim_func\ndef f():\n    T.evaluate(T.call_extern('int32', 'g'))\n"
    with pytest.raises(DiagnosticError, match=f"call_extern {SAYS_SO}"):
        from_source(text)


def test_the_table_is_loaded_only_when_a_public_name_is_not_found():
    program = """
import sys, tensel
assert not hasattr(tensel, "__wrapped__")
assert "tensel.importing.missing_names" not in sys.modules
assert not hasattr(tensel, "rpc")
assert "tensel.importing.missing_names" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_modules_are_attributes_before_anything_imports_them():
    program = "import tensel as t; t.contrib.graph_executor, t.script.ir_builder, t.parser.parse"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("path", TVM_PATHS)
def test_a_path_of_tvm_is_the_module_that_has_its_names(path):
    package, _, last = path.rpartition(".")
    module = importlib.import_module(TVM_PATHS[path])
    assert getattr(importlib.import_module(package), last) is module
    assert importlib.import_module(path) is module


def test_names_are_found_by_the_paths_of_tvm():
    from tensel.relax.op.base import register_gradient
    from tensel.relax.training.trainer import Trainer

    from tensel.testing.utils import requires_gpu

    assert register_gradient is relax.op.grad.rules.register_gradient
    assert Trainer is relax.training.Trainer
    assert requires_gpu is tensel.testing.requires_cuda


def listed(heading):
    """The names in the table's row that starts with `heading`, as paths below `tensel`."""
    rows = re.findall(rf"^\| {heading}.*", PAGE.read_text("utf-8"), re.MULTILINE)
    assert rows
    for name in re.findall(r"`([\w.]+)`", " ".join(rows)):
        first, dot, rest = name.partition(".")
        yield SHORT.get(first, first) + dot + rest


def test_what_the_manual_lists_as_present_imports():
    for path in listed("Present"):
        owner_at(path)


def test_what_the_manual_lists_as_missing_is_missing():
    for path in listed("Missing"):
        check_missing(*path.rpartition(".")[::2])


def test_the_advice_names_only_what_exists():
    roots = "tensel|ir|relax|runtime|te|tir|transform|R|T|nn"
    for advice in {advice for entries in MISSING.values() for advice in entries}:
        for root, rest in re.findall(rf"`({roots})\.([\w.]+)", advice):
            start = tensel if root == "tensel" else owner_at(SHORT.get(root, root))
            functools.reduce(getattr, rest.split("."), start)


def appendix():
    lines = [
        "# TVM's names that Tensel does not have",
        "",
        "Using or importing one of these names raises an error with the advice beside it.",
        "[Coming from TVM](tvm.md) tells how the rest differs. This page is generated from",
        "[the table in the source](../../src/tensel/importing/missing_names.py).",
    ]
    for path, entries in MISSING.items():
        lines += ["", f"## `{f'tensel.{path}'.rstrip('.')}`", "", "| Names | Advice |", "|---|---|"]
        for advice, names in entries.items():
            quoted = ", ".join(f"`{name}`" for name in sorted(names.split(), key=str.swapcase))
            lines.append(f"| {quoted} | {advice} |")
    return "".join(f"{line}\n" for line in lines)


def test_the_appendix_lists_the_table():
    assert APPENDIX.read_text("utf-8") == appendix()


if __name__ == "__main__":
    APPENDIX.write_text(appendix(), "utf-8")
