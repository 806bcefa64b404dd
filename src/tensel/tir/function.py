"""`PrimFunc`, the loop function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tensel.ir.attrs import AttrsLike, as_attrs
from tensel.ir.expr import BaseFunc
from tensel.ir.span import Span
from tensel.tir.buffer import Buffer
from tensel.tir.expr import Var
from tensel.tir.stmt import Stmt

# The attribute of a function whose buffers may overlap. It gets no schedule.
MAY_OVERLAP = "may_overlap"


class PrimFunc(BaseFunc, key="tir.PrimFunc", patterns=("arguments",), marks=0):
    """A function over buffers and scalars that returns nothing: it writes into its outputs.

    A variable that stands alone as a dimension of a buffer argument is defined by that argument.
    A buffer is given either among `params`, or as a handle that `buffer_map` maps to it.
    """

    arguments: tuple[Buffer | Var, ...]
    body: Stmt

    def __init__(
        self,
        params: Iterable[Buffer | Var],
        body: Stmt,
        ret_type: object = None,
        buffer_map: Mapping[Var, Buffer] | None = None,
        attrs: AttrsLike = None,
        span: Span | None = None,
    ) -> None:
        buffers: Mapping[Any, Buffer] = buffer_map or {}
        arguments = tuple(buffers.get(param, param) for param in params)
        self._assign(arguments=arguments, body=body, attrs=as_attrs(attrs), span=span)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls(fields.pop("arguments"), **fields)

    @property
    def params(self) -> tuple[Var, ...]:
        return tuple(a.data if isinstance(a, Buffer) else a for a in self.arguments)

    @property
    def buffers(self) -> list[Buffer]:
        return [argument for argument in self.arguments if isinstance(argument, Buffer)]

    @property
    def buffer_map(self) -> dict[Var, Buffer]:
        return {buffer.data: buffer for buffer in self.buffers}

    @property
    def shape_vars(self) -> list[Var]:
        """The variables that only the shapes of the buffer arguments define."""
        dims = (dim for buffer in self.buffers for dim in buffer.shape if isinstance(dim, Var))
        explicit = dict.fromkeys(self.arguments)
        return [var for var in dict.fromkeys(dims) if var not in explicit]

    def with_body(self, new_body: Stmt) -> PrimFunc:
        return self.replace(body=new_body)
