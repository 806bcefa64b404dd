"""TVM's modules that are no files here. Each is another name for the module that has its names.

So `from tensel.relax.op.base import call_tir` works, although operators are filed otherwise.
"""

_OPERATOR_FILES = """base binary create datatype index linear_algebra manipulate mask qdq search set
    sorting statistical ternary unary"""

# For each package, the names of its modules in TVM.
_PARTS = {
    "tensel.ir": "function",
    "tensel.relax": "pipeline ty vm_build",
    "tensel.relax.op": _OPERATOR_FILES,
    "tensel.relax.training": "setup_trainer trainer",
    "tensel.relax.transform": "transform",
    "tensel.relay.op": "algorithm tensor transform",
    "tensel.relay.transform": "transform",
    "tensel.te": "operation",
    "tensel.tir": "generic",
    "tensel.topi": "broadcast math tensor",
}

TVM_PATHS = {
    **{f"{package}.{part}": package for package, parts in _PARTS.items() for part in parts.split()},
    **{f"tensel.script.parser.{name}": f"tensel.script.{name}" for name in ("ir", "relax", "tir")},
    **{f"tensel.relay.{name}": f"tensel.relay.op.{name}" for name in ("annotation", "image", "nn")},
    "tensel.parser": "tensel.relay.parser",
    "tensel.relax.vm": "tensel.runtime.vm",
}
