"""The loop IR (TIR): scalar expressions, buffers, loops and blocks.

A loop function (`PrimFunc`) reads and writes buffers in nests of `For` loops. Its computations sit
in blocks. A `Block` has axes of its own, each spatial or a reduction, and a `BlockRealize` gives
them values in terms of the loop variables. That separation lets `tensel.schedule` rewrite the loops
without changing the computation. The scalar expressions also serve the graph IR, as symbolic
dimensions.

Read `expr.py` and `stmt.py` first, then `function.py`. After those:

- `op.py` and `builder.py` build expressions and loop nests from Python.
- `stage.py` defines the simple form of block that fusion and automatic scheduling work on.
- `analysis.py` and `access.py` answer questions about variables, loads and stores.
- `printer.py` and `expr_printer.py` print the IR as script.
"""

import typing

from tensel.error import ScheduleError as ScheduleError
from tensel.importing import facades, lazy
from tensel.tir import analysis as analysis
from tensel.tir import gpu, printer  # noqa: F401  (They register intrinsics, and how nodes print.)
from tensel.tir.buffer import Buffer as Buffer, BufferLoad as BufferLoad, decl_buffer as decl_buffer
from tensel.tir.derived_functions import (
    add as add,
    bitwise_and as bitwise_and,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    div as div,
    exp2 as exp2,
    exp10 as exp10,
    fmod as fmod,
    indexdiv as indexdiv,
    indexmod as indexmod,
    infinity as infinity,
    isfinite as isfinite,
    isinf as isinf,
    likely as likely,
    log2 as log2,
    log10 as log10,
    multiply as multiply,
    nearbyint as nearbyint,
    power as power,
    shift_left as shift_left,
    shift_right as shift_right,
    subtract as subtract,
)
from tensel.tir.expr import (
    EQ as EQ,
    GE as GE,
    GT as GT,
    LE as LE,
    LT as LT,
    NE as NE,
    Add as Add,
    And as And,
    Broadcast as Broadcast,
    Call as Call,
    Cast as Cast,
    Div as Div,
    FloatImm as FloatImm,
    FloorDiv as FloorDiv,
    FloorMod as FloorMod,
    IntImm as IntImm,
    Let as Let,
    Max as Max,
    Min as Min,
    Mod as Mod,
    Mul as Mul,
    Not as Not,
    Or as Or,
    PrimExpr as PrimExpr,
    Ramp as Ramp,
    Select as Select,
    Shuffle as Shuffle,
    SizeVar as SizeVar,
    StringImm as StringImm,
    Sub as Sub,
    Var as Var,
    const as const,
)
from tensel.tir.function import PrimFunc as PrimFunc
from tensel.tir.op import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    all as all,
    any as any,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atanh as atanh,
    ceil as ceil,
    ceildiv as ceildiv,
    cos as cos,
    cosh as cosh,
    erf as erf,
    exp as exp,
    floor as floor,
    floordiv as floordiv,
    floormod as floormod,
    if_then_else as if_then_else,
    isnan as isnan,
    log as log,
    log1p as log1p,
    max as max,
    max_value as max_value,
    min as min,
    min_value as min_value,
    pow as pow,
    rand as rand,
    reinterpret as reinterpret,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    truncdiv as truncdiv,
    truncmod as truncmod,
)
from tensel.tir.stmt import (
    Allocate as Allocate,
    AssertStmt as AssertStmt,
    Block as Block,
    BlockRealize as BlockRealize,
    BufferStore as BufferStore,
    Evaluate as Evaluate,
    For as For,
    ForKind as ForKind,
    IfThenElse as IfThenElse,
    IterVar as IterVar,
    LetStmt as LetStmt,
    Range as Range,
    SeqStmt as SeqStmt,
    Stmt as Stmt,
    While as While,
)

if typing.TYPE_CHECKING:
    from tensel.schedule import Schedule as Schedule

_LAZY_MODULES = "ir_builder", "schedule", "stmt_functor"

__getattr__ = lazy.lazy_exports(__name__, {name: f"{__name__}.{name}" for name in _LAZY_MODULES})
lazy.explain_missing(analysis.__name__)

facades.export_imported(__name__, "Schedule", "comm_reducer", "ir_builder", "stmt_functor", "sum")
