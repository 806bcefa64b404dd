"""Relay's own passes, as programs before and after."""

import pytest

from tensel import IRModule, relay
from tensel.error import DiagnosticError
from tensel.ir import assert_structural_equal
from tensel.relay import transform
from tensel.relay.testing import count_ops
from tensel.relay.testing.temp_op_attr import TempOpAttr


def main(body):
    return relay.parse(f"def @main(%x: int32) {{ {body} }}")


@pytest.mark.parametrize(
    ("rewrite", "before", "after"),
    [
        (
            transform.FoldConstant(),
            "let %c = (1 + 2, 5); if (%c.0 * 2 > ndarray_size(%x)) { %x * %c.0 } else { %x }",
            "%x * 3",
        ),
        (transform.FoldConstant(), "let %r = ref(1); (%x, %r := 2).0 + %r^", None),
        (
            transform.DeadCodeElimination(),
            "let %r = ref(%x); let %a = -%x; let %b = -%a; %r := 1; %r^",
            "let %r = ref(%x); %r := 1; %r^",
        ),
        (
            transform.DeadCodeElimination(inline_once=True),
            "let %r = ref(1); let %old = %r^; let %a = -%x; %r := 2; %a + %old",
            "let %r = ref(1); let %old = %r^; %r := 2; -%x + %old",
        ),
        (
            transform.ToANormalForm(),
            "let %r = ref(%x); %0 = %r^; ((%r := %x * %x; %0), if (%x < %x) { -%0 } else { %0 })",
            """let %r = ref(%x); let %a = %x * %x; let %b = %r := %a; let %c = %r^;
               let %d = %x < %x;
               let %e = if (%d) { let %f = -%c; %f } else { %c }; let %g = (%c, %e); %g""",
        ),
        (
            transform.ToGraphNormalForm(),
            "let %a = -%x; let %r = ref(%a); let %b = %r^; let %c = %a + %b; %r := %c; %c",
            "%0 = -%x; let %r = ref(%0); let %b = %r^; %1 = %0 + %b; %r := %1; %1",
        ),
    ],
)
def test_rewrites(rewrite, before, after):
    assert_structural_equal(rewrite(main(before)), main(after or before))


def test_a_constant_call_that_fails_is_not_folded():
    before = main('%x + (1 + 1) + take(expand_dims(1, axis=0), 5, mode="fast")')
    after = transform.FoldConstant()(before)
    assert count_ops(after["main"]) == {"add": 2, "take": 1, "expand_dims": 1}


def test_equal_calls_are_merged_only_within_a_branch():
    before = main("if (%x + 1 > %x + 1) { %x / 0 } else { %x / 0 + (%x + 2) }")
    after = transform.EliminateCommonSubexpr()(before)
    assert count_ops(after["main"]) == {"add": 3, "greater": 1, "divide": 2}


def test_unused_functions_are_removed():
    module = relay.parse("def @a() { 1 } def @b() { @a() } def @c() { @b() } def @main() { @b() }")
    kept = transform.RemoveUnusedFunctions()(module)
    assert [name for name, _ in kept.definitions] == ["a", "b", "main"]


def test_legalize():
    def by_subtraction(attrs, args, types):
        return relay.const(0, types[-1].dtype) - args[0]

    with TempOpAttr("negative", "FTVMLegalize", by_subtraction):
        assert_structural_equal(transform.Legalize()(main("-(-%x)")), main("0 - (0 - %x)"))


def test_spans_are_lines_of_the_text():
    x = relay.var("x", "float32")
    module = IRModule.from_expr(relay.log(relay.exp(x) + relay.const(1)))
    assert "add" in str(module).splitlines()[2]
    with pytest.raises(DiagnosticError, match="at GeneratedSource:3: add cannot take"):
        transform.AnnotateSpans()(module)


def test_local_inference_types_its_argument():
    call = relay.exp(relay.var("x", shape=(2,)))
    assert transform.InferTypeLocal(call) == call.checked_type == relay.TensorType((2,))
