"""The decoding loop, for one prompt or a batch of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Literal

from tensel.llm.text.stop_strings import StopStrings

if TYPE_CHECKING:
    import numpy as np

    from tensel.llm.engine import Engine
    from tensel.llm.sampling import Sampler
    from tensel.llm.session import Session
    from tensel.llm.text.codec import Detokenizer

# The most prompts that decode together. More would be no faster, and each holds a cache.
_LARGEST_BATCH = 64


class Completion:
    """The text that follows one prompt, as it is generated."""

    def __init__(
        self,
        prompt: list[int],
        *,
        max_tokens: int,
        sampler: Sampler,
        detokenizer: Detokenizer,
        stop_ids: frozenset[int],
        stop_strings: Sequence[str],
    ) -> None:
        self.prompt = prompt
        self.generated: list[int] = []
        # "stop" after a stop token or string; "length" at `max_tokens` or the end of the context.
        self.finish_reason: Literal["stop", "length"] | None = None if max_tokens else "length"
        self._max_tokens, self._sampler, self._detokenizer = max_tokens, sampler, detokenizer
        self._stop_ids, self._stop_strings = stop_ids, StopStrings(stop_strings)

    def advance(self, logits: np.ndarray) -> str:
        """Chooses a token, and gives the text that can now be shown."""
        token = self._sampler.choose(logits)
        self.generated.append(token)
        is_stop = token in self._stop_ids
        text = "" if is_stop else self._stop_strings.add(self._detokenizer.add(token))
        if is_stop or self._stop_strings.found:
            self.finish_reason = "stop"
        elif len(self.generated) == self._max_tokens:
            self.finish_reason = "length"
        return text + self._stop_strings.held if self.finish_reason else text


class Scheduler:
    """Runs completions on an engine, and keeps the last session for a prompt that begins alike."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # A generation pops the session and owns it until it ends, so others meanwhile start their
        # own. A deque's `pop` and `append` are atomic. A lock could deadlock, since the garbage
        # collector may close an abandoned stream at any point.
        self._idle: deque[Session] = deque(maxlen=1)

    def run(self, completions: Sequence[Completion]) -> Generator[tuple[int, str], None, None]:
        """Yields pieces of text, each with the index of its completion."""
        waiting = deque(index for index, each in enumerate(completions) if not each.finish_reason)
        running: dict[int, Session] = {}
        try:
            while waiting or running:
                while waiting and len(running) < _LARGEST_BATCH:
                    index = waiting.popleft()
                    running[index] = self._session_for(completions[index].prompt)
                unread = [
                    completions[index].generated[-1:] or completions[index].prompt[len(session) :]
                    for index, session in running.items()
                ]
                logits = self._engine.feed(list(running.values()), unread)
                for index, row in zip(list(running), logits, strict=True):
                    text = completions[index].advance(row)
                    if completions[index].finish_reason:
                        self._idle.append(running.pop(index))
                    if text:
                        yield index, text
        finally:
            self._idle.extend(running.values())
            running.clear()  # A traceback would keep their caches alive.

    def _session_for(self, prompt: Sequence[int]) -> Session:
        """A session that holds a prefix of the prompt. The last token is left, for its logits."""
        try:
            session = self._idle.pop()
        except IndexError:
            return self._engine.session()
        shared = 0
        for cached, wanted in zip(session.tokens, prompt[:-1], strict=False):
            if cached != wanted:
                break
            shared += 1
        session.truncate(shared)
        return session
