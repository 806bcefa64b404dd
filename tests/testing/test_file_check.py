import pytest

from tensel import tir
from tensel.error import ArgumentError
from tensel.testing import check_expr_ir, check_ir

i, j = tir.Var("i", "int32"), tir.Var("j", "int32")
A, B = tir.decl_buffer((8, 4), "int32", "A"), tir.decl_buffer(8, "int32", "B")
INNER = tir.For(j, 0, 4, tir.ForKind.SERIAL, tir.BufferStore(A, i * j, [i, j]))
NEST = tir.For(i, 0, 8, tir.ForKind.SERIAL, tir.SeqStmt([INNER, tir.BufferStore(B, 7, [i])]))


def pattern(directives):
    return "\n".join(f"  # CHECK{directive}" for directive in directives.split("|"))


@pytest.mark.parametrize(
    "directives",
    [
        ": for i in range(8):|: B[i] = 7",
        ": A[i, j] = i * j",
        ": for i|-NEXT: for j|-NEXT: A[i, j]|-NEXT: B[i]",
        ": for j|-SAME: range|-SAME: 4",
        "-NOT: while",
        ": A[i, j]|-NOT: for",
        ": for j|-NOT: B[i]|: A[i, j]",
        "-DAG: B[i]|-DAG: for j|-DAG: for i",
        "-DAG: for j|-DAG: for i|-NEXT: A[i, j]",
        "-DAG: for|-DAG: for|-NOT: for",
        "-COUNT-2: for|-NOT: for",
        "-COUNT-1: for|-NEXT: for j",
    ],
)
def test_a_pattern_that_holds_passes(directives):
    check_ir(NEST, pattern(directives))


@pytest.mark.parametrize(
    ("directives", "problem", "marked"),
    [
        (": for j|: for i", "not found", "for j"),
        (": for i|: A.i, j.", "not found", "for i"),
        (": B[i]|: B[i]", "not found", "B[i]"),
        (": for i|-NEXT: A[i, j]", "not on the next", "A[i, j]"),
        (": for i|-NEXT: range(8)", "not on the next", "for i"),
        (": for i|-NEXT: while", "not found", "for i"),
        (": for i|-SAME: range(4)", "not on the same", "for j"),
        ("-NOT: for j", "found on", "for j"),
        (": for i|-NOT: B[i]", "found on", "B[i]"),
        (": for j|-DAG: B[i]|-DAG: for i", "not found", "for j"),
        (": for i|-DAG: for|-DAG: for", "not found", "for i"),
        ("-DAG: B[i]|-DAG: for i|: A[i, j]", "not found", "B[i]"),
        (": for i|-COUNT-2: for", "only 1 of 2", "for i"),
    ],
)
def test_a_failure_shows_the_directive_and_marks_its_place(directives, problem, marked):
    with pytest.raises(AssertionError) as failure:
        check_ir(NEST, pattern(directives))
    directive, reason, *lines = str(failure.value).split("\n")
    assert directive == "CHECK" + directives.split("|")[-1]
    assert problem in reason
    assert [line[2:] for line in lines] == NEST.script().split("\n")
    assert [marked in line for line in lines if line.startswith(">")] == [True]


@pytest.mark.parametrize("after", [": B[i]", "-DAG: B[i]|-DAG: A[i, j]", "-NOT: while|: B[i]"])
def test_a_text_is_forbidden_up_to_the_next_match(after):
    with pytest.raises(AssertionError, match="CHECK-NOT: for j"):
        check_ir(NEST, pattern(f": for i|-NOT: for j|{after}"))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("for i", "no directive"),
        ("CHECK: for i", "no directive"),
        ("# CHECK-LATER: for", "CHECK-LATER is not a directive"),
        ("# CHECK-COUNT-0: for", "CHECK-COUNT-0 is not a directive"),
        ("# CHECK: for\n# CHECK-NOT for", "CHECK-NOT needs a colon"),
        ("# CHECK:  ", "and then a text"),
    ],
)
def test_a_pattern_that_would_check_nothing_is_refused(text, problem):
    with pytest.raises(ArgumentError, match=problem):
        check_ir(NEST, text)


def test_text_is_checked_as_it_is_and_other_things_are_refused():
    check_ir("one\ntwo", "a remark\n#CHECK: one\n# CHECK-NEXT: two")
    with pytest.raises(ArgumentError, match="not NoneType"):
        check_ir(None, "# CHECK-NOT: for")


def test_an_expression_must_hold_a_text():
    check_expr_ir((i + j) * 2, "(i + j) *")
    with pytest.raises(AssertionError, match=r"CHECK: j \+ i\nnot found.*\n> \(i \+ j\) \* 2"):
        check_expr_ir((i + j) * 2, "j + i")
    with pytest.raises(ArgumentError, match="no text"):
        check_expr_ir(i, "")
