"""Tensel and llama.cpp behind one interface. An engine is imported only where it runs.

llama.cpp is driven through its C interface as llama-bench drives it: one `llama_decode` for each
call, with flash attention and the default batch sizes, and no logits copied unless they are used.
"""

import ctypes
import os
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np


class Tensel:
    name = "Tensel"

    def __init__(self, path: str, threads: int) -> None:
        from tensel import llm

        self._model = llm.load(path, threads=threads)

    @cached_property
    def _session(self) -> Any:
        return self._model.session()

    def truncate(self, length: int) -> None:
        self._session.truncate(length)

    def feed(self, ids: Sequence[int]) -> None:
        self._session.feed(ids)

    def all_logits(self, ids: Sequence[int]) -> np.ndarray:
        return np.asarray(self._session.feed(ids, all_logits=True))

    def generate(self, prompts: Sequence[str], tokens: int) -> list[list[int]]:
        """Continues the prompts greedily, as one batch, and gives each one's new tokens."""
        # `stream` runs the same loop as the model's `generate`, which gives only the texts.
        stream = self._model.stream(list(prompts), max_tokens=tokens, temperature=0)
        list(stream)
        return [completion.generated for completion in stream.completions]


@cache
def _llama_cpp() -> ModuleType:
    import llama_cpp

    llama_cpp.llama_log_set(_log_errors, None)
    llama_cpp.llama_backend_init()
    return llama_cpp


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def _log_errors(level: int, text: bytes, _: object) -> None:
    if level == 4:  # GGML_LOG_LEVEL_ERROR
        os.write(2, text)


def quantize(source: Path, target: Path, form: str) -> None:
    """Does what llama-quantize does by default."""
    api = _llama_cpp()
    settings = api.llama_model_quantize_default_params()
    settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{form}")
    if api.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp could not quantise {source} to {form}")


class LlamaCpp:
    name = "llama.cpp"
    # The positions of the session's cache, and of each prompt's in `generate`.
    _SESSION_POSITIONS, _GENERATE_POSITIONS = 2048, 256

    def __init__(self, path: str, threads: int) -> None:
        self._api = api = _llama_cpp()
        settings = api.llama_model_default_params()
        self._model = api.llama_model_load_from_file(os.fsencode(path), settings)
        if not self._model:
            raise RuntimeError(f"llama.cpp could not load {path}")
        self._threads, self._vocabulary = threads, api.llama_model_get_vocab(self._model)
        self._batch = api.llama_batch_init(self._SESSION_POSITIONS, 0, 1)
        self._greedy = api.llama_sampler_init_greedy()
        self._contexts: dict[int, Any] = {}  # those of `generate`, by the number of prompts

    def _new_context(self, sequences: int, positions: int) -> Any:
        settings = self._api.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = sequences, sequences * positions
        settings.n_threads = settings.n_threads_batch = self._threads
        settings.flash_attn_type = self._api.LLAMA_FLASH_ATTN_TYPE_ENABLED
        return self._api.llama_init_from_model(self._model, settings)

    @cached_property
    def _session(self) -> Any:
        return self._new_context(1, self._SESSION_POSITIONS)

    def _decode(self, context: Any, batch: Any) -> None:
        if status := self._api.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode failed with status {status}")
        self._api.llama_synchronize(context)

    def _decode_rows(self, context: Any, rows: Sequence[tuple[int, int, int, bool]]) -> None:
        """A row is a token, its sequence, its position and whether its logits are wanted."""
        batch = self._batch
        batch.n_tokens = len(rows)
        for i, (token, sequence, position, wanted) in enumerate(rows):
            batch.token[i], batch.pos[i], batch.logits[i] = token, position, wanted
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
        self._decode(context, batch)

    def truncate(self, length: int) -> None:
        self._api.llama_memory_seq_rm(self._api.llama_get_memory(self._session), 0, length, -1)

    def feed(self, ids: Sequence[int]) -> None:
        tokens = (self._api.llama_token * len(ids))(*ids)
        self._decode(self._session, self._api.llama_batch_get_one(tokens, len(ids)))

    def all_logits(self, ids: Sequence[int]) -> np.ndarray:
        api = self._api
        start = api.llama_memory_seq_pos_max(api.llama_get_memory(self._session), 0) + 1
        self._decode_rows(self._session, [(x, 0, at, True) for at, x in enumerate(ids, start)])
        shape = len(ids), api.llama_vocab_n_tokens(self._vocabulary)
        return np.ctypeslib.as_array(api.llama_get_logits(self._session), shape).copy()

    def generate(self, prompts: Sequence[str], tokens: int) -> list[list[int]]:
        """Continues the prompts greedily, as one batch. No token stops it."""
        api = self._api
        if len(prompts) not in self._contexts:
            self._contexts[len(prompts)] = self._new_context(len(prompts), self._GENERATE_POSITIONS)
        context = self._contexts[len(prompts)]
        api.llama_memory_clear(api.llama_get_memory(context), False)
        texts = [self.tokenize(prompt) for prompt in prompts]
        rows = [
            (token, sequence, position, position == len(ids) - 1)
            for sequence, ids in enumerate(texts)
            for position, token in enumerate(ids)
        ]
        for _ in range(tokens):
            self._decode_rows(context, rows)
            rows = [
                (api.llama_sampler_sample(self._greedy, context, i), sequence, position + 1, True)
                for i, (_, sequence, position, wanted) in enumerate(rows)
                if wanted
            ]
            for token, sequence, _, _ in rows:
                texts[sequence].append(token)
        return [ids[-tokens:] for ids in texts]

    def tokenize(self, text: str) -> list[int]:
        data = text.encode()
        ids = (self._api.llama_token * len(data))()
        count = self._api.llama_tokenize(
            self._vocabulary, data, len(data), ids, len(ids), False, False
        )
        return ids[:count]

    def bytes_per_token(self, depth: int) -> int:
        """What decoding reads: every weight, as the embedding is tied, and a float16 cache."""
        api, model = self._api, self._model
        head_size = api.llama_model_n_embd(model) // api.llama_model_n_head(model)
        keys = depth * api.llama_model_n_layer(model) * api.llama_model_n_head_kv(model) * head_size
        return api.llama_model_size(model) + 2 * keys * np.dtype(np.float16).itemsize


ENGINES = {engine.name: engine for engine in (Tensel, LlamaCpp)}
