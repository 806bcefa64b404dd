"""A causal language model of transformers, through `torch.export`, with its cache as state.

The model is exported and compiled once, for any number of new tokens after any number of old ones.
So one program, with one copy of the weights, reads the prompt and then decodes. Its key-value cache
is a set of buffers, which a session owns and updates in place.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import transformers

import tensel

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST = 1024


class Window(transformers.DynamicCache):
    """Room for `LONGEST` positions, of which attention sees those up to the end of the new ones."""

    def __init__(self, keys, values, start, end):
        super().__init__()
        self.stores, self.start, self.end = (keys, values), start, end

    def update(self, keys, values, layer, *args, **kwargs):
        for store, new in zip(self.stores, (keys, values), strict=True):
            store[layer][:, :, self.start : self.end] = new
        return tuple(store[layer][:, :, : self.end] for store in self.stores)


class Decoder(torch.nn.Module):
    """From the new tokens, and the positions of all so far, to the scores of the next token."""

    def __init__(self, model):
        super().__init__()
        self.model, config = model, model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        depth = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        self.layers = range(config.num_hidden_layers)
        for layer in self.layers:
            for kind in "keys", "values":
                self.register_buffer(f"{kind}{layer}", torch.zeros(1, heads, LONGEST, depth))

    def forward(self, tokens, positions):
        end = positions.shape[0]
        start = end - tokens.shape[1]
        torch._check(start >= 0)
        keys, values = (
            [getattr(self, f"{kind}{layer}") for layer in self.layers]
            for kind in ("keys", "values")
        )
        own = positions[start:]
        return self.model(
            tokens,
            position_ids=own[None],
            attention_mask=(positions <= own[:, None])[None, None],
            past_key_values=Window(keys, values, start, end),
            logits_to_keep=1,
        ).logits[0, 0]


def compile_decoder(model, **options):
    new, total = (torch.export.Dim(name, max=LONGEST) for name in ("new", "total"))
    program = torch.export.export(
        Decoder(model).eval(),
        (torch.zeros(1, 3, dtype=torch.int64), torch.arange(7)),
        dynamic_shapes=({1: new}, {0: total}),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    return tensel.compile(program, **options)


def generate(decoder, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest token, again and again, until the cache is full."""
    session, tokens = decoder.session(), list(prompt)
    for total in range(len(prompt), LONGEST + 1):
        tokens = [int(session(np.array([tokens]), np.arange(total)).argmax())]
        yield tokens[0]


def load(repository: str = REPOSITORY):
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(repository)


def encode(tokenizer, question: str) -> list[int]:
    if tokenizer.chat_template is None:
        return tokenizer.encode(question)
    chat = [{"role": "user", "content": question}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
