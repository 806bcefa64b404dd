"""Converts a functional FX graph of ATen operators into a module."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_arg

from tensel import relax, tir
from tensel.error import InternalError, UnsupportedError
from tensel.frontend.building.axes import inverse_permutation
from tensel.frontend.building.node import Node, shape_of
from tensel.frontend.building.program import NeedsSpecialization, Program
from tensel.frontend.building.refusals import Refusals, ValueUnavailable
from tensel.frontend.torch.aliases import all_nodes
from tensel.frontend.torch.complex_values import is_complex, order_of_pairs, parts_of
from tensel.frontend.torch.guards import expression_of, stated_name, text_of
from tensel.frontend.torch.schemas import convert, converter_of, shown
from tensel.frontend.torch.site import Site, dtype_name, number_dtype
from tensel.frontend.torch.symbols import Symbols, formula_of, is_symbol
from tensel.ir import IRModule
from tensel.ir.names import NameSupply
from tensel.relax import Expr, op
from tensel.relax.op.program.host import ScalarsOf
from tensel.relax.op.shape_rules import as_template
from tensel.runtime.values.torch_tensors import check_plain, on_host
from tensel.tir.expr import PrimExpr
from tensel.tir.notation import format_expr

# PyTorch traces as if sizes were at least 2, yet its programs accept 0 and 1. So a lower bound of 2
# is not checked.
_TRACED_MINIMUM = 2
_NUMBERS = int, torch.SymInt, torch.SymFloat, torch.SymBool


class Input(NamedTuple):
    """A placeholder that becomes a parameter. With `order`, the parameter has its axes so permuted.

    A symbolic number is passed as a tensor of rank 0.
    """

    name: str
    order: Sequence[int] | None = None


class Output(NamedTuple):
    """A value of the graph that becomes a result. With `order`, its axes are so permuted."""

    name: str
    source: torch.fx.Node
    order: Sequence[int] | None = None


class RefusedNodes(UnsupportedError):
    """Names the nodes of a graph that cannot be converted, and the features that they use."""

    names: frozenset[str]
    features: list[str]


def placeholders(graph: torch.fx.GraphModule) -> list[torch.fx.Node]:
    return list(graph.graph.find_nodes(op="placeholder"))


def results(graph: torch.fx.GraphModule) -> list[Any]:
    """The values that a graph returns, as a list."""
    (found,) = graph.graph.output_node().args
    return list(found) if isinstance(found, list | tuple) else [found]


def import_graph(
    graph: torch.fx.GraphModule,
    given: Mapping[torch.fx.Node, Any],
    outputs: Sequence[Output],
    *,
    ranges: Mapping[Any, Any] | None = None,
    guards: Sequence[str] = (),
    as_tuple: bool = True,
) -> IRModule:
    """Converts a graph into a module with the function "main".

    `given` maps each placeholder to an `Input`, a weight or a plain value, and its order is that of
    the parameters. A symbolic integer may be given as None if an input's shape determines it.
    `ranges` and `guards` are conditions on the sizes, which each call checks.
    """
    shared = _Import(Program({}), Refusals(), Symbols())
    program, builder = shared.program, shared.program.builder
    _survey(graph, shared.refusals)
    params = _Parameters(shared, list(given.items()))
    with program.scope(params.variables.values()) as bindings:
        values = params.values(ranges or {}, guards)
        try:
            refused = shared.run(graph, values, params.stand_in)
        except NeedsSpecialization as missing:
            raise UnsupportedError(f"the program's structure depends on {missing}") from None
        _check(shared.refusals, refused)
        found: list[Expr] = []
        for output in outputs:
            site = Site(program, output.source, shared.symbols)
            value = site.operand(values[output.source])  # A number becomes a tensor of rank 0.
            if output.order:
                value = op.permute_dims(value, order_of_pairs(output.order, site.expected))
            found.append(site.emit(value))
        result = builder.emit(relax.Tuple(found) if as_tuple else found[0])
    attrs = {"output_names": [each.name for each in outputs]}
    return program.finish(list(params.variables.values()), bindings, result, attrs)


def _check(refusals: Refusals, refused: Sequence[torch.fx.Node]) -> None:
    try:
        refusals.check()
    except UnsupportedError as error:
        if not refused:
            raise
        detailed = RefusedNodes(str(error))
        detailed.names = frozenset(node.name for node in refused)
        detailed.features = refusals.features
        raise detailed from None


def _survey(graph: torch.fx.GraphModule, refusals: Refusals) -> None:
    """Records every operator without a converter, in subgraphs too."""
    for node in all_nodes(graph):
        if node.op.startswith("call") and converter_of(node.target) is None:
            refusals.add(f"the operator {shown(node)}", f"node {node.name!r}")


class _Import(NamedTuple):
    """The state that the conversion of a graph and its subgraphs shares."""

    program: Program
    refusals: Refusals
    symbols: Symbols

    def run(
        self,
        graph: torch.fx.GraphModule,
        values: dict[torch.fx.Node, Any],
        stand_in: Callable[[torch.fx.Node], Any] | None = None,
    ) -> list[torch.fx.Node]:
        """Converts a graph's nodes into `values`, which already holds its placeholders.

        Returns the nodes that were refused. Those that read such a node are refused too, unless
        `stand_in` gives a value for it.
        """
        refused = []
        for node in graph.graph.nodes:
            if node.op not in ("placeholder", "output"):
                with suppress(ValueUnavailable), self.refusals.at(f"node {node.name!r}"):
                    values[node] = self._value(graph, node, values)
                if node not in values:
                    refused.append(node)
                    if stand_in is not None:
                        with suppress(UnsupportedError):
                            values[node] = stand_in(node)
        return refused

    def _value(
        self, graph: torch.fx.GraphModule, node: torch.fx.Node, values: Mapping[torch.fx.Node, Any]
    ) -> Any:
        if node.op == "get_attr":
            held = torch.fx.graph_module._get_attr(graph, node.target)
            is_weight = isinstance(held, torch.Tensor)
            return relax.Constant(on_host(held)) if is_weight else _Subgraph(self, held)
        site = Site(self.program, node, self.symbols)
        operands = {each: _read(each, values) for each in node.all_input_nodes}
        if isinstance(node.target, torch._ops.OpOverload):
            for each in filter(lambda x: is_complex(x.meta.get("val")), node.all_input_nodes):
                operands[each] = parts_of(site, operands[each])
        result = convert(site, *_read((node.args, node.kwargs), operands))
        # Of several results, emit only those that something reads.
        if isinstance(result, list) and all(user.target is operator.getitem for user in node.users):
            read = {user.args[1] for user in node.users}
            result = [each if index in read else None for index, each in enumerate(result)]
        result = self._conformed(site, result, site.expected)
        site.emit_requirements()
        return result

    def _conformed(self, site: Site, value: Any, expected: Any) -> Any:
        """Casts a converter's result to the traced dtype, and checks it against the traced shape.

        PyTorch's symbols that first appear in this result are bound to its dimensions.
        """
        if isinstance(expected, list | tuple) and isinstance(value, list | tuple):
            return [self._conformed(site, *pair) for pair in zip(value, expected, strict=False)]
        if isinstance(expected, torch.SymInt) and isinstance(value, PrimExpr):
            self.symbols.learn(expected, value)
        if not isinstance(expected, torch.Tensor) or value is None:
            return value
        check_plain(expected)
        value = site.operand(value, dtype_name(expected.dtype.to_real()))
        value = site.with_plain_shape(value)
        shape = _shape_as_traced(value, expected)
        if len(shape) != expected.ndim:
            raise InternalError(f"{site.source.target} gave rank {len(shape)}, not {expected.ndim}")
        for size, dim in zip(map(formula_of, expected.shape), shape, strict=True):
            if isinstance(size, int) and isinstance(dim, tir.IntImm) and size != dim.value:
                raise InternalError(f"{site.source.target} gave a size of {dim}, not {size}")
            if is_symbol(size):
                self.symbols.learn(size, dim)
        return value


def _shape_as_traced(value: Expr, traced: torch.Tensor) -> Sequence[PrimExpr]:
    """A value's shape, without the axis of the parts if it stands for a complex tensor."""
    return shape_of(value)[:-1] if traced.is_complex() else shape_of(value)


