"""`Rewriter`, the base of most graph passes, which visits each binding of each graph function."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.scoped_tables import scoped
from tensel.ir.span import Span
from tensel.ir.transform import Pass
from tensel.ir.traversal import rewrite
from tensel.relax.analysis.variables import used_vars


class Rewriter(relax.PyExprMutator):
    """Replaces the value of each binding by the result of `rewrite`, which subclasses define.

    A binding whose value becomes a variable or a constant is dropped, and its uses are replaced.
    """

    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        # A table for subclasses, scoped so that it holds only entries from dominating bindings.
        self.seen: dict[Hashable, Any] = {}

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        """The value to bind instead. Its operands are rewritten already."""
        return value

    def visit_call_(self, op: relax.Call) -> relax.Expr:
        return self._rebuild(op)  # Its struct info cannot change unless an operand does.

    def apply(self, names: Iterable[str] | None = None) -> IRModule:
        """Rewrites the named graph functions in that order, or all, and returns the new module."""
        module = self.builder_.get()
        for name in dict(module.definitions) if names is None else names:
            if isinstance(module[name], relax.Function):
                self.builder_.update_func(name, self.visit_expr(module[name]))
        return module

    def visit_with_new_scope(self, expr: Any, params: list[relax.Var] | None = None) -> relax.Expr:
        outer = self.seen
        if params is not None:
            self.seen = {}
        with scoped(self.seen):
            result = super().visit_with_new_scope(expr, params)
        self.seen = outer
        return result

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        if isinstance(binding.value, relax.Function):
            super().visit_var_binding_(binding)
            return
        value = self.visit_expr(binding.value)
        if (replacement := self.rewrite(value)) is not value:
            value = self.builder_.normalize(with_span(replacement, value.span))
        is_local = isinstance(binding.var, relax.DataflowVar)
        if isinstance(value, relax.Var | relax.Constant) and (
            is_local or not isinstance(value, relax.DataflowVar)
        ):
            self.set_var_remap(binding.var, value)
        else:
            self.rebind(binding, value)

    def source_of(self, expr: relax.Expr) -> relax.Expr:
        """What computes `expr`, if its operands are still in scope; otherwise `expr` itself."""
        value = self.lookup_binding(expr)
        if value is None:
            return expr
        if isinstance(expr, relax.DataflowVar):
            return value
        operands = used_vars(value) if isinstance(value, relax.Call | relax.Tuple) else None
        is_visible = operands is not None and not any(
            isinstance(v, relax.DataflowVar) for v in operands
        )
        return value if is_visible else expr


def rank_of(expr: relax.Expr) -> int:
    """The rank of a tensor or shape; -1 if it is unknown or `expr` is neither."""
    return int(getattr(expr.struct_info, "ndim", -1))


def dtype_of(expr: relax.Expr) -> str:
    """The dtype of `expr`, or "" if it is unknown or `expr` has none."""
    return str(getattr(expr.struct_info, "dtype", ""))


def with_span(expr: relax.Expr, span: Span | None) -> relax.Expr:
    """Gives the new calls in `expr` the span of the call that they replace, for error messages."""

    def skip_if_normalized(node: Any) -> Any:
        return None if isinstance(node, relax.Expr) and node.struct_info_ is None else node

    def set_span(node: Any) -> Any:
        return node.replace(span=span) if isinstance(node, relax.Call) and not node.span else node

    return expr if span is None else rewrite(expr, set_span, before=skip_if_normalized)


class RewritePass(Pass):
    """A pass that is one rewriter, which takes no settings."""

    rewriter: type[Rewriter]

    def transform(self, module: IRModule) -> IRModule:
        return self.rewriter(module).apply()
