"""A small tokenizer, and an engine whose logits are a script, for the tests of text."""

import json
from types import SimpleNamespace

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tensel.llm.model import Model
from tensel.llm.text.from_folder import codec_from_folder

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|turn|>{{ message.role }}:{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
)
BOS, TURN, EOS = 256, 257, 258
VOCABULARY = 272


def byte_characters():
    """How byte-level BPE spells each byte."""
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    shifted = iter(sorted(each for each in alphabet if ord(each) > 255))
    return [chr(byte) if chr(byte) in alphabet else next(shifted) for byte in range(256)]


def save_tokenizer(folder, **settings):
    """One whose ids under 256 are the bytes of the text."""
    vocabulary = {character: byte for byte, character in enumerate(byte_characters())}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<|turn|>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", BOS)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def user(text):
    return [{"role": "user", "content": text}]


class ScriptedSession:
    tokens = ()

    def __len__(self):
        return len(self.tokens)

    def truncate(self, length):
        self.tokens = self.tokens[:length]


class ScriptedEngine:
    """`script(tokens)` is the likeliest next token. `steps` has the ids of each call."""

    config = SimpleNamespace(vocabulary=VOCABULARY)
    session = ScriptedSession

    def __init__(self, script, context):
        self.script, self.context, self.steps = script, context, []

    def feed(self, sessions, id_lists):
        self.steps.append([list(ids) for ids in id_lists])
        logits = np.zeros((len(sessions), VOCABULARY), np.float32)
        for session, ids, row in zip(sessions, id_lists, logits, strict=True):
            tokens = (*session.tokens, *ids)
            assert len(session) < len(tokens) <= self.context
            row[self.script(tokens)] = 5
            session.tokens = tokens
        return logits


def scripted_model(folder, script, context=500):
    engine, codec = ScriptedEngine(script, context), codec_from_folder(save_tokenizer(folder))
    return Model(engine, lambda: codec), engine


def echo(tokens):
    """Answers with what stands between the last two colons, or before the only one."""
    *_, question, answer = bytes(each for each in tokens if each < 256).split(b":")
    return [*question.removesuffix(b"assistant"), EOS][len(answer)]
