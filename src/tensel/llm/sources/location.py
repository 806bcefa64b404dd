"""Finds a model on disk, or downloads it from the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tensel.error import ArgumentError, TenselError
from tensel.llm.settings import Settings
from tensel.llm.sources.configuration import decoder_settings
from tensel.llm.sources.gguf_header import split_names

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+(?<!\.gguf))(/(?P<file>.+\.gguf))?")

# Repositories often hold the same weights again in other formats, which these leave out.
_NEEDED_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.*",
    "model.safetensors",
    "model.safetensors.index.json",
    "model*-of-*.safetensors",
]


def locate(source: str | os.PathLike[str]) -> Path:
    """The folder or GGUF file of a path, "owner/repository" or "owner/repository/file.gguf"."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise ArgumentError(f"a model's source is a path or a name on the hub, not {source!r}")
    path = Path(os.path.expanduser(source))
    if os.path.exists(path):
        return path
    name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    # What starts with a folder that exists is a mistyped path, and is not sent to the hub.
    if name is None or os.path.isdir(path.parts[0]):
        raise ArgumentError(
            f"there is no file or folder {path}; a model on the Hugging Face Hub is named "
            '"owner/repository" or "owner/repository/file.gguf"'
        )
    return _download(name["repository"], name["file"], str(source))


def _download(repository: str, file: str | None, source: str) -> Path:
    """Without a connection, huggingface_hub answers from its cache."""
    missing = f"there is no file or folder {source}"
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ArgumentError(
            f"{missing}, and downloading a model needs huggingface_hub: pip install 'tensel[llm]'"
        ) from None
    try:
        if file is not None:
            parts = [hub.hf_hub_download(repository, part) for part in split_names(file)]
            return Path(parts[0])
        # Refuse an unsupported model before downloading its weights.
        decoder_settings(Settings.read(Path(hub.hf_hub_download(repository, "config.json"))))
        return Path(hub.snapshot_download(repository, allow_patterns=_NEEDED_FILES))
    except TenselError:
        raise
    except Exception as error:  # The hub passes on the errors of its HTTP client too.
        advice = "" if file else f'\nName a GGUF file as "{repository}/file.gguf".'
        raise ArgumentError(
            f"{missing}, and it cannot be downloaded from the Hugging Face Hub: {error}{advice}"
        ) from error
