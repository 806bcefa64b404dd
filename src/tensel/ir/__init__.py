"""The infrastructure that the graph IR and the loop IR share: nodes, modules, equality and passes.

Every IR object is a `Node`, an immutable record whose class declares its fields and the variables
that it binds. Traversal, equality, hashing and serialisation are written once against those
declarations, so a new node class needs no visitor. Only `IRModule` is mutable.

Read `node.py` first. Then:

- `traversal.py`: walking and rewriting any node.
- `structural.py`: equality and hashing up to the renaming of bound variables.
- `module.py` and `transform.py`: modules, and the passes that transform them.
- `printer.py` and `storage.py`: IR as Python script, and as JSON.
"""

from tensel.importing import facades, lazy
from tensel.ir import (
    base as base,
    container as container,
    global_info as global_info,
    instrument as instrument,
    transform as transform,
)
from tensel.ir.attrs import DictAttrs as DictAttrs
from tensel.ir.container import Array as Array, Map as Map
from tensel.ir.serialization.construction import make_node as make_node
from tensel.ir.expr import (
    BaseFunc as BaseFunc,
    DummyGlobalInfo as DummyGlobalInfo,
    EnvFunc as EnvFunc,
    GlobalVar as GlobalVar,
    Op as Op,
    VDevice as VDevice,
)
from tensel.ir.module import IRModule as IRModule
from tensel.ir.node import Node as Node
from tensel.ir.op import register_op_attr as register_op_attr
from tensel.ir.span import SequentialSpan as SequentialSpan, SourceName as SourceName, Span as Span
from tensel.ir.serialization.storage import load_json as load_json, save_json as save_json
from tensel.ir.structural import (
    assert_structural_equal as assert_structural_equal,
    structural_equal as structural_equal,
    structural_hash as structural_hash,
)
from tensel.ir.type import (
    FuncType as FuncType,
    GlobalTypeVar as GlobalTypeVar,
    PrimType as PrimType,
    TupleType as TupleType,
    Type as Type,
    TypeCall as TypeCall,
    TypeKind as TypeKind,
    TypeVar as TypeVar,
)

__getattr__ = lazy.lazy_exports(__name__)
lazy.explain_missing(instrument.__name__, transform.__name__)

facades.export_imported(__name__, "base", "container", "global_info", "instrument", "transform")
