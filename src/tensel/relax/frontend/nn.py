"""TVM's name for `tensel.frontend.nn`."""

import sys

from tensel.importing.lazy import lazy_exports

__getattr__ = lazy_exports(__name__)

# With these, `from tensel.relax.frontend.nn.op import relu` finds its module.
for _name in "core", "exporter", "modules", "op", "spec", "subroutine", "visitor":
    sys.modules[f"{__name__}.{_name}"] = __getattr__(_name)