def _read(arguments: Any, values: Mapping[torch.fx.Node, Any]) -> Any:
    try:
        return map_arg(arguments, values.__getitem__)
    except KeyError:
        raise ValueUnavailable from None


class _Subgraph(NamedTuple):
    """A branch or a loop's body as a converter receives it: a call converts its nodes."""

    shared: _Import
    graph: torch.fx.GraphModule

    def __call__(self, *args: Any) -> list[Any]:
        inner = self.shared._replace(symbols=Symbols(self.shared.symbols))
        values = dict(zip(placeholders(self.graph), args, strict=True))
        for node, value in values.items():
            traced = node.meta.get("val")
            if isinstance(traced, torch.Tensor):
                for size, dim in zip(traced.shape, _shape_as_traced(value, traced), strict=True):
                    inner.symbols.learn(size, dim)
            elif isinstance(traced, torch.SymInt) and isinstance(value, PrimExpr):
                inner.symbols.learn(traced, value)
        inner.run(self.graph, values)
        return list(_read(results(self.graph), values))


class _Parameters:
    """Makes the parameters of "main", and binds PyTorch's symbols to their dimensions."""

    def __init__(self, shared: _Import, pairs: Sequence[tuple[torch.fx.Node, Any]]) -> None:
        self._shared, self._pairs, self._names = shared, pairs, NameSupply(separator="_")
        self.variables: dict[torch.fx.Node, relax.Var] = {}
        for node, each in pairs:
            if isinstance(each, torch.Tensor):
                for size, actual in zip(node.meta["val"].shape, each.shape, strict=True):
                    shared.symbols.learn(size, tir.const(actual, "int64"))
        inputs = [(node, each) for node, each in pairs if isinstance(each, Input)]
        # Bind plain symbols first, so that `n` gets its own name even if `2 * n` comes before it.
        for node, each in inputs:
            for axis, size in enumerate(getattr(node.meta["val"], "shape", ())):
                if is_symbol(formula_of(size)):
                    self._dim(each.name, axis, size)
        for node, each in inputs:
            with shared.refusals.at(f"input {each.name!r}"):
                self.variables[node] = relax.Var(each.name, self._info(each, node.meta.get("val")))

    def _info(self, given: Input, traced: Any) -> relax.TensorStructInfo:
        if isinstance(traced, _NUMBERS):
            return relax.TensorStructInfo([], number_dtype(traced))
        if not isinstance(traced, torch.Tensor):
            raise UnsupportedError(f"a value of type {type(traced).__name__}")
        check_plain(traced)
        axes = given.order or range(traced.ndim)
        dims = [self._dim(given.name, axis, traced.shape[axis]) for axis in axes]
        parts = [2] if traced.is_complex() else []
        return relax.TensorStructInfo([*dims, *parts], dtype_name(traced.dtype.to_real()))

    def stand_in(self, node: torch.fx.Node) -> Any:
        """An unbound variable for a refused node, with which the import finds further refusals."""
        traced = node.meta.get("val")
        variable = relax.Var(node.name, self._info(Input(node.name), traced))
        if isinstance(traced, torch.Tensor | torch.SymFloat):
            return variable
        number = tir.Var(node.name, number_dtype(traced))
        if isinstance(traced, torch.SymInt):
            self._shared.symbols.learn(traced, number)
        return number

    def _dim(self, name: str, axis: int, size: Any) -> PrimExpr:
        if (dim := self._shared.symbols.translate(formula := formula_of(size))) is None:
            hint = stated_name(size) if is_symbol(formula) else None
            dim = tir.SizeVar(self._names.fresh(hint or f"{name}_dim{axis}"), "int64")
            self._shared.symbols.learn(formula, dim)
        return dim

    def values(self, ranges: Mapping[Any, Any], guards: Sequence[str]) -> dict[torch.fx.Node, Any]:
        """Emits the checks that the inputs are as traced, and returns each placeholder's value."""
        site, symbols = Node(self._shared.program, "inputs", "inputs", 0, 0), self._shared.symbols
        values: dict[torch.fx.Node, Any] = {}
        for node, each in self._pairs:
            traced = node.meta.get("val")
            if node in self.variables:
                values[node] = self.variables[node]
                if each.order:
                    back = inverse_permutation(order_of_pairs(each.order, traced))
                    values[node] = site.emit(op.permute_dims(values[node], back))
                if isinstance(traced, torch.SymBool):
                    values[node] = site.single(values[node], "a condition").astype("bool")
                elif isinstance(traced, int | torch.SymInt):
                    # Unlike `site.single`, this keeps the argument's name for error messages.
                    values[node] = number = tir.Var(self._names.fresh(each.name), "int64")
                    info = relax.TupleStructInfo([relax.PrimStructInfo(value=number)])
                    site.builder.match_cast(ScalarsOf().call(self.variables[node]), info)
                    if (known := symbols.translate(traced)) is not None:
                        message = f"the integer {as_template(each.name)} must equal {{}}"
                        site.rules.require(number == known, message, known)
                    symbols.learn(traced, number)
            elif isinstance(each, torch.Tensor):
                with self._shared.refusals.at(f"weight {node.name!r}"):
                    values[node] = relax.Constant(on_host(each))
            elif not isinstance(each, Input):
                is_told = each is None and isinstance(traced, torch.SymInt)
                values[node] = symbols.translate(traced) if is_told else each
        self._check_sizes(site, ranges, guards)
        return values

    def _check_sizes(self, site: Node, ranges: Mapping[Any, Any], guards: Sequence[str]) -> None:
        """Emits checks of the sizes: derived ones such as `2 * n`, the ranges, and the guards."""
        symbols = self._shared.symbols
        roots = Symbols({key: value for key, value in symbols.items() if is_symbol(key)})
        named = {str(symbol): value for symbol, value in roots.items()}
        for formula, value in symbols.items():
            if (stated := roots.translate(formula)) is None:
                stated = expression_of(text_of(formula), named)
            form = re.sub(r"\bs\d+", "k", str(formula))
            site.rules.require(stated == value, f"{{}} is not of the form {form}", value)
        for formula, limits in ranges.items():
            if (size := symbols.translate(formula)) is None:
                continue
            if (least := float(limits.lower)) > _TRACED_MINIMUM:
                site.rules.require(size >= int(least), f"{{}} must be at least {int(least)}", size)
            if (most := float(limits.upper)) < 2**62:
                site.rules.require(size <= int(most), f"{{}} must be at most {int(most)}", size)
        for guard in dict.fromkeys(guards):
            holds = expression_of(guard, named)
            text = as_template(format_expr(site.rules.analyzer.simplify(holds)))
            site.rules.require(holds, f"the program was exported for sizes with {text}")
        site.emit_requirements()
