"""Lets a kernel change part of a tensor in place, instead of copying all of it first.

The tensor is a function's state, such as a key-value cache, or a value that is dead afterwards.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.optimize.fusion.undo_logging import logging_kernel, written_slice
from tensel.relax.analysis.native import native_functions
from tensel.relax.analysis.variables import used_vars
from tensel.relax.op.program.calls import CallTIR
from tensel.relax.op.program.host import CallInPlace
from tensel.runtime import undo_log
from tensel.tir.analysis import stores
from tensel.tir.stmt import sequence, statements


def _without_copy(function: tir.PrimFunc) -> tuple[int, tir.PrimFunc] | None:
    """If a kernel starts by copying an input to its result, removes that copy.

    Returns the position of that input, and the kernel without it.
    """
    if not isinstance(root := function.body, tir.BlockRealize) or not function.buffers:
        return None
    copy, *rest = statements(root.block.body) or [root]
    result = function.buffers[-1]
    if written_slice(copy, result) != ():  # With no leading index, the slice is the whole result.
        return None
    (store,) = stores(copy)
    if not isinstance(read := store.value, tir.BufferLoad) or store.predicate is not None:
        return None
    if read.indices != store.indices or read.buffer.shape != result.shape:
        return None
    if read.buffer not in function.arguments or read.buffer in find_all(rest, tir.Buffer):
        return None
    body = root.replace(block=root.block.replace(body=sequence(*rest)))
    kept = [each for each in function.arguments if each is not read.buffer]
    return function.arguments.index(read.buffer), tir.PrimFunc(kept, body, attrs=function.attrs)


def _callee(value: relax.Expr) -> relax.Expr | None:
    """The kernel of a `call_tir`."""
    return value.args[0] if isinstance(value, relax.Call) and value.op is CallTIR.op else None


class _Write(NamedTuple):
    """A binding whose kernel can change `old` in place."""

    new: relax.Var
    old: relax.Var
    other_inputs: list[relax.Expr]
    kernel: tir.PrimFunc


class _Updater:
    """Rewrites the bindings of one function, one state at a time."""

    def __init__(self, module: IRModule, function: relax.Function) -> None:
        self.builder, self._module = relax.BlockBuilder(module), module
        self.bindings = {each.var: each for each in function.body.bindings}
        # The last binding that reads each variable's memory, directly or through an alias.
        self._last_reader: dict[relax.Var, relax.Var] = {}
        owners: dict[relax.Var, list[relax.Var]] = defaultdict(list)
        for var, binding in self.bindings.items():
            read = [owner for each in used_vars(binding.value) for owner in (each, *owners[each])]
            self._last_reader.update(dict.fromkeys(read, var))
            # Only a kernel is sure to return new memory. Any other value may alias what it reads.
            if not _callee(binding.value):
                owners[var] = list(dict.fromkeys(read))
        self._owners = owners
        # The binding that logs the old values, for each one that writes in place.
        self._logging: dict[relax.Var, relax.VarBinding] = {}

    def _resolve_aliases(self, value: relax.Expr) -> relax.Expr:
        while value in self.bindings and isinstance(self.bindings[value].value, relax.Var):
            value = self.bindings[value].value
        return value

    def update(self, state: relax.Var, new: relax.Expr, log_name: str) -> relax.Var | None:
        """If `new` is `state` after some writes, does those in place and returns the undo log."""
        writes, loggers = [], []
        while (new := self._resolve_aliases(new)) is not state:
            if not isinstance(new, relax.Var) or (write := self._as_write(new)) is None:
                return None
            if (logger := logging_kernel(write.kernel)) is None:
                return None
            writes.append(write)
            loggers.append(logger)
            new = write.old
        if not writes:
            return None
        buffer = loggers[0].buffers[-1]
        log = relax.Var(log_name, relax.TensorStructInfo(buffer.shape, buffer.dtype))
        for write, logger in zip(writes, loggers, strict=True):
            var, old, others, _ = write
            call = self.bindings[var].value
            logged = relax.Var("logged", log.struct_info)
            logging_call = self._call(call, "log", logger, [*others, old, log], log.struct_info)
            self._logging[var] = relax.VarBinding(logged, logging_call)
            self._write_in_place(write)
        return log

    def update_dead_values(self, result: relax.Expr) -> None:
        """Does each write in place whose operand a kernel has made, and nothing reads later."""
        kept = {owner for each in used_vars(result) for owner in (each, *self._owners[each])}
        fresh = {var for var, each in self.bindings.items() if _callee(each.value)} - kept
        for write in list(map(self._as_write, self.bindings)):
            if write is not None and write.old in fresh:
                self._write_in_place(write)

    def _write_in_place(self, write: _Write) -> None:
        var, old, others, kernel = write
        binding = self.bindings[var]
        call = self._call(binding.value, "in_place", kernel, [*others, old], var.struct_info)
        self.bindings[var] = binding.replace(value=call)

    def rewritten(self, block: relax.BindingBlock) -> list[relax.Binding]:
        """The block's new bindings, with a logging call ahead of each write in place."""
        pairs = ((self._logging.get(old.var), self.bindings[old.var]) for old in block.bindings)
        return [binding for pair in pairs for binding in pair if binding is not None]

    def _as_write(self, new: relax.Var) -> _Write | None:
        """The write that defines `new`, if nothing else needs the old value during or after it."""
        call = self.bindings[new].value if new in self.bindings else None
        if not isinstance(call, relax.Call) or call.op is not CallTIR.op:
            return None
        callee, inputs, *_ = call.args
        assert isinstance(callee, relax.GlobalVar)
        found = _without_copy(self._module[callee])
        if found is None or not isinstance(inputs, relax.Tuple):
            return None
        position, kernel = found
        others = list(inputs.fields)
        old = self._resolve_aliases(others.pop(position))
        if not isinstance(old, relax.Var) or self._last_reader[old] is not new:
            return None
        if any(old in (each, *self._owners[each]) for each in used_vars(relax.Tuple(others))):
            return None
        return _Write(new, old, others, kernel)

    def _call(
        self,
        original: relax.Expr,
        suffix: str,
        kernel: tir.PrimFunc,
        inputs: list[relax.Expr],
        info: relax.StructInfo,
    ) -> relax.Call:
        """An in-place call of `kernel` on its last input, with the scalars of `original`."""
        assert isinstance(original, relax.Call)
        callee, _, *scalars = original.args
        assert isinstance(callee, relax.GlobalVar)
        name = self.builder.add_func(kernel, f"{callee.name_hint}_{suffix}")
        operands = [name, relax.Tuple(inputs), *scalars]
        call = original.replace(op=CallInPlace.op, args=operands, sinfo_args=[info])
        relax.update_struct_info(call, info)
        return call


