"""The compiler's passes, in the order in which they run."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator

from tensel import tir
from tensel.backend.host.module import NativeModule
from tensel.backend.selection import backend_for
from tensel.driver.options import Options
from tensel.error import ModelError
from tensel.ir.instrument import PassInstrument
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass, PassContext, PassInfo, Sequential
from tensel.optimize.fusion.fuse_ops import FuseOps
from tensel.optimize.fusion.fuse_tir import FuseTIR
from tensel.optimize.fusion.legalize_ops import LegalizeForMachine
from tensel.optimize.fusion.restore_views import RestoreViews
from tensel.optimize.fusion.share_kernels import ShareKernels
from tensel.optimize.fusion.update_in_place import UpdateInPlace
from tensel.optimize.fusion.write_into_concat import WriteIntoConcat
from tensel.optimize.layout.channels_last import ChannelsLast
from tensel.optimize.layout.expand_transposed import ExpandTransposed
from tensel.optimize.layout.pack_weights import PackWeights
from tensel.optimize.layout.use_winograd import UseWinograd
from tensel.optimize.precision.keep_weights_small import KeepWeightsSmall
from tensel.optimize.precision.quantize_to_int8 import QuantizeToInt8
from tensel.optimize.precision.round_to_bfloat16 import RoundToBfloat16
from tensel.optimize.precision.use_integer_matmuls import UseIntegerMatmuls
from tensel.optimize.precision.use_packed_linear import UsePackedLinear
from tensel.optimize.prepare.bind_symbolic_vars import BindSymbolicVars
from tensel.optimize.prepare.check_bounds import CheckBounds
from tensel.optimize.prepare.drop_gradient_names import DropGradientNames
from tensel.optimize.prepare.isolate_writes import IsolateWrites
from tensel.optimize.prepare.mark_overlaps import MarkOverlaps
from tensel.optimize.prepare.name_long_dims import NameLongDims
from tensel.optimize.prepare.normalize import Normalize
from tensel.optimize.prepare.outline_segments import OutlineSegments
from tensel.optimize.prepare.place_on_devices import PlaceOnDevices, SparingOtherDevices
from tensel.optimize.prepare.refine_struct_info import RefineStructInfo
from tensel.optimize.schedule_kernels import ScheduleKernels
from tensel.optimize.simplify.block_attention_gradient import BlockAttentionGradient
from tensel.optimize.simplify.dead_code_elimination import DeadCodeElimination
from tensel.optimize.simplify.expand_einsum import ExpandEinsum
from tensel.optimize.simplify.fold_constant import (
    FoldConstant,
    FoldConstantExceptWeights,
    KernelFunction,
)
from tensel.optimize.simplify.group_matmuls import GroupMatmuls
from tensel.optimize.simplify.hoist_reshapes import HoistReshapes
from tensel.optimize.simplify.merge_projections import MergeProjections
from tensel.optimize.simplify.recognize_attention import RecognizeAttention
from tensel.optimize.simplify.simplify_algebra import SimplifyAlgebra
from tensel.relax.analysis.well_formed import violations
from tensel.relax.rewriting.eliminate_common_subexpr import EliminateCommonSubexpr
from tensel.reporting import progress
from tensel.runtime.native.call import NativeCode
from tensel.target import Target


def pipeline(options: Options) -> dict[str, list[Pass]]:
    """The passes that lead to each stage."""
    machine, precision = options.backend, options.precision

    def user_passes(stage: str) -> list[Pass]:
        return list(map(_UserPass, options.passes_after(stage)))

    return {
        "graph": [
            BindSymbolicVars(dict(options.shapes)),
            CheckBounds(),
            *user_passes("import"),
            DropGradientNames(),
            RefineStructInfo(),
            PlaceOnDevices("cuda" if options.target.gpu else "cpu"),
            IsolateWrites(),
            NameLongDims(),
            ExpandEinsum(),
            BlockAttentionGradient(),
            GroupMatmuls(),
            DeadCodeElimination(),  # Or folding would transpose the weights that it took.
            *([ChannelsLast()] if machine.prefers_channels_last else []),
            FoldConstantExceptWeights(compile_for_folding),
            HoistReshapes(),
            SimplifyAlgebra(),
            EliminateCommonSubexpr(),
            DeadCodeElimination(),
            RecognizeAttention(),
            UseIntegerMatmuls(machine),
            UsePackedLinear(machine, always_rounds=precision == "int8"),
            KeepWeightsSmall(machine),
            DeadCodeElimination(),
            FoldConstant(compile_for_folding),
            *([RoundToBfloat16(machine)] if precision == "bfloat16" else []),
            MergeProjections(),
            DeadCodeElimination(),
            *([QuantizeToInt8(machine)] if precision == "int8" else []),
            EliminateCommonSubexpr(),
            DeadCodeElimination(),
            *user_passes("graph"),
        ],
        "fused": [
            OutlineSegments(),
            *([ExpandTransposed()] if machine.prefers_channels_last else []),
            UseWinograd(machine),
            PackWeights(machine),
            LegalizeForMachine(machine),
            FuseOps(),
            FuseTIR(native_only=True),
            RestoreViews(),
            *user_passes("fused"),
            MarkOverlaps(),
            *([ShareKernels()] if machine.shares_kernels else []),
            *([WriteIntoConcat(), UpdateInPlace()] if machine.writes_in_place else []),
        ],
        "loops": [ScheduleKernels(machine, precision), *user_passes("loops")],
    }


def stages(module: IRModule, options: Options) -> Iterator[tuple[str, IRModule]]:
    """Runs the pipeline on a module that has been through `checked`, and yields each stage."""
    for stage, passes in pipeline(options).items():
        sees_all = _UserPass | PlaceOnDevices | IsolateWrites
        steps = [
            each if isinstance(each, sees_all) else SparingOtherDevices(each) for each in passes
        ]
        # A new `PassContext` keeps the caller's from disabling any of these passes.
        with PassContext(instruments=[_ShowProgress(stage)]):
            module = Sequential(steps, name=stage)(module)
        if stage == "fused" and options.tracer:
            options.tracer.unscheduled = module
        yield stage, module


def run_to(last: str, module: IRModule, options: Options) -> IRModule:
    """The module at the stage `last`. Later stages do not run."""
    return next(result for stage, result in stages(module, options) if stage == last)


def checked(module: IRModule, subject: str = "the module") -> IRModule:
    """Normalises a module from outside the compiler, and raises if it is not well formed."""
    module = Normalize().transform(module.clone())
    if faults := violations(module):
        message, span = faults[0]
        place = f"{span.describe()}: " if span else ""
        raise ModelError(f"{subject} is not well formed: {place}{message}")
    return module


def compile_for_folding(function: tir.PrimFunc) -> KernelFunction:
    """Compiles a loop function for this machine, so that constant folding can run it."""
    alone = CheckBounds().transform(IRModule({"main": function.without_attr("global_symbol")}))
    code = NativeCode(NativeModule(alone, backend_for(Target())).artifact(), threads=1)
    return lambda args: code.call("main", args)


class _UserPass(Pass):
    """Runs a user's pass in the user's own `PassContext`, and checks its result."""

    def __init__(self, step: Pass) -> None:
        super().__init__(step.info.name)
        self._step, self._users_context = step, contextvars.copy_context()

    def transform(self, module: IRModule) -> IRModule:
        changed = self._users_context.run(self._step, module)
        changed = checked(changed, f"the pass {self.info.name} made a module that")
        return CheckBounds(trusted=set(module.functions.values())).transform(changed)


class _ShowProgress(PassInstrument):
    def __init__(self, stage: str) -> None:
        self._stage = stage

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        progress.step(f"{self._stage}, {info.name}")
