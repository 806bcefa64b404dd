import contextlib
import re
from unittest import mock

import pytest
from click.testing import CliRunner
from llm.text_models import echo, scripted_model

from tensel.cli import main


@pytest.fixture
def chat(tmp_path):
    """Runs the command on a scripted model. Gives the result, the chats it sent, and `load`."""

    def run(lines, *flags, script=echo, terminal=False):
        model, _ = scripted_model(tmp_path, script, context=80)
        with contextlib.ExitStack() as stack:
            load = stack.enter_context(mock.patch("tensel.llm.loading.load", return_value=model))
            stream = stack.enter_context(mock.patch.object(model, "stream", wraps=model.stream))
            stack.enter_context(
                mock.patch("click.testing._NamedTextIOWrapper.isatty", return_value=terminal)
            )
            result = CliRunner().invoke(main, ["chat", "m", *flags], lines, catch_exceptions=False)
        chats = [[each["content"] for each in call.args[0]] for call in stream.call_args_list]
        return result, chats, load

    return run


def test_each_piped_line_is_a_message_and_only_answers_go_to_the_output(chat):
    result, chats, _ = chat("\ufeffone\r\n\ntwo\n/clear\n[b]é", "--system", "s")
    assert (result.exit_code, result.stdout) == (0, "one\ntwo\n[b]é\n")
    assert chats == [["s", "one"], ["s", "one", "one", "two"], ["s", "[b]é"]]
    assert re.fullmatch(r"(\[\d tokens, first after .*s, [\d.]+ tokens/s\]\n){3}", result.stderr)


def test_the_options_reach_the_model(chat):
    flags = "--precision int4 --target x86-64 --context 9 --threads 1 --max-tokens 2 --top-k 1"
    result, _, load = chat("hello", *flags.split())
    load.assert_called_once_with("m", "x86-64", precision="int4", context=9, threads=1)
    assert result.stdout == "he\n"
    assert "cut at the limit" in result.stderr


def test_an_interrupt_ends_the_answer_and_not_the_chat(chat):
    def script(tokens):
        if echo(tokens) == ord("!"):
            raise KeyboardInterrupt
        return echo(tokens)

    result, chats, _ = chat("ab!cd\nnext\n", script=script)
    assert (result.exit_code, result.stdout) == (0, "ab\nnext\n")
    assert chats[-1] == ["ab!cd", "ab", "next"]
    assert result.stderr.count("interrupted") == 1


@pytest.mark.parametrize(("terminal", "status"), [(True, 0), (False, 1)])
def test_a_message_past_the_context_ends_only_a_piped_chat(chat, terminal, status):
    result, chats, _ = chat(f"{'x' * 80}\nshort\n", terminal=terminal)
    assert result.exit_code == status
    assert "the context holds 80" in result.stderr
    assert (chats[-1] == ["short"]) == terminal


def test_a_model_cannot_send_commands_to_the_terminal(chat):
    result, _, _ = chat("a\x1b]0;b\x07\tc\n", terminal=True)
    assert "a]0;b\tc\n" in result.stdout
