"""Identities that mean something only to the pass `Gradient`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator
from tensel.relax.op.terms import Term


class Mark(Operator):
    """It vanishes at legalisation. Until then, no pass merges what is computed from either side."""

    like = 0

    def decompose(self, builder: Any, x: Expr) -> Expr:
        return x

    def evaluate(self, x: np.ndarray) -> Any:
        return x

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return g


class NoGrad(Mark, name="grad.no_grad"):
    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return None


class StartCheckpoint(Mark, name="grad.start_checkpoint"):
    pass


class EndCheckpoint(Mark, name="grad.end_checkpoint"):
    pass


def no_grad(input: Expr) -> Call:
    """The tensor itself, as a constant for `Gradient`. From a gradient rule, it means zeros."""
    return NoGrad().call(input)


def start_checkpoint(input: Expr) -> Call:
    """The tensor itself. What is computed from it is not kept for the backward pass.

    That holds up to `end_checkpoint`. The backward pass computes those values again from `input`.
    """
    return StartCheckpoint().call(input)


def end_checkpoint(input: Expr) -> Call:
    """The tensor itself, which is kept for the backward pass: see `start_checkpoint`."""
    return EndCheckpoint().call(input)
