"""From prompts to token ids, and from generated ids back to text."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tokenizers import AddedToken, Tokenizer, normalizers

from tensel.error import ArgumentError
from tensel.llm.text.template import ChatTemplate

# Put inside a control token's spelling, this keeps it ordinary text: the tokenizer looks for
# control tokens first, and only then does its normalizer delete the separator. These are
# noncharacters, which Unicode reserves for such internal use.
_SEPARATOR = "\ufdd0\ufdef\ufdd1"

# Some tokenizers do not flag their markers of turns, such as <|User|>, as special.
_MARKER = re.compile(r"<[|\uff5c].+[|\uff5c]>")
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

# Byte-level BPE spells a printable byte as itself, and the others in order from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_CHARACTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted({*range(0x100)} - {*_PRINTABLE}))
}


class TextCodec:
    """All that a source says about text: its tokenizer, chat template and stop tokens."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        leading_ids: Sequence[int],
        stop_ids: Collection[int],
        template: ChatTemplate | None,
    ) -> None:
        """Takes over `tokenizer`. `leading_ids` begin every plain text: the BOS token, or none."""
        self.stop_ids = frozenset(stop_ids)
        self._tokenizer, self._leading_ids, self._template = tokenizer, list(leading_ids), template
        self._added = tokenizer.get_added_tokens_decoder()
        self._control = {
            id_: token.content
            for id_, token in self._added.items()
            if token.special or _MARKER.fullmatch(token.content)
        }
        self._spellings: dict[int, bytes] = {}
        self._is_byte_level = self._join(["\u0120"]) == " "
        self._has_byte_tokens = self._join(["<0x41>"]) == "A"
        # SentencePiece puts a space before a text, which is no part of it.
        self.has_dummy_prefix = self._join(["\u2581a"]) == "a"

        tokenizer.no_truncation()
        tokenizer.no_padding()
        steps = [normalizers.Replace(_SEPARATOR, ""), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        # A control token that is matched after normalization would not see the separator.
        tokenizer.add_special_tokens(
            [
                AddedToken(each.content, lstrip=each.lstrip, rstrip=each.rstrip, normalized=False)
                for id_, each in self._added.items()
                if each.normalized and id_ in self._control
            ]
        )

    def encode_text(self, text: str) -> list[int]:
        """A whole prompt as its author spelled it, control tokens included."""
        ids, leading = self._encode(text), self._leading_ids
        return ids if ids[: len(leading)] == leading else leading + ids

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """Only the template writes control tokens, BOS among them. Messages stay text."""
        if self._template is None:
            raise ArgumentError("this model has no chat template, so it can only continue a text")
        return self._encode(self._template.render(self._escape(list(map(_checked, messages)))))

    def token_bytes(self, id_: int) -> bytes:
        """What a token adds to a text. Control tokens and a vocabulary's padding add nothing."""
        if id_ not in self._spellings:
            self._spellings[id_] = self._spell(id_)
        return self._spellings[id_]

    def _spell(self, id_: int) -> bytes:
        token = self._tokenizer.id_to_token(id_)
        if token is None or id_ in self._control:
            return b""
        if self._is_byte_level:
            if id_ in self._added or not all(each in _BYTE_OF_CHARACTER for each in token):
                return token.encode()
            return bytes(_BYTE_OF_CHARACTER[each] for each in token)
        if self._has_byte_tokens and (byte := _BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(byte[1])
        return self._join(["a", token])[1:].encode()  # A first token would lose its space.

    def _join(self, tokens: list[str]) -> str:
        decoder = self._tokenizer.decoder
        return " ".join(tokens) if decoder is None else str(decoder.decode(tokens))

    def _encode(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"the prompt is not valid Unicode: {error}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _escape(self, value: Any) -> Any:
        """A copy in which no string, at any depth, spells a control token."""
        if isinstance(value, str):
            for token in self._control.values():
                value = value.replace(token, token[0] + _SEPARATOR + token[1:])
        elif isinstance(value, Mapping):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            return [self._escape(item) for item in value]
        return value


def _checked(message: Any) -> dict[str, Any]:
    """The message with its content as one string, which is what every template can read."""
    match message:
        case {"role": str(), "content": str()} | {"role": str(), "tool_calls": [_, *_]}:
            return dict(message)
        case {"role": str(), "content": [*parts]} if all(map(_is_text_part, parts)):
            return {**message, "content": "".join(part["text"] for part in parts)}
    raise ArgumentError(
        f"a message needs a 'role' and a 'content' that are text, but one is {message!r:.100}"
    )


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


class Detokenizer:
    """Turns one stream of tokens into text. A character comes out once all its bytes are in."""

    def __init__(self, codec: TextCodec, *, starts_text: bool) -> None:
        self._codec = codec
        self._drops_space = starts_text and codec.has_dummy_prefix
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, id_: int) -> str:
        data = self._codec.token_bytes(id_)
        if data and self._drops_space:
            data, self._drops_space = data.removeprefix(b" "), False
        return self._utf8.decode(data)
