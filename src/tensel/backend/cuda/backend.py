"""The `Backend` for NVIDIA GPUs."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.backend.cuda import launcher, scheduler
from tensel.backend.cuda.operator_templates import template_for
from tensel.backend.interface import Backend, Kernel, KernelRequest
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.backend.statements import call_kernel
from tensel.optimize.machine import AddFunction, OperatorTemplate, PanelLayout
from tensel.relax.op.definition import Operator
from tensel.runtime.native.abi import COPIED_BYTES, READ, Context


class CudaBackend(Backend):
    prefers_channels_last = True
    writes_in_place = False  # The state is in the host's memory.
    shares_kernels = False  # Constant sizes rule out most tile sizes, and every division.

    def panel_layout(self, left: str, right: str, total: str, columns: int) -> PanelLayout | None:
        return None  # Tiles are rearranged on their way through shared memory.

    def prefers_winograd(self, channels: int, filters: int, pixels: int | None) -> bool:
        return False

    @property
    def has_bfloat16_dot(self) -> bool:
        return True

    @property
    def int8_activation_dtype(self) -> str:
        return "int32"

    @property
    def has_fast_int8(self) -> bool:
        return False

    def operator_template(
        self, operator: Operator, add_function: AddFunction
    ) -> OperatorTemplate | None:
        return template_for(operator, self.target)

    def _schedule(
        self, function: tir.PrimFunc, add_function: AddFunction, precision: str
    ) -> tir.PrimFunc:
        return scheduler.schedule(function, self.target, precision)

    def generate_kernel(self, module: ModuleText, request: KernelRequest) -> None:
        launcher.generate(module, request)

    def launch(self, host: FunctionText, kernel: Kernel, operands: Sequence[str]) -> None:
        # A kernel fails after its launcher has returned, so it has to be told the site.
        site = host.offset("%context", Context.site.offset)
        host.line(f"store i64 {host.site or 0}, ptr {site}")
        call_kernel(host, kernel, operands)

    def wait(self, host: FunctionText) -> None:
        host.propagate(host.call("tensel_transfer", "%context", READ, "null", "null", 0))

    def copied_bytes(self, host: FunctionText) -> Sequence[str]:
        return [host.load("i64", "%context", COPIED_BYTES + offset) for offset in (0, 8)]

    def data_of(self, host: FunctionText, block: str) -> str:
        return launcher.device_address(host, block)

    def readable(self, host: FunctionText, data: str, size: int) -> str:
        return launcher.read_from_device(host, data, size)
