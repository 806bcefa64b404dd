"""Each mistake gets a message that names it, and a caret at its place."""

import textwrap

import pytest

from tensel.error import DiagnosticError, ModelError
from tensel.script import from_source
from tensel.script import relax as R
from tensel.script import tir as T

GRAPH = '@R.function\ndef f(x: R.Tensor(("n",), "float32"), c: R.Prim("bool")):\n'
LOOPS = '@T.prim_func\ndef f(A: T.Buffer((4,), "float32"), h: T.handle):\n'
FLOW, BLOCK = "with R.dataflow():\n ", "with T.block():\n "

# A body, how the text under the carets begins, and a part of the message.
IN_GRAPHS = [
    ("return y", "y", "y is not defined"),
    ("return R.nope(x)", "R.nope", "R has no 'nope'"),
    ("return R.exp(x, x)", "R.exp(x, x)", "TypeError"),
    ("return x + 1", "x + 1", "const"),
    ("y = x + R.const(1)\nreturn y", "y =", "float32 and int32"),
    ("y: R.Shape = x\nreturn y", "y:", "but is annotated a shape"),
    ("y: R.Tensor((3,)) = R.exp(x)\nreturn y", "y:", "said to be a tensor of shape (3)"),
    ("y: 3 = x\nreturn y", "3", "expected struct info, not int"),
    ("y = R.match_cast(x, R.Shape)\nreturn y", "y =", "can never be a shape"),
    ("n = T.int32()\nreturn x", "R.Tensor", "a dimension must be int64, not int32"),
    ("m = T.int64()\nm = T.int8()\nreturn x", "m = T.int8", "m is int64, not int8"),
    ("m = T.int64()\ny = R.zeros((m,), 'int8')\nreturn y", "y =", "symbol m is not defined"),
    ("return R.shape(['n +'])", "R.shape", "'n +' is not an expression"),
    ("y = x", "def f", "f must end with a return"),
    ("return x\nreturn c", "return c", "nothing can follow a return"),
    ("R.exp(x)\nreturn x", "R.exp", "must be given a name"),
    ("[x]\nreturn x", "[x]", "a list does nothing"),
    ("R.print(x)\nreturn x", "R.print", "a pure function cannot hold an impure call"),
    ("a, b = x, x, x", "a, b", "cannot unpack 3 values into 2 names"),
    ("a, b = x", "a, b", "only a tuple can be unpacked"),
    ("x[0] = x", "x[0]", "only an element of a buffer"),
    ("x.y = x", "x.y", "only a name or an element"),
    ("while c:\n pass", "while", "cannot hold this use of 'while'"),
    ("with x:\n pass", "x", "`with` needs a scope"),
    (FLOW + "y = x\nreturn y", "y", "list it in R.output"),
    (FLOW + "R.output(x)", "R.output", "variables that its own block binds"),
    (FLOW + "R.output()\n y = x", "y = x", "R.output must be the last line"),
    (FLOW + "R.output()\n R.output()", "R.output", "at the end of a dataflow block, once"),
    (FLOW + FLOW + " pass", "with", "cannot be nested"),
    (FLOW + "if c:\n  y = x", "if", "a dataflow block cannot hold an if"),
    ("R.output(x)", "R.output", "at the end of a dataflow block"),
    ("if c:\n y = x\nelse:\n z = x", "if", "assigning to one name"),
    ("if c:\n t = x\n y = x\nelse:\n y = x\nreturn t", "t", "only the last assignment leaves"),
    (f"if c:\n {FLOW} y = x", "if", "R.output must list it"),
    ("if R.shape([1]):\n y = x", "R.shape", "a condition must be a single value"),
    ("def g():\n pass", "def g", "needs the one decorator @R.function"),
    ("@T.prim_func\ndef g():\n pass", "def g", "put it in the module"),
    ("R.func_attr({'a': 1})\nR.func_attr({'a': 2})", "R.func_attr({'a': 2})", "set twice"),
    ("return R.emit_te(print, x)", "R.emit_te", "needs @I.ir_module"),
    ("T.evaluate(0)", "T.evaluate", "belongs in the body of a function with @T.prim_func"),
    ("I.module_attrs({})", "I.module", "belongs in the class"),
    ("return metadata['a'][0]", "metadata", "show_meta=True"),
    ("return I.node('nope')", "I.node", "no class of nodes has the key 'nope'"),
]
IN_LOOPS = [
    ("A[0, 0] = 1", "A[0, 0]", "A has 1 dimensions, not 2"),
    ("A[0] = T.nope(1)", "T.nope", "T has no 'nope'"),
    ("A[0] = A[0:4:2]", "A[0:4:2]", "cannot have a step"),
    ("for i in range(4):\n A[0:i] = 0", "A[0:i]", "needs a constant length"),
    ("for i in range(4):\n A[i] = i / 2", "i / 2", "ambiguous for integers"),
    ("for i in range(4):\n pass\nA[i] = 0", "i", "i is not defined"),
    ("for i in range(0.5):\n pass", "for", "integer bounds"),
    ("for i in range(0, 4, 0):\n pass", "range", "a constant other than 0"),
    ("for i, j in T.grid(1, 2, 3):\n pass", "for", "cannot unpack 3 values into 2"),
    ("for i in range(4):\n break", "break", "cannot hold this use of 'break'"),
    ("n = T.int32()\nA[n] = 0", "T.int32()", "nothing gives n a value"),
    ("B = T.Buffer(4)\nB[0] = 0", "B", "the buffer B has no memory"),
    ("x: T.int32 = A[0]", "x:", "x is int32, but its value is float32"),
    ("s = 0\nfor i in range(4):\n s += A[i]", "s +=", "s is int32, but its new value is float32"),
    ("s = 0\nfor i in T.parallel(4):\n s += i", "s +=", "not serial cannot all set s"),
    ("return A[0]", "return", "writes its results to buffers"),
    ("assert A[0] > 0, 3", "assert", "must be a string"),
    ("[A]", "[A]", "a list does nothing"),
    ("for i in range(4):\n while i > 0:\n  i -= 1", "i -=", "i cannot change"),
    ("T.match_buffer(h, 1)\nT.match_buffer(h, 2)", "T.match_buffer(h, 2)", "parameter, once"),
    ("T.match_buffer(A[0:4], (2, 2))", "T.match", "1 dimensions cannot match 2"),
    ("T.match_buffer(A[0:4], (5,))", "T.match", "region of shape (4) cannot match (5)"),
    ("T.Buffer(4, 'int8', A.data)", "T.Buffer", "cannot share the memory"),
    ("T.Buffer(4, data=h)", "T.Buffer", "that of another buffer"),
    ("T.Buffer(4, elem_offset=1)", "T.Buffer", "elem_offset"),
    ("T.axis.S(4, 0)", "T.axis", "belongs directly in a T.block"),
    (BLOCK + "v = T.axis.remap('S', [0])", "T.axis", "takes loop variables"),
    (BLOCK + "v = T.axis.remap('SX', [0, 0])", "T.axis", "an S or an R for each of 2"),
    (BLOCK + "T.where(True)\n T.where(False)", "T.where(False)", "one T.where"),
    (BLOCK + "with T.init():\n  pass\n T.init()", "T.init()", "one T.init"),
    (BLOCK + "T.reads(0)", "T.reads", "take parts of buffers"),
    ("R.output()", "R.output", "with @R.function"),
]
MODULE = "@I.ir_module\nclass M:\n"
IN_SCRIPTS = [
    ("@R.function\ndef f(x):\n return x", "x", "the parameter x needs an annotation"),
    ("@R.function\ndef f(*x):\n return x", "def f", "parameters go by position"),
    ("@R.function\ndef f(x: R.Tensor(3)):\n return x", "R.Tensor", "a tuple or a list, not int"),
    ("@R.function\ndef f(x: R.Shape(ndim='1')):\n return x", "R.Shape", "must be an integer"),
    ("@R.function\ndef f(x: R.Shape(['n + 1'])):\n return x", "def f", "n is not defined here"),
    ("@R.function\ndef f(x: R.Shape) -> R.Tensor:\n return x", "def f", "declared a tensor"),
    ("@R.function\ndef f(x: R.Tensor(vdevice='a:b')):\n pass", "R.Tensor", "names no device"),
    ("@R.function(fast=True)\ndef f():\n pass", "R.function", "'fast'"),
    ("@R.function\nclass M:\n pass", "class", "@R.function cannot decorate M"),
    ("@T.prim_func\ndef f(x: int):\n pass", "x: int", "a parameter is a T.Buffer"),
    ("@T.prim_func\ndef f() -> T.int32:\n pass", "T.int32", "returns nothing"),
    (
        "@T.prim_func(private=True)\ndef f():\n T.func_attr({'global_symbol': 'g'})",
        "def f",
        "a private function cannot have a global_symbol",
    ),
    (MODULE + " @R.function\n def f():\n  return M.g()", "M.g", "M has no function g"),
    (
        MODULE + " I.module_global_infos({'vdevice': [I.vdevice('llvm')]})\n"
        " @R.function\n def f(x: R.Tensor(vdevice='cuda')):\n  return x",
        "R.Tensor",
        "lists no device 'cuda'",
    ),
    ("x = 1\ny = (", "(", "never closed"),
    ("import missing_module", "import", "ModuleNotFoundError"),
]
CASES = [
    *((GRAPH + textwrap.indent(body, " "), *rest) for body, *rest in IN_GRAPHS),
    *((LOOPS + textwrap.indent(body, " "), *rest) for body, *rest in IN_LOOPS),
    *IN_SCRIPTS,
]


