"""Specialises a function with unknown ranks or dtypes to those of the arguments of one call.

    def f(x: R.Tensor):     ->      def f(x: R.Tensor((x_dim0, x_dim1), "float32")):

The dimensions stay symbolic, so the result serves all arguments of the same ranks and dtypes.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensel import relax, tir
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.ir.module import IRModule
from tensel.relax.analysis.native import native_functions
from tensel.relax.analysis.recursion import callees_first


def only_functions(module: IRModule, names: Iterable[str]) -> IRModule:
    """A module with just the named functions, and all that they call."""
    reached = callees_first(module, names)
    return IRModule({module.get_global_var(name): module[name] for name in reached})


def specialize(module: IRModule, name: str, structure: Any) -> IRModule:
    """A module whose one public function is `name`, specialised to `structure`.

    `structure` describes the arguments, as the runtime's `structure_of` gives it.
    """
    module = only_functions(module, [name])
    function, mutator = module[name], relax.PyExprMutator(module)
    params = []
    for param, found in zip(function.params, structure, strict=True):
        params.append(
            relax.Var(param.name_hint, _specialized(param.struct_info, found, param.name_hint))
        )
        mutator.set_var_remap(param, params[-1])
    try:
        body = mutator.visit_with_new_scope(function.body, params)
    except ModelError as error:
        raise ArgumentError(str(error)) from None
    module[name] = relax.Function(params, body, attrs={"global_symbol": name})
    if name not in native_functions(module):
        raise UnsupportedError(f"a rank or dtype in {name!r} does not follow from its arguments")
    return module


def _specialized(info: relax.StructInfo, found: Any, name: str) -> relax.StructInfo:
    """`info` with the dtype and rank in `found`, and new symbols for unknown dimensions."""

    def sizes(rank: int) -> list[tir.PrimExpr]:
        return [tir.SizeVar(f"{name}_dim{axis}", "int64") for axis in range(rank)]

    match info:
        case relax.TensorStructInfo():
            dtype, rank = found.split()
            return info.replace(dtype=dtype, shape=info.get_shape() or sizes(int(rank)))
        case relax.ShapeStructInfo(values=None):
            return relax.ShapeStructInfo(sizes(found))
        case relax.TupleStructInfo():
            fields = zip(info.fields, found, strict=True)
            return relax.TupleStructInfo(_specialized(*pair, name) for pair in fields)
    return info
