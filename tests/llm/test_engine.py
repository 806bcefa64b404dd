"""Sessions, their pages, and what the engine does with bad input."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from language_models import save_folder, tiny_model

from tensel import llm
from tensel.error import ArgumentError
from tensel.llm.engine import Engine
from tensel.llm.layout import layout_of
from tensel.llm.sources import read_checkpoint
from tensel.target import Target

IDS = np.random.default_rng(0).integers(101, size=700).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_folder(tiny_model("llama"), tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def engine(folder):
    return Engine(read_checkpoint(folder), context=len(IDS))


@pytest.fixture(scope="module")
def logits(engine):
    return engine.session().feed(IDS, all_logits=True)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([3, 101], "token 101 is out of range for a vocabulary of 101"),
        ([-1], "token -1 is out of range"),
        ([], "one or more integers"),
        ([1.0], "one or more integers"),
        ([[1, 2]], "one or more integers"),
        ([[1], [2, 3]], "one or more integers"),
        ([2**70], "one or more integers"),
        ("text", "one or more integers"),
        (IDS, "705 tokens do not fit a context of 700"),
    ],
)
def test_bad_tokens_leave_the_session_usable(engine, logits, ids, message):
    session = engine.session()
    session.feed(IDS[:5])
    with pytest.raises(ArgumentError, match=message):
        session.feed(ids)
    assert_close(session.feed(IDS[5:9]), logits[8])


def test_an_interrupted_prompt_leaves_the_session_as_it_was(engine, logits, monkeypatch):
    session, step = engine.session(), engine._step
    session.feed(IDS[:5])

    def interrupted(*inputs):
        step(*inputs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "_step", interrupted)
        session.feed([7] * 300)
    assert session.tokens == tuple(IDS[:5])
    assert_close(session.feed(IDS[5:70]), logits[69])


def test_a_truncated_session_goes_on_while_another_takes_its_pages(engine, logits):
    session, other = engine.session(), engine.session()
    session.feed(IDS[:130] + [9] * 200)
    session.truncate(130)
    other.feed([4] * 400)
    assert_close(session.feed(IDS[130:]), logits[-1])
    with pytest.raises(ArgumentError, match="cannot cut 700 tokens to 701"):
        session.truncate(701)


def test_the_cache_grows_with_use_and_reuses_the_pages_of_dropped_sessions(folder, logits):
    engine = Engine(read_checkpoint(folder))
    session = engine.session()
    session.feed(IDS[:3])
    assert len(engine.pool.arrays[0]) == 1
    for start in range(3, len(IDS), 41):
        last = session.feed(IDS[start : start + 41])
    assert_close(last, logits[-1])
    pages = len(engine.pool.arrays[0])
    del session
    for _ in range(3):
        engine.session().feed(IDS)
    assert len(engine.pool.arrays[0]) == pages


def test_a_cache_that_could_not_grow_stays_usable(folder, logits, monkeypatch):
    engine = Engine(read_checkpoint(folder))
    session, extended = engine.session(), engine.pool._extended
    session.feed(IDS[:5])

    def all_but_the_last(old, shape):
        if old is engine.pool.arrays[-1]:
            raise MemoryError
        return extended(old, shape)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(engine.pool, "_extended", all_but_the_last)
        session.feed(IDS[5:])
    assert_close(session.feed(IDS[5:9]), logits[8])
    assert_close(session.feed(IDS[9:70]), logits[69])


def test_threads_may_share_an_engine(folder, logits):
    engine = Engine(read_checkpoint(folder))

    def decode(count):
        session = engine.session()
        return [session.feed([token]) for token in IDS[:count]]

    with ThreadPoolExecutor(4) as pool:
        for rows in pool.map(decode, [70, 140, 10, 300]):
            assert_close(rows, logits[: len(rows)])


def test_the_number_of_threads_changes_no_bit(folder):
    def run(threads):
        session = Engine(read_checkpoint(folder), precision="int8", threads=threads).session()
        return session.feed(IDS[:-1], all_logits=True), session.feed(IDS[-1:])

    for one, many in zip(run(1), run(5), strict=True):
        np.testing.assert_array_equal(one, many)


def test_a_session_is_fed_once_in_a_batch_and_is_not_copied(engine):
    session = engine.session()
    with pytest.raises(ArgumentError, match="a session of its own"):
        engine.feed([session, session], [[1], [2]])
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(session)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "least", "most"), [("int8", 1e-3, 0.03), ("int4", 0.03, 0.4)]
)
def test_a_precision_rounds_the_weights(folder, logits, precision, least, most):
    found = llm.load(folder, precision=precision).session().feed(IDS, all_logits=True)
    assert least < np.std(found - logits) / np.std(logits) < most


def test_a_precision_spares_routers_and_rows_that_are_not_whole_blocks(tmp_path):
    save_folder(tiny_model("mixtral", intermediate_size=40), tmp_path)
    layout = layout_of(read_checkpoint(tmp_path), Target(), "int4")
    formats = {name.split(".")[-2]: format for name, (format, _) in layout.tensors.items()}
    chosen = [formats[name] for name in ("gate", "down_proj", "up_proj", "lm_head", "norm")]
    assert chosen == ["float32", "float32", "Q4_0", "Q8_0", "float32"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "int3"}, "precision must be"), ({"context": 4097}, "the model's 4096")],
)
def test_bad_options_are_refused(folder, options, message):
    with pytest.raises(ArgumentError, match=message):
        llm.load(folder, **options)


def test_other_weights_of_the_same_shapes_need_no_compiler(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSEL_CACHE_MB", raising=False)
    llm.load(folder)
    other = tiny_model("llama")
    other.lm_head.weight.data.zero_()
    program = (
        "import sys; from tensel import llm\n"
        "assert not llm.load(sys.argv[1]).session().feed([1, 2]).any()\n"
        "assert not {'tensel.relax', 'torch'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", program, save_folder(other, tmp_path / "other")], check=True
    )
