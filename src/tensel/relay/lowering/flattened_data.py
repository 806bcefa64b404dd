"""Makes native code of an entry point that only reads its data types, as a tree encoder does.

Objects need the evaluator, which is slow. But if the program never builds or changes one, the
runtime can flatten its inputs into tensors (see `runtime.evaluator.flattened_data`). An object
becomes the number of a row in the table `links`. The row holds the tag, and then for each field
either another row's number or an index into the *pool*, which stacks all tensors of one type. Every
function takes these tables as extra parameters:

    fields = R.unpack(tree)       ->      row = R.take(links, tree)
    x = fields[0]                         x = R.take(pool, R.take(row, 1))
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.traversal import find_all, substitute
from tensel.relax import op
from tensel.relax.analysis.native import is_data
from tensel.relax.analysis.recursion import callees_first
from tensel.relax.lattice import erase
from tensel.relax.op.definition import operator_of
from tensel.relax.op.program.external import MakeClosure, make_closure
from tensel.relax.op.program.objects import Admit, CallOnTables, HasTags, ObjectOperator, Unpack
from tensel.relax.renaming import with_new_variables
from tensel.relay.lowering.patterns import field_of
from tensel.runtime.evaluator.flattened_data import POOL_STRIDE
from tensel.runtime.evaluator.type_checks import Definitions, Term, Type, types_of
from tensel.tir.analysis import variables

# A generic data type can contain endlessly many different types, so the search for them is bounded.
_MAX_TYPES = 64
# Copying a larger tensor into a pool costs more than the evaluator's calls do.
_MAX_ELEMENTS = 1 << 12

_ROW_NUMBER = relax.TensorStructInfo((), "int64")


def add_flattened_version(module: IRModule, entry: str, names: NameSupply) -> None:
    """If `entry` only reads its objects, makes it try a version on flattened data first.

    The original function stays under a new name, as the fallback.
    """
    function = module[entry]
    admitted = {
        each.value.args[0]: admit
        for each in function.body.bindings
        if isinstance(admit := operator_of(each.value), Admit)
    }
    if not admitted or not is_data(function.ret_struct_info):
        return
    definitions = tuple(dict(d for each in admitted.values() for d in each.definitions).items())
    layout = _layout([each.term for each in admitted.values()], definitions)
    if layout is None or (reached := _read_only_functions(module, entry)) is None:
        return
    flattener = _Flattener(
        *layout, {name: names.fresh(f"{name}_on_tables") for name in reached}, module
    )
    try:
        module.update(
            {
                new: flattener.function(module[old], [*admitted])
                for old, new in flattener.names.items()
            }
        )
    except _NoPool:
        return
    general = names.fresh(entry)
    module[general] = function.without_attr("global_symbol")
    terms = tuple(admitted[p].term if p in admitted else None for p in function.params)
    pools = tuple(("tensor", *each.details) for each in flattener.pools)
    versions = (
        make_closure(module.get_global_var(n), ()) for n in (flattener.names[entry], general)
    )
    params, result = function.params, function.ret_struct_info
    operator = CallOnTables(definitions, pools, terms, flattener.width)
    body = operator.call(*versions, *params, sinfo_args=[result])
    dispatcher = relax.Function(params, body, result, is_pure=False, attrs=function.attrs)
    # Functions share no variable and no symbol.
    module[entry] = relax.BlockBuilder().normalize(with_new_variables(dispatcher))


def _layout(terms: Sequence[Term], definitions: Definitions) -> tuple[list[Type], int] | None:
    """The tensor type of each pool and the width of a row, or None if the types do not suit."""
    found = dict.fromkeys(map(types_of(definitions).get, terms))
    width = 1
    waiting = list(found)
    while waiting:
        part = waiting.pop()
        if part.kind == "tensor":
            if "?" in (dims := part.details[1]) or math.prod(dims) > _MAX_ELEMENTS:
                return None
            continue
        if part.kind not in ("data", "tuple") or len(found) > _MAX_TYPES:
            return None
        rows = [t for _, t in part.constructors.values()] if part.kind == "data" else [part.parts]
        for fields in rows:
            width = max(width, 1 + len(fields))
            waiting += [each for each in dict.fromkeys(fields) if each not in found]
            found |= dict.fromkeys(fields)
    return [each for each in found if each.kind == "tensor"], width


def _read_only_functions(module: IRModule, entry: str) -> list[str] | None:
    """The functions that `entry` reaches, or None if any does more to objects than read them."""
    reached = callees_first(module, [entry])
    for operator in map(operator_of, find_all([module[name] for name in reached], relax.Call)):
        is_reading = isinstance(operator, Admit | HasTags | Unpack)
        if isinstance(operator, ObjectOperator | MakeClosure) and not is_reading:
            return None
    return reached


def _flattened_info(info: relax.StructInfo) -> relax.StructInfo:
    """`info` with a row number in place of each object."""
    if isinstance(info, relax.TupleStructInfo):
        return relax.TupleStructInfo(map(_flattened_info, info.fields))
    return _ROW_NUMBER if isinstance(info, relax.ObjectStructInfo) else info


class _NoPool(Exception):
    """The program reads a field as a tensor type for which there is no pool."""


class _Flattener(relax.PyExprMutator):
    """Copies functions so that they take the tables, and use a row number for each object."""

    def __init__(
        self, pools: list[Type], width: int, names: dict[str, str], module: IRModule
    ) -> None:
        super().__init__()
        self.pools, self.width, self.names, self._module = pools, width, names, module

    def function(self, function: relax.Function, roots: Sequence[relax.Var]) -> relax.Function:
        """The flattened copy of a function.

        `roots` are the entry point's parameters that hold objects. They are the first rows, in
        order, so the copy does not take them.
        """
        self._symbols: dict[tir.Var, tir.Var] = {}
        self._links = _table("links", "int64", (self.width,))
        self._pools: dict[relax.StructInfo, relax.Var] = {
            relax.TensorStructInfo(each.details[1], each.details[0]): _table("pool", *each.details)
            for each in self.pools
        }
        params = [self._links, *self._pools.values()]
        for param in function.params:
            if param in roots:
                self.set_var_remap(param, relax.const(roots.index(param), "int64"))
            else:
                params.append(self._define(param, self.visit_var_def(param)))
        body = self.visit_with_new_scope(function.body, params)
        return relax.Function(params, body, self._result(function), is_pure=False)

    def _result(self, function: relax.Function) -> relax.StructInfo:
        return _flattened_info(erase(function.ret_struct_info, lambda _: None))

    def visit_prim_expr(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        symbols = {var: self._symbols.setdefault(var, var.replace()) for var in variables(expr)}
        return substitute(expr, symbols)

    def visit_var_def_(self, var: relax.Var) -> relax.Var:
        return var.replace(struct_info_=_flattened_info(super().visit_var_def_(var).struct_info))

    def visit_call_(self, call: relax.Call) -> Any:
        args = [self.visit_expr(arg) for arg in call.args]
        if isinstance(call.op, relax.GlobalVar):
            args = [self._links, *self._pools.values(), *args]
            callee = relax.GlobalVar(self.names[call.op.name_hint])
            params = [relax.ObjectStructInfo() for _ in args]
            result = self._result(self._module[call.op])
            relax.update_struct_info(callee, relax.FuncStructInfo(params, result, purity=False))
            return relax.Call(callee, args)
        match operator_of(call):
            case Admit() | Unpack() as operator:
                info = call.sinfo_args[0]
                is_whole = isinstance(operator, Admit) and not isinstance(
                    info, relax.TupleStructInfo
                )
                return args[0] if is_whole else self._fields(args[0], info)
            case HasTags(tests):
                return reduce(op.logical_and, (self._has_tag(args[0], *test) for test in tests))
        return super().visit_call_(call.replace())

    def _take(self, table: relax.Expr, index: relax.Expr) -> relax.Expr:
        """One row of a table, with the index clipped.

        All tags of a nested pattern are tested together, so a test may follow a field of a value
        whose own tag does not match. Clipping keeps that read in bounds.
        """
        return self.builder_.emit(op.take(table, index, axis=0, mode="clip"))

    def _column(self, value: relax.Expr, column: int) -> relax.Expr:
        """An entry of the row `value`: column 0 is the tag, and the fields follow."""
        return self._take(self._take(self._links, value), relax.const(column, "int64"))

    def _has_tag(self, value: relax.Expr, path: Sequence[int], tag: int) -> relax.Expr:
        for index in path:
            is_tuple = isinstance(value.struct_info, relax.TupleStructInfo)
            value = (
                field_of(value, index, self.builder_)
                if is_tuple
                else self._column(value, 1 + index)
            )
        return op.equal(self._column(value, 0), relax.const(tag, "int64"))

    def _fields(self, value: relax.Expr, info: relax.StructInfo) -> relax.Expr:
        assert isinstance(info, relax.TupleStructInfo)
        return relax.Tuple(
            self._field(self._column(value, column), each)
            for column, each in enumerate(info.fields, 1)
        )

    def _field(self, link: relax.Expr, info: relax.StructInfo) -> relax.Expr:
        """The value of a field, from its entry `link` in a row."""
        if isinstance(info, relax.TupleStructInfo):
            return self._fields(link, info)
        if isinstance(info, relax.ObjectStructInfo):
            return link
        if info not in self._pools:
            raise _NoPool
        start = relax.const(list(self._pools).index(info) * POOL_STRIDE, "int64")
        return self.builder_.emit(op.take(self._pools[info], op.subtract(link, start), axis=0))


def _table(name: str, dtype: str, dims: Sequence[int]) -> relax.Var:
    """A parameter for a table with any number of rows, each of shape `dims`."""
    return relax.Var(name, relax.TensorStructInfo([tir.SizeVar(name, "int64"), *dims], dtype))
