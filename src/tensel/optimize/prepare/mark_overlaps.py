"""Finds the loop functions that another one calls with buffers that may overlap."""

from __future__ import annotations

from itertools import permutations

from tensel import tir
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.tir.analysis import stores
from tensel.tir.function import MAY_OVERLAP


class MarkOverlaps(Pass):
    """Gives such a callee the attribute `MAY_OVERLAP`, so that its loops keep their order.

    cls.reverse(A.data, A.data)     ->      T.func_attr({"may_overlap": True}) in `reverse`

    A schedule takes a function's buffers to be distinct, as they are in a call from anywhere else.
    The attribute "tir.noalias" promises that.
    """

    def transform(self, module: IRModule) -> IRModule:
        module = module.clone()
        waiting = [each for _, each in module.definitions if isinstance(each, tir.PrimFunc)]
        while waiting:
            caller = waiting.pop()
            for call in find_all(caller.body, tir.Call):
                callee = module[call.op] if isinstance(call.op, GlobalVar) else None
                if isinstance(callee, tir.PrimFunc) and _needs_the_mark(caller, call, callee):
                    assert isinstance(call.op, GlobalVar)
                    module[call.op] = marked = callee.with_attr(MAY_OVERLAP, True)
                    waiting.append(marked)
        return module


def _needs_the_mark(caller: tir.PrimFunc, call: tir.Call, callee: tir.PrimFunc) -> bool:
    if callee.attrs.get(MAY_OVERLAP) or callee.attrs.get("tir.noalias"):
        return False
    # For each buffer of the callee, the caller's buffer of which it is a part.
    wholes = {}
    for param, arg in zip(callee.arguments, call.args, strict=False):
        match arg:
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad(buffer=whole),)):
                if isinstance(param, tir.Buffer):
                    wholes[param] = whole
    overlapping = caller.buffers if caller.attrs.get(MAY_OVERLAP) else ()
    # A callee that makes calls of its own may write any of its buffers through them.
    has_calls = any(isinstance(each.op, GlobalVar) for each in find_all(callee.body, tir.Call))
    return any(
        (wholes[a] is wholes[b] or (wholes[a] in overlapping and wholes[b] in overlapping))
        and (has_calls or stores(callee.body, a))
        for a, b in permutations(wholes, 2)
    )
