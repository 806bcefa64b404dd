"""Simplification of integer expressions, and proofs about them."""

from tensel.arith.analyzer import Analyzer

__all__ = ["Analyzer"]
