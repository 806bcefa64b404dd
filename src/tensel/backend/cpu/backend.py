"""The `Backend` for x86-64 and AArch64 processors."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.backend.cpu import kernel_codegen, scheduler
from tensel.backend.cpu.operator_templates import template_for
from tensel.backend.cpu.templates.dot_kernel import most_dot_columns
from tensel.backend.cpu.templates.inner_product import choose_inner_product
from tensel.backend.cpu.templates.microkernel import choose_tile
from tensel.backend.interface import Backend, Kernel, KernelRequest
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.backend.statements import call_kernel
from tensel.optimize.machine import AddFunction, OperatorTemplate, PanelLayout
from tensel.relax.op.definition import Operator
from tensel.relax.op.internal.winograd import OUTPUTS
from tensel.runtime.native.abi import BLOCK_HEADER
from tensel.target.dot_products import BFLOATS, MIXED_BYTES, SHORTS, SIGNED_BYTES, dot_instructions

# Winograd's transforms cost about as much as a matmul over this many channels.
_WINOGRAD_LEAST_CHANNELS = 16
# Winograd's weights are four times as large. With fewer tiles, fetching them cancels the saving.
_WINOGRAD_LEAST_TILES = 12
# Up to this many pairs of a channel and a filter, the weights are cheap to fetch for any image.
_WINOGRAD_SMALL_WEIGHTS = 256 * 256


class CpuBackend(Backend):
    prefers_channels_last = True
    writes_in_place = True
    shares_kernels = True

    def panel_layout(self, left: str, right: str, total: str, columns: int) -> PanelLayout | None:
        inner = choose_inner_product(self.target, left, right, total)
        if inner.right != right:  # Weights that must be converted are copied at each call anyway.
            return None
        tile = choose_tile(self.target, inner, columns)
        if columns <= most_dot_columns(tile.lanes) and inner == inner.plain("float32"):
            return None
        return PanelLayout(tile.width, inner.group)

    def prefers_winograd(self, channels: int, filters: int, pixels: int | None) -> bool:
        if min(channels, filters) < _WINOGRAD_LEAST_CHANNELS:
            return False
        if pixels is None:
            return channels * filters <= _WINOGRAD_SMALL_WEIGHTS
        return pixels >= _WINOGRAD_LEAST_TILES * OUTPUTS**2

    @property
    def has_bfloat16_dot(self) -> bool:
        return BFLOATS in dot_instructions(self.target)

    @property
    def int8_activation_dtype(self) -> str:
        available = dot_instructions(self.target)
        fastest_first = MIXED_BYTES, SIGNED_BYTES, SHORTS
        return next((dot.left for dot in fastest_first if dot in available), "int32")

    @property
    def has_fast_int8(self) -> bool:
        # With AVX2, `pmaddwd` on bytes that are widened to 16 bits is fast enough.
        return self.int8_activation_dtype in ("int8", "uint8") or "avx2" in self.target.features

    def operator_template(
        self, operator: Operator, add_function: AddFunction
    ) -> OperatorTemplate | None:
        return template_for(operator, self.target, add_function)

    def _schedule(
        self, function: tir.PrimFunc, add_function: AddFunction, precision: str
    ) -> tir.PrimFunc:
        # Attention copies its operands anyway, so its template rounds them, and no graph pass does.
        attention_dtype = "bfloat16" if precision == "bfloat16" else "float32"
        return scheduler.schedule(function, self.target, add_function, attention_dtype)

    def generate_kernel(self, module: ModuleText, request: KernelRequest) -> None:
        kernel_codegen.generate(module, request)

    def launch(self, host: FunctionText, kernel: Kernel, operands: Sequence[str]) -> None:
        call_kernel(host, kernel, operands)

    def data_of(self, host: FunctionText, block: str) -> str:
        return host.offset(block, BLOCK_HEADER)

    def readable(self, host: FunctionText, data: str, size: int) -> str:
        return data
