"""Streams a chat model's answer to a question.

    python examples/generate_text.py "Why is the sky blue?" [SOURCE [PRECISION]]

SOURCE is a name on the Hugging Face hub, a folder or a .gguf file. PRECISION is int8 or int4.
"""

import sys

from tensel import llm


def main(
    question: str = "Why is the sky blue?",
    source: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    precision: str | None = None,
) -> None:
    model = llm.load(source, precision=precision)
    for piece in model.stream([{"role": "user", "content": question}]):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])
