"""Symbolic arithmetic: simplifies scalar expressions, bounds them and proves conditions on them.

Integer expressions are converted to a normal form, a polynomial whose unknowns are variables and
opaque operations such as `x // 8`. Like terms then cancel without any rule, and a comparison is a
question about the sign of one polynomial. Every answer is sound, but may be "unknown".

Read `analyzer.py` first for the interface, and `polynomial.py` for the normal form. Then:

- `simplifier.py` walks an expression, and `integers.py` converts to polynomials and back.
- `algebra.py` and `recombine.py` hold the rules for `//`, `%`, `min` and `max`.
- `comparisons.py`, `logic.py`, `floats.py`, `bitwise.py` and `vectors.py` hold the other rules.
- `knowledge.py` stores assumptions, and `prover.py` proves inequalities from them.
- `intervals.py` and `congruence.py` are the abstract domains of ranges and of divisibility.
"""

from tensel.arith.analyzer import Analyzer, ConstIntBound
from tensel.arith.congruence import ModularSet
from tensel.importing import lazy

__all__ = ["Analyzer", "ConstIntBound", "ModularSet"]

lazy.explain_missing(__name__)
