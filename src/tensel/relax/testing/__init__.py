"""Looking at the nodes of a graph program, as tests of passes do."""

from tensel.relax.testing import ast_printer
from tensel.relax.testing.ast_printer import dump_ast

__all__ = ["ast_printer", "dump_ast"]
