"""Passes over graph functions: those of `tensel.compile`, some more, and ways to write one's own.

They live in `tensel.optimize`, above this layer, so `tensel.relax` imports this at first use.
"""

from tensel.optimize.annotate_tir_op_pattern import AnnotateTIROpPattern
from tensel.optimize.bind_params import BindParams
from tensel.optimize.bind_symbolic_vars import BindSymbolicVars
from tensel.optimize.canonicalize_bindings import CanonicalizeBindings
from tensel.optimize.dataflow import ConvertToDataflow, ToNonDataflow
from tensel.optimize.dead_code_elimination import DeadCodeElimination
from tensel.optimize.decompose_ops import DecomposeOpsForInference
from tensel.optimize.eliminate_common_subexpr import EliminateCommonSubexpr
from tensel.optimize.fold_constant import FoldConstant
from tensel.optimize.fuse_ops import FuseOps
from tensel.optimize.fuse_tir import FuseTIR
from tensel.optimize.lambda_lift import LambdaLift
from tensel.optimize.legalize_ops import LegalizeOps
from tensel.optimize.normalize import Normalize
from tensel.relax.passes import DataflowBlockPass, FunctionPass, dataflowblock_pass, function_pass

__all__ = [
    "AnnotateTIROpPattern",
    "BindParams",
    "BindSymbolicVars",
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DataflowBlockPass",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FunctionPass",
    "FuseOps",
    "FuseTIR",
    "LambdaLift",
    "LegalizeOps",
    "Normalize",
    "ToNonDataflow",
    "dataflowblock_pass",
    "function_pass",
]
