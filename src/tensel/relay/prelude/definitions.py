"""The standard data types and functions."""

from __future__ import annotations

from typing import Any

from tensel.ir.module import IRModule
from tensel.ir.type import GlobalTypeVar, TupleType, TypeVar
from tensel.relay import op
from tensel.relay.adt import Constructor, TypeData
from tensel.relay.expr import Expr, If, Tuple, TupleGetItem, const
from tensel.relay.prelude.library import Library, arrow, fn, match
from tensel.relay.ty import scalar_type

A, B, C = TypeVar("A"), TypeVar("B"), TypeVar("C")
List, Option, Tree, Nat = map(GlobalTypeVar, ("List", "Option", "Tree", "nat"))
INT = scalar_type("int32")


def _data(module: IRModule, name: GlobalTypeVar, params: list[TypeVar], **cases: Any) -> Any:
    constructors = [Constructor(case, inputs, name) for case, inputs in cases.items()]
    module[name] = TypeData(name, params, constructors)
    return constructors


def _if_zero(n: Expr, then: Expr, otherwise: Expr) -> If:
    return If(op.equal(n, const(0)), then, otherwise)


def define_prelude(module: IRModule) -> None:
    at = Library(module)
    at.define("id", [A, A], lambda x: x)
    at.define(
        "compose", [arrow(B, C), arrow(A, B), arrow(A, C)], lambda f, g: fn(lambda x: f(g(x)))
    )
    at.define("flip", [arrow(A, B, C), arrow(B, A, C)], lambda f: fn(lambda b, a: f(a, b)))
    at.define(
        "iterate",
        [arrow(A, A), INT, arrow(A, A)],
        lambda f, n: _if_zero(n, fn(lambda x: x), at.compose(f, at.iterate(f, n - const(1)))),
    )
    cons, nil = _data(module, List, [A], Cons=[A, List(A)], Nil=[])
    _define_access(at, cons, nil)
    _define_folds(at, cons, nil)
    _define_unfolds(at, cons, nil)
    _define_trees(at)


def _define_access(at: Library, cons: Constructor, nil: Constructor) -> None:
    at.define("hd", [List(A), A], lambda xs: match(xs, (cons, lambda x, rest: x), complete=False))
    at.define(
        "tl", [List(A), List(A)], lambda xs: match(xs, (cons, lambda x, rest: rest), complete=False)
    )
    at.define(
        "nth",
        [List(A), INT, A],
        lambda xs, n: _if_zero(n, at.hd(xs), at.nth(at.tl(xs), n - const(1))),
    )
    at.define(
        "update",
        [List(A), INT, A, List(A)],
        lambda xs, n, v: _if_zero(
            n, cons(v, at.tl(xs)), cons(at.hd(xs), at.update(at.tl(xs), n - const(1), v))
        ),
    )
    at.define(
        "zip",
        [List(A), List(B), List(TupleType([A, B]))],
        lambda xs, ys: match(
            xs,
            (
                cons,
                lambda x, xt: match(
                    ys,
                    (cons, lambda y, yt: cons(Tuple([x, y]), at.zip(xt, yt))),
                    (nil, lambda: nil()),
                ),
            ),
            (nil, lambda: nil()),
        ),
    )


