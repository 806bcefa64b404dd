"""State that lives from one call to the next.

Exported functions stay pure: each takes the state of every effect, and returns the new state.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensel import relax
from tensel.error import ModelError
from tensel.frontend.nn.tensor import IntExpr, Tensor, emit, emit_tensor, get_default_dtype
from tensel.relax import op


class Effect:
    """The base of a module's state. The exporter calls these methods; a subclass defines them."""

    def emit_init(self, name_hint: str, builder: relax.BlockBuilder) -> list[relax.Var]:
        """Emits the initial state, in the function `_initialize_effect`."""
        raise NotImplementedError

    def create(self, name_hint: str) -> list[relax.Var]:
        """New variables, through which a function takes the state."""
        raise NotImplementedError

    def set_state(self, state_vars: list[relax.Var]) -> None:
        """Makes these variables the current state."""
        raise NotImplementedError

    def finalize(self) -> list[relax.Var]:
        """Gives up the current state, for the function to return."""
        raise NotImplementedError

    def to(self, dtype: str | None = None) -> None:
        """Changes the dtype of the state, if it has one."""


class _OpaqueEffect(Effect):
    """An effect whose state is one object."""

    _state: relax.Var | None = None

    def create(self, name_hint: str) -> list[relax.Var]:
        return [relax.Var(name_hint, relax.ObjectStructInfo())]

    def set_state(self, state_vars: list[relax.Var]) -> None:
        (self._state,) = state_vars

    def finalize(self) -> list[relax.Var]:
        state, self._state = self.state, None
        return [state]

    @property
    def state(self) -> relax.Var:
        if self._state is None:
            raise ModelError(
                f"this {type(self).__name__} is not in a module that is being exported"
            )
        return self._state


class IOEffect(_OpaqueEffect):
    """A token that passes through the calls of `debug_func`, which keeps them, and in order."""

    def emit_init(self, name_hint: str, builder: relax.BlockBuilder) -> list[relax.Var]:
        return [builder.emit(op.null_value(), f"{name_hint}_io")]

    def create(self, name_hint: str) -> list[relax.Var]:
        return super().create(f"{name_hint}_io")


class KVCache(_OpaqueEffect):
    """A growing list of rows of `unit_shape`, such as the keys of the tokens so far.

    It starts empty, with room for `init_seq_len` rows.
    """

    def __init__(
        self, init_seq_len: int, unit_shape: Iterable[int], dtype: str | None = None
    ) -> None:
        self.init_seq_len = init_seq_len
        self.unit_shape = [int(size) for size in unit_shape]
        self.dtype = dtype or get_default_dtype()

    def emit_init(self, name_hint: str, builder: relax.BlockBuilder) -> list[relax.Var]:
        room = relax.ShapeExpr([self.init_seq_len, *self.unit_shape])
        create = op.call_pure_packed(
            "vm.builtin.attention_kv_cache_create",
            op.zeros(room, self.dtype),
            room,
            relax.PrimValue(0),
            sinfo_args=relax.ObjectStructInfo(),
        )
        return [builder.emit(create, name_hint)]

    def to(self, dtype: str | None = None) -> None:
        self.dtype = dtype or self.dtype

    def append(self, new_element: Tensor) -> None:
        """Adds the rows of a tensor of shape `(count, *unit_shape)`."""
        if new_element.dtype != self.dtype:
            raise ModelError(f"the cache holds {self.dtype}, but got {new_element.dtype}")
        append = op.call_inplace_packed(
            "vm.builtin.attention_kv_cache_append",
            self.state,
            new_element._expr,
            inplace_indices=[0],
            sinfo_args=relax.ObjectStructInfo(),
        )
        self.set_state([emit(append, "cache")])

    def view(self, seq_len: IntExpr) -> Tensor:
        """All rows so far. The call fails unless there are `seq_len` of them."""
        shape = relax.ShapeExpr([seq_len, *self.unit_shape])
        info = relax.TensorStructInfo(shape, self.dtype)
        name = "vm.builtin.attention_kv_cache_view"
        return emit_tensor(op.call_pure_packed(name, self.state, shape, sinfo_args=info), "view")
