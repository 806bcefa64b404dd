"""The tokenizer, chat template and stop tokens in the metadata of a GGUF file.

The file has the vocabulary, but only a name for the rules that split a text into words.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tensel.error import ModelError, UnsupportedError
from tensel.llm.text.codec import TextCodec
from tensel.llm.text.template import ChatTemplate

# The values of `tokenizer.ggml.token_type`.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5

# A file has room for one EOS token, where the original model may have listed several.
_ENDS_OF_TURN = (
    *("<|endoftext|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<eos>"),
    *("<|end_of_text|>", "<|eot_id|>", "<|eom_id|>"),
)

# The tokens that chat templates know by another name than GGUF's.
_TEMPLATE_NAMES = {"unknown": "unk", "padding": "pad"}

# SentencePiece's spelling of a space.
_SPACE = "\u2581"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_BEFORE_WORD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"{_BEFORE_WORD}{_UPPER}*{_LOWER}+|{_BEFORE_WORD}{_UPPER}+{_LOWER}*"
_WORD = rf"{_CONTRACTION}|{_BEFORE_WORD}\p{{L}}+"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+"


class _PreTokenizer(NamedTuple):
    # Each splits the words that those before it left.
    patterns: Sequence[str]
    # Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    ignores_merges: bool = False
    # Whether a text begins with BOS, if the file does not say.
    adds_bos: bool = False
    composes_unicode: bool = False


_LLAMA3 = _PreTokenizer(
    [rf"{_WORD}|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"], ignores_merges=True, adds_bos=True
)
_QWEN2 = _PreTokenizer([rf"{_WORD}|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"], composes_unicode=True)
_PRE_TOKENIZERS = {
    "default": _PreTokenizer([r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"]),
    "gpt-2": _PreTokenizer([_GPT2]),
    "smollm": _PreTokenizer([r"\p{N}", _GPT2]),
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3"], _LLAMA3),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _QWEN2),
    "tekken": _PreTokenizer(
        [rf"{_CASED_WORD}|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"], ignores_merges=True, adds_bos=True
    ),
    "gpt-4o": _PreTokenizer(
        [rf"(?:{_CASED_WORD}){_CONTRACTION}?|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"]
    ),
}


def codec_from_gguf(metadata: Mapping[str, Any]) -> TextCodec:
    fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    kind, tokens = fields.get("model", "none"), fields.get("tokens")
    if kind in ("none", "no_vocab") or not tokens:
        raise ModelError(
            "the GGUF file has no tokenizer, so the model takes no text, "
            "only token ids in `session().feed`"
        )
    if kind not in ("gpt2", "llama"):
        raise UnsupportedError(f"the GGUF tokenizer {kind!r} is not supported, only gpt2 and llama")
    types = _for_each_token(fields, "token_type", _NORMAL)
    vocabulary = {token: id_ for id_, token in enumerate(tokens) if types[id_] != _UNUSED}
    named_ids = _named_ids(fields)
    if kind == "gpt2":
        rules = _pre_tokenizer(fields.get("pre") or "default")
        tokenizer, adds_bos = (
            _byte_level(vocabulary, fields.get("merges", ()), rules),
            rules.adds_bos,
        )
    else:
        tokenizer, adds_bos = _sentencepiece(vocabulary, types, fields), True
        named_ids = {"unknown": 0, "bos": 1, "eos": 2} | named_ids

    # Phi-3's markers swallow the white space after them, which its files do not record.
    strips = kind == "llama" and metadata.get("general.architecture") == "phi3"
    tokenizer.add_tokens(
        [
            AddedToken(
                token,
                special=type_ != _USER_DEFINED or token in _ENDS_OF_TURN,
                normalized=False,
                rstrip=strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
            )
            for token, type_ in zip(tokens, types, strict=True)
            if type_ in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        ]
    )
    stop_ids = [named_ids[name] for name in ("eos", "eot", "eom") if name in named_ids]
    stop_ids += [vocabulary[token] for token in _ENDS_OF_TURN if token in vocabulary]
    adds_bos = fields.get("add_bos_token", adds_bos) and "bos" in named_ids
    variables = {
        f"{_TEMPLATE_NAMES.get(name, name)}_token": tokens[id_] for name, id_ in named_ids.items()
    }
    template = metadata.get("tokenizer.chat_template")
    return TextCodec(
        tokenizer,
        leading_ids=[named_ids["bos"]] if adds_bos else [],
        stop_ids=stop_ids,
        template=ChatTemplate(template, variables) if template else None,
    )


def _for_each_token(fields: Mapping[str, Any], name: str, default: float) -> Sequence[Any]:
    count = len(fields["tokens"])
    values: Sequence[Any] = fields.get(name, [default] * count)
    if len(values) != count:
        raise ModelError(f"the GGUF file has {count} tokens, but {len(values)} in its {name}")
    return values


def _named_ids(fields: Mapping[str, Any]) -> dict[str, int]:
    """The ids of BOS, EOS and their like. Some files give -1 for one that they lack."""
    return {
        key.removesuffix("_token_id"): id_
        for key, id_ in fields.items()
        if key.endswith("_token_id") and 0 <= id_ < len(fields["tokens"])
    }


def _pre_tokenizer(name: str) -> _PreTokenizer:
    if name not in _PRE_TOKENIZERS:
        raise UnsupportedError(
            f"the GGUF pre-tokenizer {name!r} is not supported, only {', '.join(_PRE_TOKENIZERS)}"
        )
    return _PRE_TOKENIZERS[name]


def _byte_level(
    vocabulary: dict[str, int], merges: Sequence[str], rules: _PreTokenizer
) -> Tokenizer:
    pairs: list[Any] = [tuple(merge.split(" ")) for merge in merges]
    try:
        tokenizer = Tokenizer(models.BPE(vocabulary, pairs, ignore_merges=rules.ignores_merges))
    except Exception as error:  # The library raises no narrower class.
        raise ModelError(f"the GGUF file's merges do not fit its tokens: {error}") from error
    if rules.composes_unicode:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            *(pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rules.patterns),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(
    vocabulary: dict[str, int], types: Sequence[int], fields: Mapping[str, Any]
) -> Tokenizer:
    """SentencePiece joins the two neighbours that make the piece of the highest score.

    As a list of merges, that is every way to cut a piece into two others, best piece first.
    """
    scores = _for_each_token(fields, "scores", 0.0)
    pieces = {piece: scores[id_] for piece, id_ in vocabulary.items() if types[id_] == _NORMAL}
    # Among equal scores, as runs of spaces have, the longer left part comes first. That grows the
    # leftmost piece, which is how SentencePiece breaks a tie.
    merges = [
        (left, right)
        for piece in pieces
        for cut in range(1, len(piece))
        if (right := piece[cut:]) in pieces and (left := piece[:cut]) in pieces
    ]
    merges.sort(key=lambda pair: (-pieces[pair[0] + pair[1]], -len(pair[0])))
    unknown = fields["tokens"][types.index(_UNKNOWN)] if _UNKNOWN in types else None
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    )
    encoding: list[Any] = [normalizers.Replace(" ", _SPACE)]
    decoding: list[Any] = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if fields.get("add_space_prefix", True):
        encoding.append(normalizers.Prepend(_SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer
