"""Replaces kernels that differ only in sizes and constants by one general kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tensel import relax, tir
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.structural import exact_key, fingerprint
from tensel.ir.transform import Pass
from tensel.ir.traversal import substitute
from tensel.optimize.fusion.generalization import Generalized, Generalizer
from tensel.optimize.fusion.kernel_calls import KernelCallRecognizer
from tensel.optimize.simplify.dead_code_elimination import DeadCodeElimination
from tensel.relax.analysis.native import native_functions
from tensel.relax.rewriting.rewriter import Rewriter
from tensel.tir.expr import PrimExpr

# A kernel whose holes are all of these gains nothing from a general form of its own.
_PLAIN = tir.IntImm, tir.FloatImm, tir.Var
# The kernels that have the same most general form, by name.
_Family = dict[GlobalVar, tuple[Generalizer, Generalized]]


class ShareKernels(Pass):
    """A network then needs one kernel for each kind of layer, not one for each layer.

    a = R.call_tir(cls.conv_32_to_64, (x, w))         a = R.call_tir(cls.conv, (x, w), [2, 4])
    b = R.call_tir(cls.conv_64_to_96, (a, v))   ->    b = R.call_tir(cls.conv, (a, v), [4, 6])

    A constant that all those kernels agree on stays one. A size such as `(n + 3) // 4` becomes a
    symbol even in a kernel that is shared with no other, since proofs about it are far cheaper.
    """

    def transform(self, module: IRModule) -> IRModule:
        return DeadCodeElimination().transform(_Sharer(module).apply(native_functions(module)))


class _Replacement(NamedTuple):
    name: GlobalVar
    general: Generalized
    # The values of the holes in the kernel that is replaced.
    holes: list[PrimExpr]


class _Sharer(Rewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._recognizer = KernelCallRecognizer(mod)
        families: dict[Hashable, _Family] = defaultdict(dict)
        for name, function in mod.functions_items():
            kernel = self._recognizer.staged_function(name)
            if kernel is not None and "global_symbol" not in function.attrs:
                generalizer = Generalizer(kernel)
                general = generalizer.generalized()
                # A float's hole looks like an input of rank 0, so the holes are part of the key.
                families[fingerprint(general.function), *general.floats][name] = (
                    generalizer,
                    general,
                )
        self._replacements: dict[GlobalVar, _Replacement] = {}
        for family in families.values():
            self._share(family)

    def _share(self, family: _Family) -> None:
        first, (generalizer, general) = next(iter(family.items()))
        if len(family) == 1 and all(isinstance(x, _PLAIN) for x in general.holes):
            return
        columns = zip(*(each.holes for _, each in family.values()), strict=True)
        kept = {
            position
            for position, values in enumerate(columns)
            if isinstance(values[0], tir.IntImm | tir.FloatImm)
            and len(set(map(exact_key, values))) == 1
        }
        general = generalizer.generalized(kept) if kept else general
        name = self.builder_.add_func(general.function, first.name_hint)
        for member, (_, own) in family.items():
            self._replacements[member] = _Replacement(name, general, own.holes)

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        is_replaced = (
            isinstance(value, relax.Call) and value.args[:1] and value.args[0] in self._replacements
        )
        if not is_replaced or (call := self._recognizer.recognize(value)) is None:
            return value
        name, general, holes = self._replacements[call.name]
        floats = [_as_tensor(holes[position]) for position in general.floats]
        sizes = substitute([holes[position] for position in general.sizes], call.symbols)
        return relax.call_tir(name, [*call.inputs, *floats], call.result, sizes or None)


def _as_tensor(constant: PrimExpr) -> relax.Constant:
    assert isinstance(constant, tir.FloatImm)
    return relax.Constant(np.array(constant.value, constant.dtype))
