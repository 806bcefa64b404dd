"""The programs in examples/, and the examples in the README and the docs."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

PYTHON = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL = re.compile(r"^```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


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
def test_the_links_of_a_page_lead_to_files(page):
    links = re.findall(r"\]\((?!\w+:|#)([^)#]+)", PAGES[page])
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []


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
