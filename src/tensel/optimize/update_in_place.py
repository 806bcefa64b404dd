"""Lets a function write into its state, where it would copy all of it to change a part."""

from __future__ import annotations

from collections import defaultdict

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.relax.analysis.variables import used_vars
from tensel.relax.op.base import CallTIR
from tensel.relax.op.host import CallInPlace
from tensel.tir.expr import is_constant
from tensel.tir.stmt import sequence, statements


def _without_copy(function: tir.PrimFunc) -> tuple[int, tir.PrimFunc] | None:
    """Of a kernel that starts by copying an input to its result: that input, and the rest."""
    if not isinstance(root := function.body, tir.BlockRealize) or not function.buffers:
        return None
    copy, *rest = statements(root.block.body) or [root]
    loops, result = [], function.buffers[-1]
    while isinstance(copy, tir.For) and is_constant(copy.min, 0):
        loops.append(copy)
        copy = copy.body
    if not isinstance(copy, tir.BufferStore) or not isinstance(read := copy.value, tir.BufferLoad):
        return None
    at, extents = tuple(each.loop_var for each in loops), tuple(each.extent for each in loops)
    is_whole = copy.buffer is result and extents == result.shape == read.buffer.shape
    if not is_whole or not at == copy.indices == read.indices or copy.predicate is not None:
        return None
    if read.buffer not in function.arguments or read.buffer in find_all(rest, tir.Buffer):
        return None
    body = root.replace(block=root.block.replace(body=sequence(*rest)))
    kept = [each for each in function.arguments if each is not read.buffer]
    return function.arguments.index(read.buffer), tir.PrimFunc(kept, body, attrs=function.attrs)


class _Updater:
    def __init__(self, module: IRModule, function: relax.Function) -> None:
        self.builder, self._module = relax.BlockBuilder(module), module
        self.bindings = {each.var: each for each in function.body.bindings}
        # The last binding that reads each variable's memory, under any name.
        self._last: dict[relax.Var, relax.Var] = {}
        owners: dict[relax.Var, list[relax.Var]] = defaultdict(list)
        for var, binding in self.bindings.items():
            read = [owner for each in used_vars(binding.value) for owner in (each, *owners[each])]
            self._last.update(dict.fromkeys(read, var))
            # A branch, a loop or another function may give back what it was given.
            if not isinstance(binding.value, relax.Call) or binding.value.op is not CallTIR.op:
                owners[var] = list(dict.fromkeys(read))
        self._owners = owners

    def _original(self, value: relax.Expr) -> relax.Expr:
        while value in self.bindings and isinstance(self.bindings[value].value, relax.Var):
            value = self.bindings[value].value
        return value

    def update(self, state: relax.Var, new: relax.Expr) -> bool:
        """Whether `new` is the state after some writes, which are then made in place."""
        changes = []
        while (new := self._original(new)) is not state:
            if not isinstance(new, relax.Var) or new not in self.bindings:
                return False
            call = self.bindings[new].value
            if not isinstance(call, relax.Call) or call.op is not CallTIR.op:
                return False
            callee, inputs, *scalars = call.args
            assert isinstance(callee, relax.GlobalVar)
            found = _without_copy(self._module[callee])
            if found is None or not isinstance(inputs, relax.Tuple):
                return False
            others = list(inputs.fields)
            old = self._original(others.pop(found[0]))
            if not isinstance(old, relax.Var) or self._last[old] is not new:
                return False
            if any(old in (each, *self._owners[each]) for each in used_vars(relax.Tuple(others))):
                return False
            name = self.builder.add_func(found[1], f"{callee.name_hint}_in_place")
            operands = [name, relax.Tuple([*others, old]), *scalars]
            changes.append((new, call.replace(op=CallInPlace.op, args=operands)))
            new = old
        for var, call in changes:
            relax.update_struct_info(call, var.struct_info)
            self.bindings[var] = self.bindings[var].replace(value=call)
        return bool(changes)


class UpdateInPlace(Pass):
    """The attribute "state" names the last parameters, whose new values are the last results.

    A state that is updated in place is no longer among the results, nor in that attribute.

    new = R.call_tir(cls.index_put, (cache, at, row))   ->   new = R.call_in_place(...)
    return (y, new)                                          return (y,)
    """

    def transform(self, module: IRModule) -> IRModule:
        for name, function in module.definitions:
            if isinstance(function, relax.Function) and function.attrs.get("state"):
                module = _updated(module, name, function)
        return module


def _updated(module: IRModule, name: str, function: relax.Function) -> IRModule:
    updater, state, result = _Updater(module, function), function.attrs["state"], function.body.body
    last = updater.bindings.get(result) if isinstance(result, relax.Var) else None
    if last is None or not isinstance(last.value, relax.Tuple):
        return module
    fields, names = list(last.value.fields), list(function.attrs["output_names"])
    returned = list(state)
    for place, param in enumerate(function.params[-len(state) :]):
        if updater.update(param, last.value.fields[place - len(state)]):
            del fields[place - len(state)], names[place - len(state)], returned[place - len(state)]
    kept = relax.Tuple(fields)
    info = relax.TupleStructInfo(each.struct_info for each in fields)
    updater.bindings[last.var] = ending = relax.VarBinding(
        relax.Var(last.var.name_hint, info), kept
    )
    blocks = [
        block.replace(bindings=[updater.bindings[each.var] for each in block.bindings])
        for block in function.body.blocks
    ]
    attrs = {**function.attrs, "output_names": names, "state": returned}
    body = relax.SeqExpr(blocks, ending.var)
    changed = updater.builder.get()
    changed[name] = updater.builder.normalize(relax.Function(function.params, body, attrs=attrs))
    return changed
