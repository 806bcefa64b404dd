"""Models written as Python classes, in the manner of PyTorch. TVM calls it `relax.frontend.nn`.

A `Module` (module.py) holds `Parameter`s, which are shapes and need no data (tensor.py). To export
a method, exporter.py calls it on placeholders that its spec describes (spec.py). Each operator
(`op/`) and layer (modules.py) then emits bindings into one dataflow block. State between calls
passes through the functions as effects (effects.py).
"""

from tensel.frontend.nn import core, exporter, modules, op, spec, subroutine, visitor  # noqa: F401
from tensel.frontend.nn.core import *  # noqa: F403
from tensel.frontend.nn.modules import *  # noqa: F403
from tensel.frontend.nn.op import *  # noqa: F403
from tensel.frontend.nn.subroutine import SubroutineMixin as SubroutineMixin
from tensel.frontend.nn.visitor import Mutator as Mutator
from tensel.importing import facades, lazy

facades.export_imported(
    __name__, "core", "exporter", "modules", "op", "spec", "subroutine", "visitor"
)
lazy.explain_missing(__name__)
