"""The decoding loop, on an engine whose logits are a script."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from llm.text_models import BOS, echo, scripted_model, user

from tensel.error import ArgumentError


@pytest.fixture
def parrot(tmp_path):
    return scripted_model(tmp_path, echo)


def test_a_text_is_continued_and_a_chat_is_answered(parrot):
    model, _ = parrot
    assert model.generate(" one two:") == " one two"
    assert model.generate(user("three")) == "three"


def test_a_piece_never_splits_a_character(parrot):
    model, _ = parrot
    assert list(model.stream("é日🙂:")) == ["é", "日", "🙂"]
    assert model.generate("é日🙂:", max_tokens=7) == "é日"


@pytest.mark.parametrize(
    ("stop", "pieces"),
    [
        ("ab", ["x", "a"]),
        (["c", "aabc"], ["x"]),
        ("abd", ["x", "a", "abc"]),
        ("cd", ["x", "a", "a", "b", "c"]),
        ("x", []),
    ],
)
def test_no_part_of_a_stop_string_is_shown(parrot, stop, pieces):
    assert list(parrot[0].stream("xaabc:", stop=stop)) == pieces


def test_generation_ends_at_max_tokens_or_the_context(tmp_path):
    model, engine = scripted_model(tmp_path, lambda _: ord("x"), context=10)
    assert (model.generate("abc", max_tokens=0), engine.steps) == ("", [])
    assert model.generate("abc", max_tokens=3) == "xxx"
    assert model.generate(["abc", "123456789"], max_tokens=None) == ["x" * 7, "x"]


def test_a_prompt_past_the_context_is_refused_before_any_work(parrot):
    model, engine = parrot
    with pytest.raises(ArgumentError, match="has 501 tokens, but the context holds 500"):
        model.stream(["a:", "a" * 500])
    assert not engine.steps


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (None, {}, "a prompt is a text"),
        ([1, 2], {}, "a prompt is a text"),
        (user("a")[0], {}, "a prompt is a text"),
        (["a:", []], {}, "a prompt is a text"),
        ([{"role": "user"}], {}, "a message needs"),
        (user([{"type": "image"}]), {}, "a message needs"),
        ("\ud800", {}, "not valid Unicode"),
        ("a:", {"max_tokens": -1}, "max_tokens"),
        ("a:", {"stop": ""}, "stop"),
        ("a:", {"stop": [3]}, "stop"),
        ("a:", {"top_p": 2}, "top_p"),
    ],
)
def test_invalid_arguments_are_refused_by_the_call(parrot, prompt, options, message):
    with pytest.raises(ArgumentError, match=message):
        parrot[0].stream(prompt, **options)


def test_only_what_follows_the_common_prefix_is_fed(parrot):
    model, engine = parrot
    for prompt, fed in (
        ("abc:", [BOS, *b"abc:"]),
        ("abc:abcd:", b"d:"),
        ("abx:", b"x:"),
        ("abx:", b":"),
    ):
        engine.steps.clear()
        assert model.generate(prompt) == prompt.split(":")[-2]
        assert engine.steps[0] == [list(fed)]


def test_a_list_is_one_batch_from_which_finished_prompts_drop(parrot):
    model, engine = parrot
    assert model.generate(["abc:", user("d"), "ef:"]) == ["abc", "d", "ef"]
    assert [len(step) for step in engine.steps] == [3, 3, 2, 1]
    assert list(model.stream(["ab:", "c:"])) == [(0, "a"), (1, "c"), (0, "b")]
    assert model.generate([]) == []


def test_a_long_list_waits_for_room_in_the_batch(parrot):
    model, engine = parrot
    assert model.generate([f"{n}:" for n in range(150)]) == [str(n) for n in range(150)]
    assert max(map(len, engine.steps)) == 64


def test_a_seeded_prompt_gives_the_same_text_in_any_batch(tmp_path):
    model, _ = scripted_model(tmp_path, lambda tokens: 97 + sum(tokens) % 26)
    alone = [model.generate(prompt, seed=3, max_tokens=20) for prompt in "ab"]
    assert model.generate(["a", "b"], seed=3, max_tokens=20) == alone
    assert model.generate("a", seed=4, max_tokens=20) != alone[0]


def test_interleaved_and_abandoned_streams_keep_their_own_sessions(parrot):
    model, engine = parrot
    model.generate("abc:")
    first, second = model.stream("abcd:"), model.stream("abxy:")
    assert [next(first), next(second), next(first)] == ["a", "a", "b"]
    assert model.generate("abz:") == "abz"
    assert "".join(second) == "bxy"
    del first
    engine.steps.clear()
    assert model.generate("abcd:") == "abcd"
    assert engine.steps[0] == [[ord(":")]]


def test_threads_share_a_model(tmp_path):
    model, _ = scripted_model(tmp_path, lambda tokens: time.sleep(1e-4) or echo(tokens))
    texts = [f"common {n}" for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.generate, map(user, texts))) == texts


def test_the_model_is_usable_after_a_step_fails(parrot):
    model, _ = parrot
    with pytest.raises(ValueError, match="unpack"):
        model.generate("no colon")
    assert model.generate("no colon:") == "no colon"
