"""Infers the device of each tensor of a module, from struct info and from `hint_on_device`.

The operands and results of an operator are on one device, so one hint places a whole connected part
of the graph, before and after it. The parts end at `to_vdevice` and at calls of unknown functions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensel.error import ModelError, UnsupportedError
from tensel.ir.expr import GlobalVar, StructInfo, VDevice
from tensel.ir.module import IRModule
from tensel.relax.analysis.native import is_computation
from tensel.relax.expr import Call, Expr, Function, If, SeqExpr, Tuple, TupleGetItem, Var
from tensel.relax.op.definition import operator_of
from tensel.relax.op.program.devices import HintOnDevice, ToVDevice
from tensel.relax.op.program.host import CopyToDevice
from tensel.relax.struct_info import TensorStructInfo, TupleStructInfo
from tensel.runtime.artifact import Devices


def kind_of(device: VDevice) -> str:
    """The device that runs a virtual one: "cuda", or for any other target "cpu"."""
    if device.target.replace(":", " ").partition(" ")[0] != "cuda":
        return "cpu"
    if device.vdevice_id != 0:
        raise UnsupportedError(f"Tensel runs on GPU 0, but a tensor is on GPU {device.vdevice_id}")
    return "cuda"


def leaves_of(nested: Any) -> Iterator[Any]:
    """The items of nested tuples, without None."""
    if isinstance(nested, tuple):
        for field in nested:
            yield from leaves_of(field)
    elif nested is not None:
        yield nested


class _Group:
    """Tensors that must be on one device: a node of a union-find forest."""

    def __init__(self, kind: str = "") -> None:
        self.kind, self.parent = kind, self

    def root(self) -> _Group:
        group = self
        while group.parent is not group:
            group.parent = group.parent.parent
            group = group.parent
        return group


# A value has a group if it is a tensor, a tuple of such if it is a tuple, and else None.
_Groups = _Group | tuple["_Groups", ...] | None


def _declared(info: StructInfo) -> _Groups:
    if isinstance(info, TupleStructInfo):
        return tuple(map(_declared, info.fields))
    if isinstance(info, TensorStructInfo):
        return _Group("" if info.vdevice is None else kind_of(info.vdevice))
    return None


def _groups_on(devices: Devices) -> _Groups:
    return _Group(devices) if isinstance(devices, str) else tuple(map(_groups_on, devices))


def _devices_of(groups: _Groups) -> Devices:
    if isinstance(groups, tuple):
        return tuple(map(_devices_of, groups))
    return groups.root().kind if groups else ""


class Placement:
    """The result of the analysis. The device of a tensor that nothing places is ""."""

    def __init__(self, module: IRModule) -> None:
        self._groups: dict[Var, _Groups] = {}
        self._functions = {n: f for n, f in module.definitions if isinstance(f, Function)}
        self._results = {n: _declared(f.ret_struct_info) for n, f in self._functions.items()}
        self._subject = ""
        for name, function in self._functions.items():
            result = self._visit(function.body)
            self._subject = f"the result of {name!r}"
            self._unify(self._results[name], result)

    def of(self, expr: Expr) -> Devices:
        """The devices of a variable, a constant, or a tuple of such."""
        return _devices_of(self._visit(expr))

    def of_tensors(self, expr: Expr) -> list[str]:
        """Like `of`, as a flat list without the values that are not tensors."""
        return [group.root().kind for group in leaves_of(self._visit(expr))]

    def of_result(self, name: str) -> Devices:
        return _devices_of(self._results[name])

    def _unify(self, a: _Groups, b: _Groups) -> None:
        if isinstance(a, tuple) and isinstance(b, tuple):
            for pair in zip(a, b, strict=False):
                self._unify(*pair)
        elif isinstance(a, _Group) and isinstance(b, _Group):
            a, b = a.root(), b.root()
            if a.kind and b.kind and a.kind != b.kind:
                raise ModelError(
                    f"{self._subject} needs one tensor on both the CPU and the GPU: "
                    "copy it with R.to_vdevice"
                )
            a.kind, b.parent = a.kind or b.kind, a

    def _visit(self, expr: Expr) -> _Groups:
        match expr:
            case Var():
                if expr not in self._groups:
                    self._groups[expr] = _declared(expr.struct_info)
                return self._groups[expr]
            case Tuple():
                return tuple(map(self._visit, expr.fields))
            case TupleGetItem() if isinstance(fields := self._visit(expr.tuple_value), tuple):
                return fields[expr.index]
            case SeqExpr():
                for binding in expr.bindings:
                    self._subject = subject = repr(binding.var.name_hint)
                    value = self._visit(binding.value)
                    self._subject = subject
                    self._unify(self._visit(binding.var), value)
                return self._visit(expr.body)
            case If():
                self._unify(result := self._visit(expr.true_branch), self._visit(expr.false_branch))
                return result
            case Function():
                self._unify(_declared(expr.ret_struct_info), self._visit(expr.body))
                return None
            case Call():
                return self._call(expr)
        return _declared(expr.struct_info)

    def _call(self, call: Call) -> _Groups:
        args = tuple(map(self._visit, call.args))
        if isinstance(call.op, GlobalVar) and call.op.name_hint in self._functions:
            callee = self._functions[call.op.name_hint]
            self._unify(tuple(map(self._visit, callee.params)), args)
            return self._results[call.op.name_hint]
        result, operator = _declared(call.struct_info), operator_of(call)
        if isinstance(operator, CopyToDevice):
            self._unify(result, _groups_on(operator.devices))
        elif is_computation(call) and not isinstance(operator, ToVDevice):
            hint = operator.dst_vdevice if isinstance(operator, HintOnDevice) else None
            shared = _Group("" if hint is None else kind_of(hint))
            for group in leaves_of((args, result)):
                self._unify(shared, group)
        return result
