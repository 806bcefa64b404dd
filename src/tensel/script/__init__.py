"""Script: the Python syntax in which both IRs are written, and in which they are printed.

    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n", 4), "float32")):
            return R.exp(x)

Python never runs the body of a decorated function. The decorator parses its source into IR instead.
`ir.py`, `relax.py` and `tir.py` are the namespaces `I`, `R` and `T` that scripts use: read those
for what a script can say, and `parsing/__init__.py` for how it is parsed. `ir_builder` builds the
same from calls that Python runs. The printers stand beside the nodes, in `tensel.ir`, `tensel.tir`
and `tensel.relax`.
"""

from tensel.importing import lazy
from tensel.script import ir, relax, tir
from tensel.script.parsing.decorators import ir_module
from tensel.script.parsing.text import from_source

__all__ = ["from_source", "ir", "ir_module", "relax", "tir"]

__getattr__ = lazy.lazy_exports(
    __name__, {name: f"{__name__}.{name}" for name in ("ir_builder", "parser")}
)
