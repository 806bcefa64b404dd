"""Makes users' loop functions memory-safe: each index is proved to be in range, or is checked."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

from tensel import relax, tir
from tensel.arith import Analyzer
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.structural import exact_key
from tensel.ir.transform import Pass
from tensel.ir.traversal import map_children, rewrite, substitute, walk
from tensel.relax.op.shape_rules import as_template
from tensel.tir.analysis import conjuncts, reducing_variables, variables
from tensel.tir.data import DataTracker
from tensel.tir.draws import bind_draws
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import check_index, product
from tensel.tir.rewriting import replace_if_changed
from tensel.tir.stmt import sequence
from tensel.tir.widening import widen_indices


class CheckBounds(Pass):
    """Adds a run-time check for each index that cannot be proved to be in range.

    If the function's sizes alone decide whether an index fits, it is checked once, on entry.

    for i in range(n):              assert n <= 0 or n < m
        y[i] = x[i + 1]       ->    for i in range(n):
        z[i] = x[at[i]]                 y[i] = x[i + 1]
                                        z[i] = T.Let(T.check_index(at[i], m, ...), x[at[i]])

    Functions in `trusted` are skipped. Kernels that the compiler generates later are not checked.
    """

    def __init__(self, trusted: Container[Node] = ()) -> None:
        super().__init__()
        self._trusted = trusted

    def transform(self, module: IRModule) -> IRModule:
        builder = relax.BlockBuilder(module)
        for name, function in module.definitions:
            if isinstance(function, tir.PrimFunc) and function not in self._trusted:
                checker = _Checker(widen_indices(bind_draws(function)), module)
                if (checked := checker.result()) is not None:
                    builder.update_func(name, checked)
        return builder.get()


class _Checker:
    """Walks one loop function, with an analyzer that knows the enclosing loops and conditions."""

    def __init__(self, function: tir.PrimFunc, module: IRModule) -> None:
        self._function = function
        self._module = module
        self._data = DataTracker(function.body)
        self._analyzer = Analyzer()
        self._analyzer.assume_shape(dim for buffer in function.buffers for dim in buffer.shape)
        self._sizes = set(function.shape_vars)
        # The value of each block axis and let variable, in terms of the loop variables.
        self._definitions: dict[tir.Var, PrimExpr] = {}
        self._loops: dict[tir.Var, tir.Range] = {}
        self._enclosing_conditions = 0
        self._entry_checks: dict[Any, tir.AssertStmt] = {}

    def result(self) -> tir.PrimFunc | None:
        """The function with its checks, or None if it needs none."""
        body = self._visit(self._function.body)
        for check in reversed(self._entry_checks.values()):
            body = check.replace(body=body)
        return None if body is self._function.body else self._function.with_body(body)

    @contextmanager
    def _assuming(self, condition: PrimExpr) -> Iterator[None]:
        facts = [each for each in conjuncts(condition) if not self._data.contains_data(each)]
        count = 0 if is_constant(condition, 1) else 1
        self._enclosing_conditions += count
        with self._analyzer.constraint_scope(tir.all(*facts)):
            yield
        self._enclosing_conditions -= count

    def _visit_assuming(self, condition: PrimExpr, node: Any) -> Any:
        with self._assuming(condition):
            return None if node is None else self._visit(node)

    def _visit(self, node: Any) -> Any:
        match node:
            case tir.Buffer() | tir.IterVar() | tir.Call(intrinsic="address_of"):
                return node
            case tir.BufferLoad() | tir.BufferStore():
                return self._access(map_children(node, self._visit))
            case tir.Call(intrinsic="if_then_else", args=(condition, a, b)):
                parts = (
                    self._visit(condition),
                    self._visit_assuming(condition, a),
                    self._visit_assuming(~condition, b),
                )
                return replace_if_changed(node, args=parts)
            case tir.IfThenElse(condition=condition, then_case=a, else_case=b):
                cases = {
                    "then_case": self._visit_assuming(condition, a),
                    "else_case": self._visit_assuming(~condition, b),
                }
                return replace_if_changed(node, condition=self._visit(condition), **cases)
            case tir.AssertStmt(condition=condition) | tir.While(condition=condition):
                body = self._visit_assuming(condition, node.body)
                if isinstance(node, tir.AssertStmt):
                    node = replace_if_changed(node, values=tuple(map(self._visit, node.values)))
                return replace_if_changed(node, condition=self._visit(condition), body=body)
            case tir.For():
                return self._loop(node)
            case tir.BlockRealize():
                return self._block(node)
            case tir.LetStmt() if not self._data.contains_data(node.var):
                self._analyzer.bind(node.var, node.value)
                self._definitions[node.var] = substitute(node.value, self._definitions)
            case tir.Evaluate(value=tir.Call(op=relax.GlobalVar() as callee) as call):
                return self._call(callee.name_hint, call, map_children(node, self._visit))
        return map_children(node, self._visit)

    def _loop(self, loop: tir.For) -> tir.Stmt:
        domain, var = loop.domain, loop.loop_var
        bounds = {"min": self._visit(loop.min), "extent": self._visit(loop.extent)}
        self._loops[var] = substitute(domain, self._definitions)
        with self._analyzer.constraint_scope(
            True if self._data.contains_data(loop.min) else var >= loop.min
        ):
            if not self._data.contains_data(domain):
                self._analyzer.bind(var, domain)
            body = self._visit(loop.body)
        del self._loops[var]
        return replace_if_changed(loop, body=body, **bounds)

    def _block(self, realize: tir.BlockRealize) -> tir.Stmt:
        values = tuple(map(self._visit, realize.iter_values))
        for var, value in realize.bindings.items():
            self._definitions[var] = substitute(value, self._definitions)
            if not self._data.contains_data(value):
                self._analyzer.bind(var, value)
        block, predicate = realize.block, self._visit(realize.predicate)
        body, init = self._visit_assuming(realize.predicate, block.body), block.init
        if init is not None:
            init = self._init(realize, init)
        return replace_if_changed(
            realize,
            predicate=predicate,
            block=replace_if_changed(block, body=body, init=init),
            iter_values=values,
        )

    def _init(self, realize: tir.BlockRealize, init: tir.Stmt) -> tir.Stmt:
        """Checks a reduction's `init`, without assuming the ranges of the reduction loops.

        An `init` runs even if those loops are empty.
        """
        reduction_vars = reducing_variables(realize) & self._loops.keys()
        saved = self._analyzer, self._loops
        self._loops = {var: each for var, each in self._loops.items() if var not in reduction_vars}
        self._analyzer = Analyzer()
        self._analyzer.assume_shape(d for buffer in self._function.buffers for d in buffer.shape)
        facts: dict[tir.Var, tir.Range | PrimExpr] = {**self._loops, **self._definitions}
        for var, known in facts.items():
            if not self._data.contains_data(known):
                self._analyzer.bind(var, known)
        guards = [
            g for g in conjuncts(realize.predicate) if reduction_vars.isdisjoint(variables(g))
        ]
        checked: tir.Stmt = self._visit_assuming(tir.all(*guards), init)
        self._analyzer, self._loops = saved
        return checked

    def _is_proved(self, index: PrimExpr, size: PrimExpr) -> bool:
        def hide(node: Any) -> Any:
            """Replaces data with an unknown, but keeps clamps and remainders, which bound it."""
            if isinstance(node, tir.Min | tir.Max | tir.FloorMod | tir.Cast) and dtypes.is_integer(
                node.dtype
            ):
                return None
            return tir.Var("data", node.dtype) if self._data.contains_data(node) else node

        if isinstance(index, tir.Ramp):
            ends = index.base, index.base + index.stride * (index.lanes - 1)
            return all(self._is_proved(end, size) for end in ends)
        if index.dtype != "int64" or self._data.contains_data(size):
            return False
        plain = rewrite(index, before=hide)
        return self._analyzer.can_prove((plain >= 0) & (plain < size))

    def _check_on_entry(self, index: PrimExpr, size: PrimExpr, message: str) -> bool:
        """Adds a check on entry, if the function's sizes alone decide whether the index fits."""
        index, loops = substitute(index, self._definitions), self._loops
        if self._enclosing_conditions or self._data.contains_data([index, size, *loops.values()]):
            return False
        analyzer = Analyzer()
        analyzer.assume_shape(self._sizes)
        span = analyzer.range_over(index, loops)
        if span is None or not self._sizes.issuperset(variables([span, size, *loops.values()])):
            return False
        last = analyzer.simplify(span.min + span.extent - 1)
        never_runs = tir.any(*(domain.extent <= 0 for domain in loops.values()))
        fits = analyzer.simplify(never_runs | ((span.min >= 0) & (last < size)))
        worst = tir.Select.of(span.min < 0, span.min, last)
        self._entry_checks.setdefault(
            exact_key(fits), tir.AssertStmt(fits, message, sequence(), [worst, size])
        )
        return True

    def _access(self, access: tir.BufferLoad | tir.BufferStore) -> Any:
        """The access, preceded by a check of each index that needs one here."""
        buffer = access.buffer
        checked: Any = access
        for axis in reversed(range(buffer.ndim)):
            index, size = access.indices[axis], buffer.shape[axis]
            place = f"dimension {axis} of {as_template(repr(buffer.name))}"
            message = f"index {{0}} is out of range for {place}, of size {{1}}"
            is_plain = access.predicate is None
            if self._is_proved(index, size) or (
                is_plain and self._check_on_entry(index, size, message)
            ):
                continue
            check = check_index(
                index, size, True if access.predicate is None else access.predicate, message
            )
            if isinstance(checked, tir.Stmt):
                checked = sequence(tir.Evaluate(check), checked)
            else:
                checked = tir.Let(tir.Var("checked", check.dtype), check, checked)
        return checked

    def _call(self, name: str, call: tir.Call, stmt: tir.Stmt) -> tir.Stmt:
        """Checks that each buffer which a callee accesses lies within the caller's buffer.

        That is enough, because the callee's own accesses are checked against its buffers.
        """
        callee = widen_indices(self._module[name])
        pairs = list(zip(callee.arguments, call.args, strict=False))
        values = {
            p: arg.astype(p.dtype)
            for p, arg in pairs
            if isinstance(p, tir.Var) and p.dtype != "handle"
        }
        nodes = walk(
            callee.body, lambda n: not (isinstance(n, tir.Call) and n.intrinsic == "prefetch")
        )
        used = {n.buffer for n in nodes if isinstance(n, tir.BufferLoad | tir.BufferStore)}
        for param, arg in (pair for pair in pairs if pair[0] in used):
            assert isinstance(param, tir.Buffer)
            element = self._element(arg, param, name)
            part = substitute(param.replace(), values)
            first = element.buffer.offset_of(element.indices)
            backward_reach = [
                tir.min(0, s) * (d - 1) for s, d in zip(part.strides, part.shape, strict=False)
            ]
            low = first + sum(backward_reach)
            high = first + part.offset_of(d - 1 for d in part.shape) - sum(backward_reach)
            whole = element.buffer
            size = (
                whole.offset_of(d - 1 for d in whole.shape) + 1
                if whole.strides
                else product(whole.shape)
            )
            fits = tir.any(*(dim <= 0 for dim in part.shape)) | ((low >= 0) & (high < size))
            if self._data.contains_data(fits) or not self._analyzer.can_prove(fits):
                message = f"{param.name!r} of {name!r} reaches outside {whole.name!r}"
                stmt = tir.AssertStmt(fits, message, stmt)
        return stmt

    def _element(self, address: PrimExpr, param: tir.Buffer, callee: str) -> tir.BufferLoad:
        """The element whose address is passed for the buffer `param`."""
        match address:
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                if element.buffer.dtype == param.dtype:
                    return element
        raise ModelError(
            f"{param.name!r} of {callee!r} needs the address of a {param.dtype} element"
        )
