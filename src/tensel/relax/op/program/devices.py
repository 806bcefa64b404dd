"""Operators that say where a tensor lives. `PlaceOnDevices` makes the copies that they need."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tensel.error import ModelError
from tensel.ir.expr import StructInfo, VDevice
from tensel.relax.expr import Call, Expr
from tensel.relax.op.movement.views import View
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import TensorStructInfo
from tensel.runtime.values.tensor import Device

_NAME = re.compile(r"([^:]+)(?::([0-9]+)(?::(.+))?)?")


class HintOnDevice(View, name="hint_on_device"):
    dst_vdevice: VDevice

    like = 0

    def evaluate(self, x: np.ndarray) -> Any:
        return x


class ToVDevice(HintOnDevice, name="to_vdevice"):
    def apply_rules(self, call: Call, rules: ShapeRules) -> StructInfo:
        result = super().apply_rules(call, rules)
        assert isinstance(result, TensorStructInfo)
        return result.replace(vdevice=self.dst_vdevice)


def _as_vdevice(device: object, memory_scope: str = "global") -> VDevice:
    """A `VDevice`, a device like `cpu()`, or a name like "cuda", "llvm:1" or "llvm:1:global"."""
    if isinstance(device, VDevice):
        return device
    if isinstance(device, Device):
        return VDevice("cuda" if device.kind == "cuda" else "llvm", device.index, memory_scope)
    if not isinstance(device, str) or not (match := _NAME.fullmatch(device)):
        raise ModelError(f"{device!r} is not a device")
    return VDevice(match[1], int(match[2] or 0), match[3] or memory_scope)


def to_vdevice(data: Expr, dst_vdevice: VDevice | str) -> Call:
    """The tensor on the virtual device `dst_vdevice`, which may be a name such as "llvm:1"."""
    return ToVDevice(_as_vdevice(dst_vdevice)).call(data)


def hint_on_device(
    data: Expr, dst_vdevice: VDevice | Device | str, memory_scope: str = "global"
) -> Call:
    """Returns the tensor unchanged, with a hint of the device that it should be on."""
    return HintOnDevice(_as_vdevice(dst_vdevice, memory_scope)).call(data)
