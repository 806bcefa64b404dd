"""A loaded language model: text in, text out."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tensel.error import ArgumentError, ModelError
from tensel.llm.generation import Completion, Scheduler
from tensel.llm.sampling import Sampler, check_count
from tensel.llm.text.codec import Detokenizer, TextCodec

if TYPE_CHECKING:
    from tensel.llm.engine import Engine
    from tensel.llm.session import Session

# A text to continue, or the messages of a chat to answer.
Prompt = str | Sequence[Mapping[str, Any]]

Piece = TypeVar("Piece")

_DEFAULT_MAX_TOKENS = 1024


class Stream(Iterator[Piece]):
    """Pieces of text as they are generated. `completions` has the progress of each prompt."""

    def __init__(
        self, pieces: Generator[Piece, None, None], completions: Sequence[Completion]
    ) -> None:
        self._pieces, self.completions = pieces, completions

    def __next__(self) -> Piece:
        return next(self._pieces)

    def close(self) -> None:
        """Ends the generation early, as dropping the stream does."""
        self._pieces.close()


class Model:
    """What `load` returns. Several threads may use it at once."""

    def __init__(self, engine: Engine, codec: Callable[[], TextCodec]) -> None:
        """`codec` raises if the source has no usable tokenizer. Sessions work all the same."""
        self._engine, self._codec, self._scheduler = engine, codec, Scheduler(engine)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a language model cannot be copied or pickled: call llm.load again")

    @property
    def context(self) -> int:
        """The most tokens that a session holds."""
        return self._engine.context

    def session(self) -> Session:
        """A new, empty key-value cache, to feed token ids to."""
        return self._engine.session()

    def generate(
        self,
        prompt: Prompt | Sequence[Prompt],
        *,
        max_tokens: int | None = _DEFAULT_MAX_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> str | list[str]:
        """The continuation of a text, or the answer to chat messages. For a list of those, a list.

        Generation ends at a stop token, before any string of `stop`, after `max_tokens`, or when
        the context is full. It is greedy unless one of the four options of sampling is given.
        """
        completions = self._start(prompt, max_tokens, stop, temperature, top_k, top_p, seed)
        pieces: list[list[str]] = [[] for _ in completions]
        for index, piece in self._scheduler.run(completions):
            pieces[index].append(piece)
        texts = ["".join(each) for each in pieces]
        return texts if _is_batch(prompt) else texts[0]

    def stream(
        self,
        prompt: Prompt | Sequence[Prompt],
        *,
        max_tokens: int | None = _DEFAULT_MAX_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> Stream[Any]:
        """`generate`, piece by piece. For a list of prompts, it yields `(index, piece)`.

        Invalid arguments are refused by this call, not by the first step of the iteration.
        """
        completions = self._start(prompt, max_tokens, stop, temperature, top_k, top_p, seed)
        pieces = self._scheduler.run(completions)
        return Stream(pieces if _is_batch(prompt) else (text for _, text in pieces), completions)

    def _start(
        self, prompt: Any, max_tokens: int | None, stop: Any, *sampling: Any
    ) -> list[Completion]:
        check_count("max_tokens", max_tokens)
        stop_strings, codec, completions = _stop_strings(stop), self._codec(), []
        for each in prompt if _is_batch(prompt) else [prompt]:
            ids = self._encode(each)
            room = self.context - len(ids) + 1  # The last token is chosen, but never fed.
            completions.append(
                Completion(
                    ids,
                    max_tokens=room if max_tokens is None else min(max_tokens, room),
                    sampler=Sampler(*sampling),
                    detokenizer=Detokenizer(
                        codec, starts_text=not (isinstance(each, str) and each)
                    ),
                    stop_ids=codec.stop_ids,
                    stop_strings=stop_strings,
                )
            )
        return completions

    def _encode(self, prompt: Any) -> list[int]:
        match prompt:
            case str():
                ids = self._codec().encode_text(prompt)
            case [Mapping(), *_]:
                ids = self._codec().encode_chat(prompt)
            case _:
                raise ArgumentError(
                    f"a prompt is a text or a list of chat messages, not {prompt!r:.100}"
                )
        if not ids:
            raise ArgumentError("the prompt is empty, and this model has no token to begin with")
        if len(ids) > self.context:
            raise ArgumentError(
                f"the prompt has {len(ids)} tokens, but the context holds {self.context}"
            )
        if max(ids) >= (vocabulary := self._engine.config.vocabulary):
            raise ModelError(
                f"the tokenizer gave token {max(ids)}, but the model's vocabulary has {vocabulary}"
            )
        return ids


def _is_batch(prompt: Any) -> bool:
    match prompt:
        case [] | [str() | [*_], *_]:
            return True
    return False


def _stop_strings(stop: Any) -> list[str]:
    strings = [] if stop is None else list(stop) if isinstance(stop, list | tuple | set) else [stop]
    if not all(isinstance(each, str) and each for each in strings):
        raise ArgumentError(f"stop must be one or more strings, none of them empty, not {stop!r}")
    return strings
