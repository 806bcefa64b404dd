"""Portable loop nests, for operators that no tensor expression can define.

Sorting, elimination, scans and ordered scatters are sequential by nature, so their definitions are
written loop by loop. Such a definition says which iterations are independent, and nothing about how
a processor should run them. A back end's template writes the same algorithm into its own subclass
of `PortableNest`, which maps those iterations to threads and vector lanes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tensel import te
from tensel.ir.traversal import nodes_in
from tensel.relax.op.definition import Operator, per_output
from tensel.te.tensor import extern
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Var, as_expr
from tensel.tir.stmt import ForKind, Stmt


class PortableNest(NestBuilder):
    """A nest builder that never vectorises a loop."""

    def variable(self, name: str, initial: ExprLike) -> PrimExpr:
        """A scalar for the rest of the scope. Each use reads it anew, and `assign` changes it."""
        value = as_expr(initial, "int64")
        scalar = self.allocate([], value.dtype, name)[()]
        self.assign(scalar, value)
        return scalar

    def tasks(self, extent: ExprLike, name: str) -> AbstractContextManager[Var]:
        """The outer loop over independent problems, such as the rows to sort."""
        return self.loop(extent, name, ForKind.PARALLEL)

    @contextmanager
    def rows(self, shape: Sequence[ExprLike]) -> Iterator[list[Var]]:
        """A `grid` whose last loop has independent iterations, so a back end may vectorise it."""
        with self.grid(shape) as indices:
            yield indices


class NestOperator(Operator):
    """An operator whose definition is a loop nest that back ends can reuse."""

    def write(self, *args: Any, **_: Any) -> None:
        """Takes an empty `PortableNest`, the result and the operands, and writes the loops.

        The result is a `te.Tensor` to fill, or with several outputs a tuple of them.
        """
        raise NotImplementedError

    def compute(self, *args: Any, **_: Any) -> Any:
        return self.compute_with(PortableNest(), *args)

    def compute_with(
        self, nest: PortableNest, shape: Any, *args: Any, **options: Any
    ) -> te.Tensor | Any:
        """`compute`, written into a back end's nest. `write` also gets the back end's `options`."""
        count, tensors = self.outputs(), [x for x in nodes_in(args) if isinstance(x, te.Tensor)]
        shapes = [shape] if count is None else shape
        dtypes = per_output(count, self.result_dtype(*(x.dtype for x in tensors)))

        def body(*results: te.Tensor) -> Stmt:
            self.write(nest, results[0] if count is None else results, *args, **options)
            return nest.finish()

        results = extern(zip(shapes, dtypes, strict=True), body, "result")
        return results[0] if count is None else results
