"""The graph IR: functions on tensors with symbolic shapes."""

from tensel.importing import facades, lazy
from tensel.ir.expr import GlobalVar as GlobalVar, StructInfo as StructInfo
from tensel.ir.span import Span as Span
from tensel.ir.type import FuncType as FuncType, TupleType as TupleType, Type as Type
from tensel.relax import (
    analysis as analysis,
    expr_functor as expr_functor,
    op as op,
    printer as printer,  # It registers how the nodes print.
)
from tensel.relax.block_builder import BlockBuilder as BlockBuilder
from tensel.relax.expr import (
    Binding as Binding,
    BindingBlock as BindingBlock,
    Call as Call,
    Constant as Constant,
    DataflowBlock as DataflowBlock,
    DataflowVar as DataflowVar,
    DataTypeImm as DataTypeImm,
    Expr as Expr,
    ExternFunc as ExternFunc,
    Function as Function,
    If as If,
    MatchCast as MatchCast,
    PrimValue as PrimValue,
    SeqExpr as SeqExpr,
    StringImm as StringImm,
    Tuple as Tuple,
    TupleGetItem as TupleGetItem,
    Var as Var,
    VarBinding as VarBinding,
    const as const,
    extern as extern,
    get_shape_of as get_shape_of,
)
from tensel.relax.expr_functor import (
    ExprFunctor as ExprFunctor,
    PyExprMutator as PyExprMutator,
    PyExprVisitor as PyExprVisitor,
)
from tensel.relax.op import (
    call_dps_packed as call_dps_packed,
    call_pure_packed as call_pure_packed,
    call_tir as call_tir,
    call_tir_inplace as call_tir_inplace,
    call_tir_with_grad as call_tir_with_grad,
)
from tensel.relax.struct_info import (
    FuncStructInfo as FuncStructInfo,
    ObjectStructInfo as ObjectStructInfo,
    PrimStructInfo as PrimStructInfo,
    ShapeExpr as ShapeExpr,
    ShapeStructInfo as ShapeStructInfo,
    TensorStructInfo as TensorStructInfo,
    TupleStructInfo as TupleStructInfo,
    get_struct_info as get_struct_info,
    has_void_struct_info as has_void_struct_info,
    match_struct_info as match_struct_info,
    update_struct_info as update_struct_info,
)
from tensel.relax.type import (
    ObjectType as ObjectType,
    PackedFuncType as PackedFuncType,
    ShapeType as ShapeType,
    TensorType as TensorType,
)
from tensel.runtime.vm import VirtualMachine as VirtualMachine

_LAZY_MODULES = "dpl", "frontend", "testing", "training", "transform", "utils"

__getattr__ = lazy.lazy_exports(
    __name__,
    {
        "VMExecutable": "tensel.runtime:Model",
        "convert_to_expr": "tensel.relax.utils:convert_to_expr",
        **{name: f"{__name__}.{name}" for name in _LAZY_MODULES},
    },
)
lazy.explain_missing_members(VirtualMachine, "tensel.relax.VirtualMachine")

facades.export_imported(
    __name__,
    "analysis",
    "build",
    "dpl",
    "expr_functor",
    "frontend",
    "get_default_pipeline",
    "get_pipeline",
    "op",
    "register_pipeline",
    "testing",
    "training",
    "transform",
    "utils",
)
