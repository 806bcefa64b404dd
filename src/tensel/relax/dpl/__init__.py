"""The dataflow pattern language: describe a piece of a graph, find it, and replace it.

`pattern` has the patterns, each with the rule by which it matches. `rules` makes a pass of a list
of patterns and their replacements, which is how Tensel's own passes are written. `context` and
`block_matching` find several bindings that are related only by their uses. `rewrite` has TVM's
entry points, and `script_rules` reads a pattern and its replacement from script.
"""

from tensel.importing import facades
from tensel.relax.dpl.constructors import (
    has_dtype as has_dtype,
    is_call_dps_packed as is_call_dps_packed,
    is_call_packed as is_call_packed,
    is_call_tir as is_call_tir,
    is_const as is_const,
    is_dfv as is_dfv,
    is_expr as is_expr,
    is_gv as is_gv,
    is_op as is_op,
    is_shape as is_shape,
    is_tuple as is_tuple,
    is_tuple_get_item as is_tuple_get_item,
    is_var as is_var,
    make_fused_bias_activation_pattern as make_fused_bias_activation_pattern,
    wildcard as wildcard,
)
from tensel.relax.dpl.context import PatternContext as PatternContext
from tensel.relax.dpl.edges import PatternSeq as PatternSeq
from tensel.relax.dpl.pattern import (
    AndPattern as AndPattern,
    AttrPattern as AttrPattern,
    CallPattern as CallPattern,
    ConstantPattern as ConstantPattern,
    DataflowVarPattern as DataflowVarPattern,
    DataTypePattern as DataTypePattern,
    DFPattern as DFPattern,
    ExprPattern as ExprPattern,
    ExternFuncPattern as ExternFuncPattern,
    FunctionPattern as FunctionPattern,
    GlobalVarPattern as GlobalVarPattern,
    NotPattern as NotPattern,
    OrPattern as OrPattern,
    PrimArrPattern as PrimArrPattern,
    ShapePattern as ShapePattern,
    StructInfoPattern as StructInfoPattern,
    TupleGetItemPattern as TupleGetItemPattern,
    TuplePattern as TuplePattern,
    UnorderedTuplePattern as UnorderedTuplePattern,
    VarPattern as VarPattern,
    WildcardPattern as WildcardPattern,
)
from tensel.relax.dpl.rewrite import (
    rewrite_bindings as rewrite_bindings,
    rewrite_call as rewrite_call,
)
from tensel.relax.dpl.script_rules import PatternMatchingRewriter as PatternMatchingRewriter

facades.export_imported(__name__)
