import ast
import base64
import random

import numpy as np
import pytest

from tensel import ir, relax, tir
from tensel.error import UnsupportedError
from tensel.ir.printer import Identifiers
from tensel.ir.syntax import quote

ODD_NAMES = [
    *["/encoder/layer.0/Add_output_0", "input.1", "input_1", "0", "", "_", "__debug__", "__x"],
    *["class", "None", "T", "R", "I", "cls", "Module", "metadata", "range", "float", "match"],
    *['a"b', "a'b", "a\\", "a\nb", "\0", "\u2028", "\ud800", '"); import os; ("'],
    *["größe", "長さ", "ﬁ", "fi", "\u0303", "ṽ", "x", "x", "x_1", "😀"],
]


def nothing(**attrs):
    return tir.PrimFunc([], tir.SeqStmt([]), attrs=attrs)


def random_names():
    rng, letters = random.Random(0), "".join(ODD_NAMES)
    return ["".join(rng.choices(letters, k=rng.randint(0, 4))) for _ in range(3000)]


def test_any_names_become_distinct_identifiers_that_python_reads_unchanged():
    names = Identifiers()
    given = [names.add(object(), hint) for hint in ODD_NAMES + random_names()]
    assert len(set(given)) == len(given)
    assert not {"T", "R", "I", "cls", "Module", "metadata", "range", "float"} & set(given)
    for name in given:
        source = f"class C:\n    {name} = 1"
        assert name in compile(source, "<test>", "exec").co_consts[0].co_names


def test_a_name_that_can_be_kept_is_not_given_to_another():
    assert Identifiers().add_all({1: "a.b", 2: "a_b", 3: "größe"}) == {"a_b_1": "a.b"}


def test_a_name_is_free_again_after_its_scope():
    names = Identifiers()
    for owner in 1, 2:
        with names.scope():
            assert [names.add((owner, k), "i") for k in range(2)] == ["i", "i_1"]
    assert names.add(3, "i", lasting=True) == "i_2"


def test_any_text_is_quoted_on_one_line():
    for text in ODD_NAMES + random_names():
        assert quote(text).isprintable()
        assert ast.literal_eval(quote(text)) == text


def test_a_module_keeps_the_true_names_of_its_functions():
    (module,) = ast.parse(ir.IRModule({name: nothing() for name in ODD_NAMES}).script()).body
    renamed = ast.literal_eval(module.decorator_list[0].keywords[0].value)
    assert [renamed.get(each.name, each.name) for each in module.body] == sorted(set(ODD_NAMES))


def test_a_module_shows_its_attributes_devices_and_functions():
    module = ir.IRModule(
        {"f": nothing(global_symbol="f"), "g": relax.ExternFunc("lib.g")},
        {"entry": ir.GlobalVar("f")},
        {"vdevice": [ir.VDevice("cuda", 1)]},
    )
    assert module.script().splitlines()[4:] == [
        "@I.ir_module",
        "class Module:",
        '    I.module_attrs({"entry": I.GlobalVar("f")})',
        '    I.module_global_infos({"vdevice": [I.vdevice("cuda", 1, "global")]})',
        "",
        "    @T.prim_func",
        "    def f():",
        "        pass",
        "",
        '    g = R.ExternFunc("lib.g")',
    ]


def test_an_empty_module_is_valid_python():
    assert ir.IRModule().script().endswith("@I.ir_module\nclass Module:\n    pass")


def test_attributes_tell_plain_data_from_nodes():
    attrs = ir.DictAttrs({"a": [1, tir.const(1), True, None], "b": {"c": (-0.0, -np.inf, "d")}})
    expected = '{"a": [1, T.int32(1), True, None], "b": {"c": [-0.0, float("-inf"), "d"]}}'
    assert str(attrs) == repr(attrs) == expected


def test_a_node_without_a_spelling_shows_its_key_and_fields():
    expected = 'I.node("ir.TupleType", fields=[I.node("ir.PrimType", dtype="int8")])'
    assert str(ir.TupleType([ir.PrimType("int8")])) == expected


def test_an_array_among_attributes_is_kept_aside_or_shown_in_full():
    array = np.arange(3, dtype=">i2")
    text, metadata = nothing(table=array).script_with_metadata()
    assert '{"table": metadata["ndarray"][0]}' in text
    assert metadata["ndarray"][0] is array
    data = base64.b64encode(b"\0\0\1\0\2\0").decode()
    assert f'I.array("int16", (3,), "{data}")' in nothing(table=array).script(show_meta=True)


def test_a_foreign_object_is_kept_aside_but_cannot_be_shown():
    function = nothing(hook=print)
    assert function.script_with_metadata().metadata == {"object": [print]}
    with pytest.raises(UnsupportedError, match="attribute of type builtin_function"):
        function.script(show_meta=True)


def test_show_prints_the_script_whole_and_highlights_it_on_a_terminal(capsys, monkeypatch):
    function = nothing(note="[bold]" + "long " * 40)
    for variable in "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(variable, raising=False)
    function.show()
    assert capsys.readouterr().out == function.script() + "\n"
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    function.show()
    assert "\x1b[" in capsys.readouterr().out