class UpdateInPlace(Pass):
    """Updates a function's state in place, where a kernel would copy it and then change a part.

    The attribute "state" names the last parameters, whose new values are the last results. A state
    that is updated in place is removed from the results and from that attribute. It gets a further
    parameter: the undo log from which the caller restores it if the call fails later.

    new = R.call_tir(cls.put, (cache, at, row))     R.call_in_place(cls.put_log, (..., cache, log))
    return (y, new)                             ->  new = R.call_in_place(cls.put, (..., cache))
                                                    return (y,)

    A value that is dead after such a kernel is updated in place too, and needs no log.
    """

    def transform(self, module: IRModule) -> IRModule:
        for name, function in module.definitions:
            if isinstance(function, relax.Function) and function.attrs.get("state"):
                module = _updated(module, name, function)
        copying = {
            name
            for name, function in module.functions_items()
            if isinstance(function, tir.PrimFunc) and _without_copy(function)
        }
        for name in native_functions(module) if copying else ():
            function = module[name]
            bindings = function.body.bindings if isinstance(function, relax.Function) else ()
            if any(_callee(each.value) in copying for each in bindings):
                (updater := _Updater(module, function)).update_dead_values(function.body.body)
                blocks = [x.replace(bindings=updater.rewritten(x)) for x in function.body.blocks]
                module = updater.builder.get()
                body = relax.SeqExpr(blocks, function.body.body)
                relax.update_struct_info(body, function.body.struct_info)
                module[name] = updater.builder.normalize(function.replace(body=body))
        return module


def _updated(module: IRModule, name: str, function: relax.Function) -> IRModule:
    updater = _Updater(module, function)
    state, result = function.attrs["state"], function.body.body
    last = updater.bindings.get(result) if isinstance(result, relax.Var) else None
    if last is None or not isinstance(last.value, relax.Tuple):
        return module
    fields, names = list(last.value.fields), list(function.attrs["output_names"])
    returned, params = list(state), list(function.params)
    for place, param in enumerate(function.params[-len(state) :]):
        new = last.value.fields[place - len(state)]
        if (log := updater.update(param, new, undo_log.log_name(place))) is not None:
            params.append(log)
            del fields[place - len(state)], names[place - len(state)], returned[place - len(state)]
    kept = relax.Tuple(fields)
    info = relax.TupleStructInfo(each.struct_info for each in fields)
    ending = relax.VarBinding(relax.Var(last.var.name_hint, info), kept)
    updater.bindings[last.var] = ending
    blocks = [block.replace(bindings=updater.rewritten(block)) for block in function.body.blocks]
    attrs = {**function.attrs, "output_names": names, "state": returned}
    body = relax.SeqExpr(blocks, ending.var)
    changed = updater.builder.get()
    changed[name] = updater.builder.normalize(relax.Function(params, body, attrs=attrs))
    return changed
