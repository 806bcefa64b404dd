"""`llm.load`: from the name of a source to a model."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tensel.error import UnsupportedError

if TYPE_CHECKING:
    from tensel.llm.model import Model
    from tensel.llm.text.codec import TextCodec


def load(
    source: str | os.PathLike[str],
    target: str = "host",
    *,
    precision: str | None = None,
    context: int | None = None,
    threads: int | None = None,
) -> Model:
    """Loads a language model from a name on the Hugging Face hub, a folder or a .gguf file.

    `precision` is "int8" or "int4" to quantise the weights as they load. `context` limits the
    tokens of a session to fewer than the model was made for.
    """
    if missing := [name for name in ("jinja2", "tokenizers") if find_spec(name) is None]:
        raise UnsupportedError(
            f'language models need {" and ".join(missing)}: pip install "tensel[llm]"'
        )
    from tensel.llm.engine import Engine
    from tensel.llm.model import Model
    from tensel.llm.sources.location import locate
    from tensel.llm.sources.reading import read_checkpoint

    path = locate(source)
    checkpoint = read_checkpoint(path)
    # The tokenizer is built while the weights load. If that fails, the future keeps the error
    # until text is asked for, so a checkpoint without a tokenizer still takes token ids.
    with ThreadPoolExecutor(1) as pool:
        codec = pool.submit(_read_codec, path)
        engine = Engine(checkpoint, target, precision=precision, context=context, threads=threads)
    return Model(engine, codec.result)


def _read_codec(path: Path) -> TextCodec:
    from tensel.llm.sources.gguf_header import read_gguf_metadata
    from tensel.llm.text.from_folder import codec_from_folder
    from tensel.llm.text.from_gguf import codec_from_gguf

    return codec_from_folder(path) if path.is_dir() else codec_from_gguf(read_gguf_metadata(path))
