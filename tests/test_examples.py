"""The programs in examples/, and the examples in the README and the docs."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import assert_close

import tensel

ROOT = Path(__file__).parents[1]

PYTHON = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL = re.compile(r"^```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)")
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


@pytest.fixture(scope="module", autouse=True)
def shared_cache(tmp_path_factory):
    """The examples compile the same models again and again, as a user's would."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TENSEL_CACHE_MB")
        yield


@pytest.fixture(scope="module")
def minilm(minilm_path, shared_cache):
    return tensel.compile(minilm_path)


@pytest.mark.parametrize("page", [page for page in PAGES if PYTHON.search(PAGES[page])])
@pytest.mark.usefixtures("own_converters")
def test_the_examples_of_a_page_run(page, request, tmp_path, monkeypatch):
    """A page's Python blocks are one program. Its `tensel` commands follow, in the same folder."""
    text = PAGES[page]
    if "hf_hub_download" in text:
        request.getfixturevalue("minilm_path")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.fspath(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    for block in PYTHON.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], ROOT / page, "exec"), namespace)
    for command in re.findall(r"^tensel .*", "".join(SHELL.findall(text)), re.MULTILINE):
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), command


@pytest.mark.parametrize("page", PAGES)
def test_the_links_of_a_page_lead_to_files_and_headings(page):
    for file, anchor in LINK.findall(PYTHON.sub("", PAGES[page])):
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_sentences_are_ranked_by_meaning(minilm_path, download, capsys):
    download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    example = runpy.run_path(os.fspath(ROOT / "examples/rank_sentences.py"))
    example["main"]()
    _query, *lines = capsys.readouterr().out.splitlines()
    scores = [float(line.split()[0]) for line in lines]
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)
    assert "Profile the code" in lines[0]
    assert "A compiler translates" in lines[1]


def test_a_corpus_is_embedded_on_a_cluster(minilm, tmp_path):
    texts = (ROOT / "benchmarks/sentences.txt").read_text("utf-8").splitlines()[:70]
    (tmp_path / "corpus.txt").write_text("\n".join(texts), "utf-8")
    command = [sys.executable, ROOT / "examples/embed_on_dask.py", "corpus.txt", "vectors.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = runpy.run_path(os.fspath(ROOT / "examples/rank_sentences.py"))["embed"](
        minilm, texts
    )
    assert_close(np.load(tmp_path / "vectors.npy"), expected)


def test_a_network_learns_with_the_losses_that_pytorch_gets():
    example = runpy.run_path(os.fspath(ROOT / "examples/train_convnet.py"))
    data = list(example["batches"](100, seed=1))
    _, losses = example["train"](data)
    weights = example["initial_weights"](example["Network"]())
    np.testing.assert_allclose(losses, list(example["losses_in_pytorch"](weights, data)), 1e-3)
    assert losses[-1] < losses[0] / 3


def built_in_c(folder, program):
    linked = [f"-I{folder}", f"-L{folder}", "-lmodel", f"-Wl,-rpath,{folder}"]
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    source, built = ROOT / "examples/c/embed.c", folder / "embed"
    subprocess.run([program("cc"), *strict, source, *linked, "-o", built], check=True)
    return built


def built_in_rust(folder, program):
    crate = shutil.copytree(ROOT / "examples/rust", folder / "rust", ignore=lambda *_: ["target"])
    command = [program("cargo"), "build", "--offline", "--quiet", "--target-dir", crate / "target"]
    subprocess.run(command, cwd=crate, env=os.environ | {"MODEL_DIR": str(folder)}, check=True)
    return crate / "target/debug/embed"


@pytest.mark.parametrize("build", [built_in_c, built_in_rust])
def test_minilm_runs_without_python(build, minilm, program, tmp_path):
    minilm.export(tmp_path)
    command = [build(tmp_path, program), tmp_path / "model.weights"]
    ids = np.array([[101, 7592, 2088, 102]])
    done = subprocess.run([*command, *map(str, ids[0])], capture_output=True, check=True, env={})
    tokens = minilm(ids, np.ones_like(ids), np.zeros_like(ids))
    expected = tokens[0].mean(axis=0, dtype=np.float64)
    assert_close(np.array(done.stdout.split(), float), expected, 1e-8)
    failed = subprocess.run([*command, "101", "99999"], capture_output=True, text=True)
    assert failed.returncode == 1
    assert "input 'input_ids'" in failed.stderr and "99999" in failed.stderr
