"""The tokenizer, chat template and stop tokens of a folder that transformers saved."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tensel.error import ModelError
from tensel.llm.settings import Settings
from tensel.llm.text.codec import TextCodec
from tensel.llm.text.template import ChatTemplate


def codec_from_folder(folder: Path) -> TextCodec:
    tokenizer = _read_tokenizer(folder / "tokenizer.json")
    settings = _read_json(folder / "special_tokens_map.json")
    settings |= _read_json(folder / "tokenizer_config.json")
    named_tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    bos, eos = (tokenizer.token_to_id(named_tokens.get(f"{x}_token", "")) for x in ("bos", "eos"))
    leading_ids = _leading_ids(tokenizer)
    if not leading_ids and settings.get("add_bos_token") and bos is not None:
        leading_ids = [bos]
    template = _template_source(folder, settings)
    return TextCodec(
        tokenizer,
        leading_ids=leading_ids,
        stop_ids=[id_ for id_ in (eos, *_configured_stop_ids(folder)) if id_ is not None],
        template=ChatTemplate(template, named_tokens) if template else None,
    )


def _read_tokenizer(path: Path) -> Tokenizer:
    if not path.exists():
        raise ModelError(
            f"{path.parent} has no tokenizer.json, so the model takes no text, "
            "only token ids in `session().feed`"
        )
    try:
        return Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # The library raises no narrower class.
        raise ModelError(f"{path} is not a valid tokenizer: {error}") from error


def _read_json(path: Path) -> dict[str, Any]:
    """The object in an optional file."""
    return Settings.read(path) if path.exists() else {}


def _leading_ids(tokenizer: Tokenizer) -> list[int]:
    """The tokens that the tokenizer's post-processor puts before a text."""
    tokenizer.no_padding()
    encoding = tokenizer.encode("a")
    count = len(list(itertools.takewhile(bool, encoding.special_tokens_mask)))
    return list(encoding.ids[:count])


def _configured_stop_ids(folder: Path) -> list[int]:
    for file in "generation_config.json", "config.json":
        if (ids := _read_json(folder / file).get("eos_token_id")) is not None:
            listed = ids if isinstance(ids, list) else [ids]
            if not all(isinstance(each, int) for each in listed):
                raise ModelError(f"{folder / file}: eos_token_id must be integers, not {ids!r}")
            return listed
    return []


def _template_source(folder: Path, settings: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text("utf-8-sig")
    source = settings.get("chat_template")
    source = source or _read_json(folder / "chat_template.json").get("chat_template")
    if isinstance(source, list):
        source = {each["name"]: each["template"] for each in source}.get("default")
    return source
