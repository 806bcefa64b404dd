"""Relay: a polymorphic functional language that is checked statically and lowered to graphs."""

from tensel._lazy import lazy_exports
from tensel.relay.adt import (
    Clause,
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    TypeData,
)
from tensel.relay.expr import (
    Call,
    Constant,
    Expr,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    bind,
    const,
    var,
)
from tensel.relay.function import Function
from tensel.relay.ty import *

__getattr__ = lazy_exports(__name__, {"create_executor": "tensel.relay_executor:create_executor"})
