"""Simplification of scalar expressions, and proofs about them."""

from tensel.arith.analyzer import Analyzer, ConstIntBound
from tensel.arith.congruence import ModularSet

__all__ = ["Analyzer", "ConstIntBound", "ModularSet"]
