"""Tools for tests of graph passes.

`ast_printer.py` shows a program as its tree of nodes, and `nn.py` builds small networks.
"""

from tensel.importing import lazy
from tensel.relax.testing import ast_printer, nn
from tensel.relax.testing.ast_printer import dump_ast

__all__ = ["ast_printer", "dump_ast", "nn"]

lazy.explain_missing(__name__)