@pytest.mark.parametrize(("text", "marked", "reason"), CASES, ids=[case[2] for case in CASES])
def test_a_mistake(text, marked, reason):
    with pytest.raises(DiagnosticError) as caught:
        from_source(text)
    *message, line, carets = str(caught.value).splitlines()
    assert reason in "".join(message)
    assert line[carets.index("^") :].startswith(marked)


def test_the_caret_stands_under_its_place_after_tabs_and_wide_bytes():
    with pytest.raises(DiagnosticError) as caught:
        from_source("@R.function\r\ndef f(größe: R.Tensor):\r\n\treturn größe + other\r\n")
    assert str(caught.value).splitlines() == [
        "<script>:3:17: other is not defined",
        " 3 |     return größe + other",
        "   |                    ^^^^^",
    ]


def test_an_error_in_a_file_names_the_file_even_while_python_reads_an_annotation():
    with pytest.raises(DiagnosticError, match=r"test_errors.py:\d+:18: ndim cannot be -2\n.*def f"):

        @R.function
        def f(x: R.Tensor(ndim=-2)):
            return x


def test_an_error_in_a_macro_shows_the_macro_and_one_in_python_keeps_its_cause():
    @T.macro
    def broken(by):
        T.evaluate(1 // by)

    with pytest.raises(DiagnosticError, match=r"T.evaluate\(1 // by\)") as caught:

        @T.prim_func
        def f():
            broken(0)

    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(ModelError, match="the macro broken belongs in the body"):
        broken(1)


def test_the_check_can_be_waived_for_a_function_a_module_or_a_text():
    impure = " @R.function{}\n def f():\n  return R.print()"
    waiver = "(check_well_formed=False)"
    for text, is_checked in [
        (impure.format(waiver), True),
        (MODULE + impure.format(waiver), True),
        (f"@I.ir_module{waiver}\nclass M:\n" + impure.format(""), True),
        (MODULE + impure.format(""), False),
    ]:
        assert "R.print" in from_source(text, check_well_formed=is_checked).script()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x = 1", "defines nothing"),
        ("\0", "null bytes"),
        ("x = " + "(" * 500, "too many nested"),
        (GRAPH + " return x" + " + x" * 900, "nested too deeply"),
        (GRAPH + " return x" + " + x" * 100_000, "Python cannot read this"),
    ],
    ids=lambda value: value[:20],
)
def test_text_that_cannot_be_a_script_is_refused_briefly(text, reason):
    with pytest.raises(DiagnosticError, match=reason) as caught:
        from_source(text)
    assert len(str(caught.value)) < 600
