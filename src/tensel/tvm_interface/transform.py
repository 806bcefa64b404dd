"""`relax.transform`: the graph passes under TVM's names, and ways to write one's own."""

from tensel.driver.pipeline import compile_for_folding
from tensel.ir.module import IRModule
from tensel.optimize.functions.attach_global_symbol import AttachGlobalSymbol
from tensel.optimize.functions.bundle_model_params import BundleModelParams
from tensel.optimize.functions.expand_tuple_arguments import ExpandTupleArguments
from tensel.optimize.functions.inline_private_functions import InlinePrivateFunctions
from tensel.optimize.functions.lift_transform_params import LiftTransformParams
from tensel.optimize.functions.remove_purity_checking import RemovePurityChecking
from tensel.optimize.functions.remove_unused_parameters import RemoveUnusedParameters
from tensel.optimize.fusion.annotate_tir_op_pattern import AnnotateTIROpPattern
from tensel.optimize.fusion.fuse_ops import FuseOps
from tensel.optimize.fusion.fuse_tir import FuseTIR
from tensel.optimize.fusion.legalize_ops import LegalizeOps
from tensel.optimize.prepare.bind_params import BindParams
from tensel.optimize.prepare.bind_symbolic_vars import BindSymbolicVars
from tensel.optimize.prepare.lambda_lift import LambdaLift
from tensel.optimize.prepare.normalize import Normalize
from tensel.optimize.simplify.dead_code_elimination import DeadCodeElimination
from tensel.optimize.simplify.decompose_ops import DecomposeOpsForInference, DecomposeOpsForTraining
from tensel.optimize.simplify.fold_constant import ConstantFolder
from tensel.relax.rewriting.canonicalize_bindings import CanonicalizeBindings
from tensel.relax.rewriting.dataflow import ConvertToDataflow, ToNonDataflow
from tensel.relax.rewriting.eliminate_common_subexpr import EliminateCommonSubexpr
from tensel.relax.rewriting.passes import (
    DataflowBlockPass,
    FunctionPass,
    dataflowblock_pass,
    function_pass,
)
from tensel.relax.rewriting.rewriter import RewritePass
from tensel.relax.training.gradient import Gradient

__all__ = [
    "AnnotateTIROpPattern",
    "AttachGlobalSymbol",
    "BindParams",
    "BindSymbolicVars",
    "BundleModelParams",
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DataflowBlockPass",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "DecomposeOpsForTraining",
    "EliminateCommonSubexpr",
    "ExpandTupleArguments",
    "FoldConstant",
    "FunctionPass",
    "FuseOps",
    "FuseTIR",
    "Gradient",
    "InlinePrivateFunctions",
    "LambdaLift",
    "LegalizeOps",
    "LiftTransformParams",
    "Normalize",
    "RemovePurityChecking",
    "RemoveUnusedParameters",
    "ToNonDataflow",
    "dataflowblock_pass",
    "function_pass",
]


class _Folder(ConstantFolder):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod, compile_for_folding)


class FoldConstant(RewritePass):
    """Replaces operators and `call_tir` on constants by their result, unless it is much larger."""

    rewriter = _Folder
