"""Splits a module whose tensors are on both the CPU and the GPU."""

from __future__ import annotations

from tensel import relax
from tensel.ir.expr import VDevice
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.transform import Pass
from tensel.ir.traversal import walk
from tensel.optimize.prepare.outline_segments import Outliner, belongs_in_segment
from tensel.relax.analysis.devices import Placement, kind_of, leaves_of
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.native import OTHER_DEVICE, is_computation, native_functions
from tensel.relax.analysis.recursion import callees_first
from tensel.relax.op.definition import operator_of
from tensel.relax.op.program.devices import HintOnDevice
from tensel.relax.op.program.host import CopyToDevice
from tensel.relax.rewriting.rewriter import Rewriter


class PlaceOnDevices(Pass):
    """Outlines the work of the device that is not the target's, and makes the copies explicit.

    Such a segment is compiled for its device when it is first called. With `home="cuda"`:

    y = R.to_vdevice(x, "llvm")             y = R.copy_to_device(x, devices="cpu")
    z = R.exp(y)                    ->      z = cls.main_segment(y)[0]

    Each entry point is told where its results belong. No later pass sees a virtual device.
    """

    def __init__(self, home: str) -> None:
        super().__init__()
        self._home = home

    def transform(self, module: IRModule) -> IRModule:
        if not _names_devices(module):
            return module
        graphs = {n: f for n, f in module.definitions if isinstance(f, relax.Function)}
        placement = Placement(module)
        for name in entry_points(module):
            devices = placement.of_result(name) if name in graphs else ""
            if any(kinds := set(leaves_of(devices))) and "cuda" in (self._home, *kinds):
                module[name] = graphs[name] = graphs[name].with_attr("output_devices", devices)
        if self._needs_split(module, list(graphs), placement):
            module = _CopyInserter(module, placement).apply()
            outliner = _DeviceOutliner(module, "cpu" if self._home == "cuda" else "cuda")
            for name in graphs:
                outliner.outline(name, module[name])
            module = outliner.builder_.get()
        return without_devices(module)

    def _needs_split(self, module: IRModule, names: list[str], placement: Placement) -> bool:
        def is_away(expr: relax.Expr) -> bool:
            return bool(set(placement.of_tensors(expr)) - {"", self._home})

        nodes = list(walk([module[name] for name in names]))
        if self._home == "cpu" or not native_functions(module).issuperset(names):
            return any(is_away(node) for node in nodes if isinstance(node, relax.Var))
        # Native code for a GPU itself copies arguments from the host, and results to it.
        return any(
            is_computation(node.value)
            and not isinstance(operator_of(node.value), HintOnDevice)
            and is_away(node.var)
            for node in nodes
            if isinstance(node, relax.Binding)
        )


class _CopyInserter(Rewriter):
    """Brings each placed parameter to its device, and turns `to_vdevice` into a copy.

    A copy to where a tensor already is costs nothing, so hints become copies too.
    """

    def __init__(self, module: IRModule, placement: Placement) -> None:
        super().__init__(module)
        self._placement = placement
        self._params: list[relax.Var] = []
        # The analysis has put these functions' arguments where their parameters are.
        entries = set(entry_points(module))
        self._inner = {id(each) for name, each in module.definitions if name not in entries}

    def visit_function_(self, op: relax.Function) -> relax.Expr:
        if id(op) not in self._inner:
            self._params = [each for each in op.params if any(self._placement.of_tensors(each))]
        return super().visit_function_(op)

    def visit_seq_expr_(self, op: relax.SeqExpr) -> relax.Expr:
        params, self._params = self._params, []
        for param in params:
            copy = CopyToDevice(self._placement.of(param))
            placed = self.builder_.emit(copy.call(param, sinfo_args=[param.struct_info]))
            self.set_var_remap(param, placed)
        return super().visit_seq_expr_(op)

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        """Gives an operator its own binding, which can be outlined."""
        if is_computation(binding.value):
            binding = binding.replace(value=self.builder_.emit(self.visit_expr(binding.value)))
        super().visit_match_cast_(binding)

    def visit_call_(self, op: relax.Call) -> relax.Expr:
        hint = operator_of(op)
        # A constant is not copied: it becomes a weight of the code that reads it.
        if not isinstance(hint, HintOnDevice) or isinstance(op.args[0], relax.Constant):
            return super().visit_call_(op)
        copy = CopyToDevice(kind_of(hint.dst_vdevice))
        return copy.call(self.visit_expr(op.args[0]), sinfo_args=[op.struct_info])


def _names_devices(module: IRModule) -> bool:
    graphs = [each for _, each in module.definitions if isinstance(each, relax.Function)]
    return any(isinstance(node, VDevice) for node in walk(graphs))


def without_devices(module: IRModule) -> IRModule:
    """Removes virtual devices from all struct info, and the operators that name them."""
    return _DeviceEraser(module).apply() if _names_devices(module) else module


class _DeviceEraser(Rewriter):
    def _visit_child(self, child: Node) -> Node:
        if isinstance(child, relax.TensorStructInfo) and child.vdevice is not None:
            child = child.replace(vdevice=None)
        return super()._visit_child(child)

    def visit_global_var_(self, op: relax.GlobalVar) -> relax.Expr:
        info = op.struct_info_
        if info is None or (erased := self._visit_child(info)) is info:
            return op
        assert isinstance(erased, relax.StructInfo)
        relax.update_struct_info(var := relax.GlobalVar(op.name_hint), erased)
        return var

    def visit_function_(self, op: relax.Function) -> relax.Expr:
        returns = self._visit_child(op.ret_struct_info)
        is_same = returns is op.ret_struct_info
        return super().visit_function_(op if is_same else op.replace(ret_struct_info=returns))

    def visit_call_(self, op: relax.Call) -> relax.Expr:
        if isinstance(operator_of(op), HintOnDevice):
            return self.visit_expr(op.args[0])
        return super().visit_call_(op)


class _DeviceOutliner(Outliner):
    def __init__(self, module: IRModule, device: str) -> None:
        super().__init__(module, {OTHER_DEVICE: device})
        self._placement, self._device = Placement(module), device

    def belongs_in_segment(self, binding: relax.Binding) -> bool:
        devices = self._placement.of_tensors(binding.var)
        return belongs_in_segment(binding) and set(devices) == {self._device}


class SparingOtherDevices(Pass):
    """Runs a pass without showing it the segments of the other device, or their loop functions."""

    def __init__(self, step: Pass) -> None:
        super().__init__(step.info.name)
        self._step = step

    def transform(self, module: IRModule) -> IRModule:
        segments = [name for name, each in module.definitions if each.attrs.get(OTHER_DEVICE)]
        if not segments:
            return self._step.transform(module)
        shown = module.clone()
        for name in segments:
            shown[name] = _opaque(module[name], name)
        in_use = set(callees_first(shown, entry_points(shown)))
        hidden = set(callees_first(module, segments)) - in_use | set(segments)
        for name in hidden.difference(segments):
            shown[name] = relax.ExternFunc(name)  # This keeps the name taken.
        result = self._step.transform(shown)
        for name in callees_first(module, [name for name in segments if name in result]):
            if name in hidden or name not in result:
                result[module.get_global_var(name)] = module[name]
        return result


def _opaque(function: relax.Function, name: str) -> relax.Function:
    """A function with the same signature, whose body only calls an external one."""
    call = relax.op.call_pure_packed(name, *function.params, sinfo_args=function.ret_struct_info)
    opaque = relax.BlockBuilder().normalize(relax.Function(function.params, call))
    assert isinstance(opaque, relax.Function)
    return opaque
