"""Re-exports under TVM's module path `ir.base`."""

from tensel.ir.expr import EnvFunc
from tensel.ir.node import Node
from tensel.ir.serialization.storage import load_json, save_json
from tensel.ir.span import SequentialSpan, SourceName, Span
from tensel.ir.structural import assert_structural_equal, structural_equal, structural_hash

__all__ = [
    "EnvFunc",
    "Node",
    "SequentialSpan",
    "SourceName",
    "Span",
    "assert_structural_equal",
    "load_json",
    "save_json",
    "structural_equal",
    "structural_hash",
]
