"""Tokenizers that are rebuilt from the metadata of a GGUF file."""

import json
import random
from pathlib import Path

import pytest
from llm.text_models import byte_characters, user
from tokenizers import Tokenizer

from tensel.error import ModelError, UnsupportedError
from tensel.llm.text.codec import Detokenizer
from tensel.llm.text.from_gguf import codec_from_gguf

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PIECES = ["_a", "ab", "bb", "aba", "_ab", "ba", "_bb", "abab", "__", "___", "____", "a", "b", "_"]
SCORES = {piece: -1e9 if "__" in piece else -rank for rank, piece in enumerate(PIECES)}
TOKENS = ["<unk>", "<s>", "</s>", "<|end|>", *BYTES, *PIECES]


def codec(other=(), **fields):
    return codec_from_gguf({f"tokenizer.ggml.{key}": x for key, x in fields.items()} | dict(other))


def sentencepiece(other=(), **fields):
    defaults = {
        "model": "llama",
        "tokens": [token.replace("_", "\u2581") for token in TOKENS],
        "scores": [SCORES.get(token, 0) for token in TOKENS],
        "token_type": [2, 3, 3, 3] + [6] * 256 + [1] * len(PIECES),
    }
    return codec(other, **defaults | fields)


def spelled(ids):
    return " ".join(TOKENS[each] for each in ids)


def joined_by_score(text):
    """SentencePiece's own algorithm."""
    pieces = list("_" + text.replace(" ", "_"))
    while pairs := [i for i in range(len(pieces) - 1) if pieces[i] + pieces[i + 1] in SCORES]:
        best = max(pairs, key=lambda i: SCORES[pieces[i] + pieces[i + 1]])
        pieces[best : best + 2] = [pieces[best] + pieces[best + 1]]
    return " ".join(pieces)


def test_sentencepiece_joins_the_pieces_of_the_highest_score():
    built, generator = sentencepiece(), random.Random(0)
    for _ in range(500):
        text = "".join(generator.choices("ab ", k=generator.randint(1, 12)))
        assert spelled(built.encode_text(text)) == f"<s> {joined_by_score(text)}", text


def test_sentencepiece_follows_the_options_of_the_file():
    built = sentencepiece(add_bos_token=False, add_space_prefix=False)
    assert spelled(built.encode_text("abé")) == "ab <0xC3> <0xA9>"
    assert sentencepiece(eot_token_id=9, padding_token_id=-1).stop_ids == {2, 3, 9}
    phi3 = sentencepiece({"general.architecture": "phi3"})
    assert spelled(phi3.encode_text("<|end|>\na")) == "<s> <|end|> _a"


@pytest.mark.parametrize(
    ("prefix", "starts_text", "text"),
    [(True, True, "a é a"), (True, False, " a é a"), (False, True, " a é a")],
)
def test_only_the_dummy_prefix_of_a_new_text_is_dropped(prefix, starts_text, text):
    detokenizer = Detokenizer(sentencepiece(add_space_prefix=prefix), starts_text=starts_text)
    ids = map(TOKENS.index, ["<s>", "_a", "_", "<0xC3>", "<0xA9>", "_a"])
    assert "".join(map(detokenizer.add, ids)) == text


def test_a_control_token_in_a_message_is_spelled_out_with_no_space_after_it():
    built = sentencepiece({"tokenizer.chat_template": "{{ bos_token + messages[0].content }}"})
    assert spelled(built.encode_chat(user("a<s>a"))) == "<s> _a <0x3C> <0x73> <0x3E> a"


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("default", "camelCase|'|S| |123|4|.|\n|/|a"),
        ("gpt-2", "camelCase|'|S| 1234|.|\n|/|a"),
        ("smollm", "camelCase|'|S| |1|2|3|4|.|\n|/|a"),
        ("llama-bpe", "camelCase|'S| |123|4|.\n|/a"),
        ("qwen2", "camelCase|'S| |1|2|3|4|.\n|/a"),
        ("tekken", "camel|Case|'S| |1|2|3|4|.\n/|a"),
        ("gpt-4o", "camel|Case'S| |123|4|.\n/|a"),
    ],
)
def test_each_pre_tokenizer_splits_words_its_own_way(pre, words):
    """Every part of the text is a token, so the merges stop only at the ends of words."""
    text = "".join(byte_characters()[byte] for byte in words.replace("|", "").encode())
    parts = sorted({text[i:j] for j in range(len(text) + 1) for i in range(j)})
    merges = [f"{part[:cut]} {part[cut:]}" for part in parts for cut in range(1, len(part))]
    built = codec(model="gpt2", pre=pre, tokens=parts, merges=merges)
    ids = built.encode_text(words.replace("|", ""))
    assert b"|".join(map(built.token_bytes, ids)).decode() == words


def test_a_real_vocabulary_gives_the_tokens_of_the_original(download):
    path = download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    original, model = Tokenizer.from_file(path), json.loads(Path(path).read_bytes())["model"]
    tokens, added = (
        sorted(model["vocab"], key=model["vocab"].get),
        original.get_added_tokens_decoder(),
    )
    types = [3 if id_ in added else 1 for id_ in range(len(tokens))]
    built = codec(
        model="gpt2", pre="smollm", tokens=tokens, token_type=types, merges=model["merges"]
    )
    text = Path(__file__).read_text("utf-8") + "日本語 🙂\r\n  12 Привет"
    assert built.encode_text(text + "<|im_end|>") == original.encode(text + "<|im_end|>").ids


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"model": "none"}, ModelError, "no tokenizer"),
        ({"model": "rwkv"}, UnsupportedError, "'rwkv'"),
        ({"model": "gpt2", "pre": "falcon"}, UnsupportedError, "'falcon'"),
        ({"model": "gpt2", "merges": ["x y"]}, ModelError, "merges"),
        ({"scores": [0.0]}, ModelError, "1 in its scores"),
    ],
)
def test_an_unknown_or_inconsistent_tokenizer_is_refused(fields, error, message):
    with pytest.raises(error, match=message):
        sentencepiece(**fields)