def _define_folds(at: Library, cons: Constructor, nil: Constructor) -> None:
    def cases(xs: Expr, empty: Expr, step: Any) -> Expr:
        return match(xs, (cons, step), (nil, lambda: empty))

    at.define(
        "foldl",
        [arrow(A, B, A), A, List(B), A],
        lambda f, acc, xs: cases(xs, acc, lambda x, rest: at.foldl(f, f(acc, x), rest)),
    )
    at.define(
        "foldr",
        [arrow(A, B, B), B, List(A), B],
        lambda f, acc, xs: cases(xs, acc, lambda x, rest: f(x, at.foldr(f, acc, rest))),
    )
    at.define(
        "foldr1",
        [arrow(A, A, A), List(A), A],
        lambda f, xs: match(
            xs,
            (cons, lambda x, rest: cases(rest, x, lambda y, more: f(x, at.foldr1(f, rest)))),
            complete=False,
        ),
    )
    at.define(
        "map",
        [arrow(A, B), List(A), List(B)],
        lambda f, xs: cases(xs, nil(), lambda x, rest: cons(f(x), at.map(f, rest))),
    )

    def keep(f: Expr, x: Expr, rest: Expr) -> Expr:
        return If(f(x), cons(x, at.filter(f, rest)), at.filter(f, rest))

    at.define(
        "filter",
        [arrow(A, scalar_type("bool")), List(A), List(A)],
        lambda f, xs: cases(xs, nil(), lambda x, rest: keep(f, x, rest)),
    )
    at.define(
        "length", [List(A), INT], lambda xs: at.foldl(fn(lambda n, x: n + const(1)), const(0), xs)
    )
    at.define("sum", [List(INT), INT], lambda xs: at.foldl(fn(lambda a, b: a + b), const(0), xs))
    at.define(
        "rev", [List(A), List(A)], lambda xs: at.foldl(fn(lambda acc, x: cons(x, acc)), nil(), xs)
    )
    at.define(
        "concat",
        [List(A), List(A), List(A)],
        lambda xs, ys: cases(xs, ys, lambda x, rest: cons(x, at.concat(rest, ys))),
    )

    def accumulate(f: Expr, acc: Expr, x: Expr) -> Expr:
        out = f(TupleGetItem(acc, 0), x)
        return Tuple([TupleGetItem(out, 0), cons(TupleGetItem(out, 1), TupleGetItem(acc, 1))])

    # Each result goes on the front, so those of `map_accuml` end up in reverse.
    types = [arrow(A, B, TupleType([A, C])), A, List(B), TupleType([A, List(C)])]
    at.define(
        "map_accumr",
        types,
        lambda f, init, xs: at.foldr(
            fn(lambda x, acc: accumulate(f, acc, x)), Tuple([init, nil()]), xs
        ),
    )
    at.define(
        "map_accuml",
        types,
        lambda f, init, xs: at.foldl(
            fn(lambda acc, x: accumulate(f, acc, x)), Tuple([init, nil()]), xs
        ),
    )


def _define_unfolds(at: Library, cons: Constructor, nil: Constructor) -> None:
    some, none = _data(at.module, Option, [A], **{"Some": [A], "None": []})
    types = [arrow(A, Option(TupleType([A, B]))), A, List(B)]
    at.define(
        "unfoldr",
        types,
        lambda f, seed: match(
            f(seed),
            (some, lambda step: cons(TupleGetItem(step, 1), at.unfoldr(f, TupleGetItem(step, 0)))),
            (none, lambda: nil()),
        ),
    )
    at.define("unfoldl", types, lambda f, seed: at.rev(at.unfoldr(f, seed)))


def _define_trees(at: Library) -> None:
    (rose,) = _data(at.module, Tree, [A], Rose=[A, List(Tree(A))])
    at.define(
        "tmap",
        [arrow(A, B), Tree(A), Tree(B)],
        lambda f, t: match(
            t, (rose, lambda x, subtrees: rose(f(x), at.map(fn(lambda s: at.tmap(f, s)), subtrees)))
        ),
    )
    at.define(
        "size",
        [Tree(A), INT],
        lambda t: match(
            t,
            (
                rose,
                lambda x, subtrees: at.foldl(fn(lambda n, s: n + at.size(s)), const(1), subtrees),
            ),
        ),
    )


def define_naturals(module: IRModule) -> None:
    """Peano's numbers, and the prelude's functions that count, on those."""
    define_prelude(module)
    at, cons = Library(module), module.get_type("List")[1]
    zero, successor = _data(module, Nat, [], Z=[], S=[Nat()])

    def cases(n: Expr, at_zero: Expr, step: Any) -> Expr:
        return match(n, (zero, lambda: at_zero), (successor, step))

    at.define("nat_double", [Nat(), Nat()], lambda n: at.nat_add(n, n))
    at.define(
        "nat_add",
        [Nat(), Nat(), Nat()],
        lambda m, n: cases(m, n, lambda p: successor(at.nat_add(p, n))),
    )
    at.define(
        "nat_nth",
        [List(A), Nat(), A],
        lambda xs, n: cases(n, at.hd(xs), lambda p: at.nat_nth(at.tl(xs), p)),
    )
    at.define(
        "nat_update",
        [List(A), Nat(), A, List(A)],
        lambda xs, n, v: cases(
            n, cons(v, at.tl(xs)), lambda p: cons(at.hd(xs), at.nat_update(at.tl(xs), p, v))
        ),
    )
    at.define(
        "nat_iterate",
        [arrow(A, A), Nat(), arrow(A, A)],
        lambda f, n: cases(n, fn(lambda x: x), lambda p: at.compose(f, at.nat_iterate(f, p))),
    )
