"""Relay's text parses to the program that was printed, and mistakes in it are shown."""

import base64
import json
import random
import struct

import numpy as np
import pytest

import tensel
from tensel import ir, relay, tir
from tensel.error import DiagnosticError, ModelError
from tensel.relay.prelude import Prelude

NAMES = ["x", "x", "", "_", "1", "input.1", "a/b", 'q"\\', "ü", "fn"]
NUMBERS = [0, -0.0, 1.5, -1e20, 1e-5, np.inf, -np.inf, np.nan]
MODULE = Prelude().mod
_, CONS, NIL = MODULE.get_type("List")


class Programs:
    """Draws well-scoped expressions, which need not have a type, with shared nodes."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.symbols = [tir.Var("n", "int32"), tir.SizeVar("n", "int64")]

    def several(self, draw, *args):
        return [draw(*args) for _ in range(self.rng.randrange(3))]

    def type(self, params, depth=2):
        pick, n = self.rng.choice, self.rng.choice(self.symbols)
        leaves = [*params, relay.TensorType(self.several(pick, [3, relay.Any(), n, n * 2]), "int8")]
        if not depth:
            return pick(leaves)
        part, parts = self.type(params, depth - 1), self.several(self.type, params, depth - 1)
        compound = relay.TupleType(parts), relay.FuncType(parts, part), relay.RefType(part)
        return pick([*leaves, *compound, CONS.belong_to(part)])

    def var(self, params):
        return relay.Var(self.rng.choice(NAMES), self.rng.choice([None, self.type(params)]))

    def constant(self):
        pick = self.rng.choice
        return pick(
            [
                relay.const(pick(NUMBERS), pick(["float32", "float64", "bfloat16"])),
                relay.const(pick([-128, 0, 127]), pick(["int8", "int32", "int64"])),
                relay.const(pick([True, [1, 2], [[0.5]]])),
                relay.const(2**64 - 1, "uint64"),
            ]
        )

    def function(self, scope, params, depth):
        own = self.several(lambda: relay.TypeVar(self.rng.choice(["a", "List", "int32", "0"])))
        params = params + own
        inputs = self.several(self.var, params)
        attrs = dict(self.several(self.rng.choice, [("a.b", 1), ("c d", ["e", None, -0.5])]))
        result = self.rng.choice([None, self.type(params)])
        return relay.Function(inputs, self.expr(scope + inputs, params, depth), result, own, attrs)

    def expr(self, scope, params, depth):
        """`scope` has the variables in scope, and gains each node that is drawn, to be shared."""
        pick = self.rng.choice
        if not depth or self.rng.random() < 0.15:
            return pick([*scope, *scope, self.constant(), relay.GlobalVar(pick(NAMES)), CONS, NIL])

        def part(*bound):
            return self.expr([*scope, *bound] if bound else scope, params, depth - 1)

        def clause():
            fields = [relay.PatternTuple([relay.PatternVar(var)]), relay.PatternConstructor(NIL)]
            return relay.Clause(relay.PatternConstructor(CONS, fields), part(var))

        var = self.var(params)
        draws = [
            lambda: part() + part(),
            lambda: relay.clip(part(), -np.inf, 1e-5),
            lambda: relay.reshape(part(), [-1, pick(self.symbols)]),
            lambda: relay.nn.conv2d(part(), part(), pick([1, 2]), data_layout="NHWC"),
            lambda: relay.Tuple(self.several(part)),
            lambda: relay.TupleGetItem(relay.TupleGetItem(relay.Tuple([part()]), 0), 1),
            lambda: relay.Call(part(), self.several(part), None, self.several(self.type, params)),
            lambda: relay.Let(var, part(), part(var)),
            lambda: relay.Let(var, self.function([*scope, var], params, depth - 1), part(var)),
            lambda: relay.If(part(), part(), part()),
            lambda: relay.Match(part(), [clause()], pick([True, False])),
            lambda: self.function(scope, params, depth - 1),
            lambda: relay.RefWrite(relay.RefCreate(part()), relay.RefRead(part())),
        ]
        scope.append(pick(draws)())
        return scope[-1]


def test_random_programs_parse_back():
    for seed in range(150):
        programs = Programs(seed)
        program = programs.expr([programs.var([])], [], 4)
        parsed = relay.parse_expr(program.astext(), MODULE)
        ir.assert_structural_equal(parsed, program, map_free_vars=True)
        assert str(parsed) == str(program), seed  # Equality alone ignores which nodes are shared.


def test_the_prelude_parses_back_with_its_types():
    assert "/* ty=List[A] */" in str(MODULE)
    for text in MODULE.astext(), str(MODULE):
        ir.assert_structural_equal(relay.fromtext(text), MODULE)


def test_any_depth_parses():
    program = x = relay.var("x")
    for _ in range(1500):
        program = relay.If(x, relay.Let(relay.var("y"), x, program), x)
    ir.assert_structural_equal(relay.parse_expr(program.astext()), program, map_free_vars=True)


def test_handwritten_syntax_runs():
    module = relay.parse("""
        #[version = "0.0.5"]
        def @main(%n: int32, %v: Tensor[(k, 2 * 1), float32]) { // Uses what is defined below.
          %0 = ref(1 + 2 * 3 - -4 / 2); /* A /* nested */ comment. */
          ref_write(%0, ref_read(%0) + @length(More(More(End))));
          (if (%n < 0) { -%n } else if (%n == 0) { 0 } else { %0^ }, sum(%v, axis=[0]))
        }
        def @length(%c: Chain) -> int32 { match (%c) { More(%c) => 1 + @length(%c), End => { 0 } } }
        type Chain { More(Chain[]), End, }
    """)
    model = tensel.compile(module)
    assert [model(n, [[1.0, 2.0]])[0] for n in (-3, 0, 5)] == [3, 0, 11]


def test_a_module_and_constants_can_be_given():
    given = relay.parse("def @twice(%x: Tensor[(2), int32]) { %x + %x }")
    table = {"relay.Constant": [relay.const([1, 2])]}
    module = relay.parse("def @main() { @twice(meta[relay.Constant][0]) }", "text", given, table)
    assert tensel.compile(module)().tolist() == [2, 4] and "main" not in given


def test_tensors_that_tvm_stored_are_read():
    header = struct.pack("<QQiiiBBHqq", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 0, 16, 1, 2, 4)
    blob = header + struct.pack("<hh", 5, -6)
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]},
        {"type_key": "Array", "data": [3]},
        {"type_key": "relay.Constant", "attrs": {"data": "0", "span": "0"}},
    ]
    stored = {"root": 1, "nodes": nodes, "b64ndarrays": [base64.b64encode(blob).decode()]}
    constant = relay.parse_expr(f"meta[relay.Constant][0]\n#[metadata]\n{json.dumps(stored)}")
    np.testing.assert_array_equal(constant.array, np.int16([5, -6]), strict=True)
    saved = relay.save_param_dict({"w": constant.array, "ü": np.array(True)})
    assert blob in saved and relay.load_param_dict(saved)["ü"].tolist() is True
    assert relay.load_param_dict(saved)["w"].tolist() == [5, -6]
    with pytest.raises(ModelError, match="cut short"):
        relay.load_param_dict(saved[:-1])


def test_an_error_shows_its_line():
    with pytest.raises(DiagnosticError) as error:
        relay.parse("def @f(%x: int32) {\n  add(%x, %yy)\n}", "f.rly")
    assert (
        str(error.value) == "f.rly:2:11: %yy is not defined\n      add(%x, %yy)\n              ^^^"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @f() { 1", "expected '}', but found the end of the text"),
        ("def @f() { (1 2) }", "expected ',' or '\\)'"),
        ("def @f() { @g() }", "@g is not defined"),
        ("def @f() { 1 } def @f() { 2 }", "@f is defined twice"),
        ("def @f() { if (True) { let %x = 1; %x } else { %x } }", "%x is not defined"),
        ("def @f() { %0 = exp(%0); %0 }", "%0 is defined in terms of itself"),
        ("def @f() { expo(1f) }", "expo is neither an operator nor a constructor"),
        ("def @f() { (exp, 1) }", "exp must be called"),
        ("def @f() { sum(1, axes=[0]) }", "ReduceAttrs has no field 'axes'"),
        ("def @f() { 128i8 }", "128 is out of the range of int8"),
        ("def @f() { 1e39f }", "out of the range of float32"),
        ("def @f(%x: Lisp) { %x }", "unknown type Lisp"),
        ("def @f() { meta[relay.Constant][0] }", "the metadata has no"),
        ("def @f() {\n 1 + 1f }", "type error in @f at from_string:2"),
        ("type A { B } type C { B }", "the constructor B is defined twice"),
        ("/* /* */", "a comment is not closed"),
        ('#[version = "9"]', "only version 0.0.5"),
        ("#[metadata] {", "the metadata cannot be read"),
        ("def @f(%x: " + "(" * 2000, "nests too deeply"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes(text, message):
    with pytest.raises(DiagnosticError, match=message):
        relay.parse(text)
