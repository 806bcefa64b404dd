"""Relay: a statically typed functional language over tensors, which lowers to the graph IR.

Relay has generic functions, closures, algebraic data types and mutable references. A program is a
DAG of immutable nodes, in which a shared node is computed once. Relay has no optimiser and no shape
rules of its own: each operator translates into graph (Relax) operators, and its result type is read
off that translation.

Read `expr.py` first, then follow a program through the folders:

- `expr.py`, `function.py`, `adt.py` and `ty.py` define the nodes.
- `op/` builds calls of operators, and translates them.
- `inference/` gives every expression a type.
- `lowering/` turns a typed module into a graph module.
- `autodiff/` differentiates a function.

`analysis/`, `traversal.py` and `text/` serve all of these. `prelude/` is the standard library.
"""

from tensel.importing import facades, lazy
from tensel.ir.span import SequentialSpan as SequentialSpan, SourceName as SourceName, Span as Span
from tensel.relay import (
    adt as adt,
    analysis as analysis,
    backend as backend,
    build_module as build_module,
    expr as expr,
    expr_functor as expr_functor,
    frontend as frontend,
    function as function,
    loops as loops,
    op as op,
    param_dict as param_dict,
    parser as parser,
    prelude as prelude,
    transform as transform,
    ty as ty,
)
from tensel.relay.adt import (
    Clause as Clause,
    Constructor as Constructor,
    Match as Match,
    Pattern as Pattern,
    PatternConstructor as PatternConstructor,
    PatternTuple as PatternTuple,
    PatternVar as PatternVar,
    PatternWildcard as PatternWildcard,
    TypeData as TypeData,
)
from tensel.relay.analysis.variables import bind as bind
from tensel.relay.expr import (
    Call as Call,
    Constant as Constant,
    Expr as Expr,
    GlobalVar as GlobalVar,
    If as If,
    Let as Let,
    RefCreate as RefCreate,
    RefRead as RefRead,
    RefWrite as RefWrite,
    Tuple as Tuple,
    TupleGetItem as TupleGetItem,
    TupleWrapper as TupleWrapper,
    Var as Var,
    const as const,
    var as var,
)
from tensel.relay.expr_functor import (
    ExprFunctor as ExprFunctor,
    ExprMutator as ExprMutator,
    ExprVisitor as ExprVisitor,
)
from tensel.relay.function import Function as Function
from tensel.relay.op import *  # noqa: F403
from tensel.relay.param_dict import (
    load_param_dict as load_param_dict,
    save_param_dict as save_param_dict,
)
from tensel.relay.parser import fromtext as fromtext, parse as parse, parse_expr as parse_expr
from tensel.relay.prelude import Prelude as Prelude
from tensel.relay.scope_builder import ScopeBuilder as ScopeBuilder
from tensel.relay.ty import (
    Any as Any,
    FuncType as FuncType,
    GlobalTypeVar as GlobalTypeVar,
    IncompleteType as IncompleteType,
    RefType as RefType,
    RelayRefType as RelayRefType,
    ShapeVar as ShapeVar,
    TensorType as TensorType,
    TupleType as TupleType,
    Type as Type,
    TypeCall as TypeCall,
    TypeConstraint as TypeConstraint,
    TypeKind as TypeKind,
    TypeRelation as TypeRelation,
    TypeVar as TypeVar,
    scalar_type as scalar_type,
)

__getattr__ = lazy.lazy_exports(__name__, {"testing": "tensel.relay.testing"})

facades.export_imported(
    __name__,
    "adt",
    "analysis",
    "annotation",
    "backend",
    "build_module",
    "expr",
    "expr_functor",
    "frontend",
    "function",
    "image",
    "loops",
    "nn",
    "op",
    "op_attrs",
    "parser",
    "prelude",
    "transform",
    "ty",
)
