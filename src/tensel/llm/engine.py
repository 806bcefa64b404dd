"""Runs a model: its compiled step, its weights, and the cache that its sessions share."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.llm.checkpoint import Checkpoint
from tensel.llm.layout import layout_of
from tensel.llm.page_pool import PagePool
from tensel.llm.program import compile_step
from tensel.llm.session import Session
from tensel.llm.weights import load_weights
from tensel.runtime import devices
from tensel.runtime.values.tensor import Device
from tensel.target.target import Target, TargetLike
from tensel.weights.pages import PAGE

# The most tokens in one step. More would only push the activations out of the processor's caches.
_CHUNK = 256


class Engine:
    def __init__(
        self,
        checkpoint: Checkpoint,
        target: TargetLike = "host",
        *,
        precision: str | None = None,
        context: int | None = None,
        threads: int | None = None,
    ) -> None:
        self.config, self._target = checkpoint.config, Target(target)
        self.context = checkpoint.context if context is None else context
        if not isinstance(self.context, int) or not 0 < self.context <= checkpoint.context:
            raise ArgumentError(
                f"context must be from 1 to the model's {checkpoint.context}, not {context!r}"
            )
        self._rotations = checkpoint.rotations[: max(self.config.rotation_of_layer) + 1]
        self._short_context = checkpoint.short_context
        layout = layout_of(checkpoint, self._target, precision)
        self._step = compile_step(self.config, layout, self._target, threads)
        weights = load_weights(checkpoint, layout)
        names = (each.name for each in self._step.inputs)
        self._weights = [self._placed(weights[name]) for name in names if name in weights]
        page = self.config.key_value_heads, 2, self.config.head_features * PAGE
        self.pool = PagePool(self.config.layers, page, layout.cache_dtype, bool(self._target.gpu))
        # Held while a session or the pool changes.
        self.lock = threading.Lock()

    def _placed(self, array: np.ndarray) -> Any:
        return devices.tensor(array, Device("cuda", 0)) if self._target.gpu else array

    def session(self) -> Session:
        return Session(self)

    def feed(
        self, sessions: Sequence[Session], ids: Sequence[Any], *, all_logits: bool = False
    ) -> np.ndarray:
        """Appends tokens to each session, in one batch. Gives a row of logits for each session.

        With `all_logits`, there is a row for each token instead.
        """
        new = [self._checked(each) for each in ids]
        if len(new) != len(set(sessions)) or any(each._engine is not self for each in sessions):
            raise ArgumentError("each list of tokens needs a session of its own, from this model")
        with self.lock:
            lengths = [len(x) + len(tokens) for x, tokens in zip(sessions, new, strict=True)]
            if max(lengths) > self.context:
                raise ArgumentError(f"{max(lengths)} tokens do not fit a context of {self.context}")
            for session, length in zip(sessions, lengths, strict=True):
                session._reserve(length)
                self._match_rotations(session, length)
            logits = self._run(sessions, new, list(map(len, sessions)), lengths, all_logits)
            # Until now, the cache had changed only past the sessions' ends.
            for session, tokens in zip(sessions, new, strict=True):
                session._tokens += tokens
        return logits

    def _match_rotations(self, session: Session, length: int) -> None:
        """Recomputes a cache whose keys were rotated for the other side of the short context."""
        is_long = length > self._short_context
        if session._tokens and session._is_long != is_long:
            session._is_long = None
            self._run([session], [session._tokens], [0], [length], wants_all=False)
        session._is_long = is_long

    def _checked(self, ids: Any) -> list[int]:
        try:
            array = np.asarray(ids)
        except ValueError:  # Its rows differ in length.
            array = np.asarray(ids, object)
        if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
            found = f"{array.dtype} of shape {array.shape}" if array.size else "none"
            raise ArgumentError(f"tokens must be a list of one or more integers, not {found}")
        tokens: list[int] = array.tolist()
        for token in min(tokens), max(tokens):
            if not 0 <= token < self.config.vocabulary:
                raise ArgumentError(
                    f"token {token} is out of range for a vocabulary of {self.config.vocabulary}"
                )
        return tokens

    def _run(
        self,
        sessions: Sequence[Session],
        new: list[list[int]],
        starts: list[int],
        lengths: list[int],
        wants_all: bool,
    ) -> np.ndarray:
        page_table = np.zeros((len(sessions), self.pool.table_width(max(lengths))), np.int64)
        # For each token: its id, sequence and position, and the length that its sequence will have.
        entries = []
        for index, (session, length) in enumerate(zip(sessions, lengths, strict=True)):
            pages = session._pages[: page_table.shape[1]]
            page_table[index, : len(pages)] = pages
            numbered = enumerate(new[index], start=starts[index])
            entries += [(token, index, position, length) for position, token in numbered]
        if len(entries) <= _CHUNK:
            return self._run_chunk(entries, page_table, wants_all)
        shape = len(entries if wants_all else sessions), self.config.vocabulary
        logits, filled = np.empty(shape, np.float32), 0
        for first in range(0, len(entries), _CHUNK):
            rows = self._run_chunk(entries[first : first + _CHUNK], page_table, wants_all)
            logits[filled : filled + len(rows)] = rows
            filled += len(rows)
        return logits

    def _run_chunk(
        self, entries: list[tuple[int, int, int, int]], page_table: np.ndarray, wants_all: bool
    ) -> np.ndarray:
        table = np.array(entries, np.int64)
        tokens, _, positions, lengths = table.T.copy()
        wanted = [i for i, (*_, at, length) in enumerate(entries) if wants_all or at + 1 == length]
        shape = len(entries), len(self._rotations), 2, self.config.rotary_pairs
        angles = np.empty(shape, np.float32)
        for index, rotation in enumerate(self._rotations):
            angles[:, index, 0], angles[:, index, 1] = rotation(positions, lengths)
        inputs = tokens, np.array(wanted, np.int64), table[:, 1:3].copy(), page_table, angles
        logits = self._step(*inputs, *self._weights, *self.pool.arrays)
        return logits if isinstance(logits, np.ndarray) else logits.numpy()
