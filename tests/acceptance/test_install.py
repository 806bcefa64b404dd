"""Tensel installed outside the checkout, where there is no C compiler."""

import os
import platform
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from functools import partial
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]
# What rests most on the details of NumPy, ml_dtypes and onnx.
NARROW_TESTS = "ir/test_dtype.py", "backend/test_narrow.py", "test_narrow_weights.py"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", autouse=True)
def _package_index(missing, tmp_path_factory):
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1", "click"]
    if subprocess.run(download, cwd=tmp_path_factory.mktemp("pip"), capture_output=True).returncode:
        missing("pip cannot download packages")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of a source distribution, and from a copy, since a build leaves files behind."""
    copy = tmp_path_factory.mktemp("source")
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", copy / "src", ignore=leftovers)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    run(sys.executable, "-m", "build", cwd=copy)
    (built,) = (copy / "dist").glob("*.whl")
    return built


@pytest.fixture
def git_url(program, missing):
    """The last commit, without the changes made since."""
    program("git")
    if not (ROOT / ".git").exists():
        missing("this copy is not a git repository")
    # Older versions of pip take a requirement's URL only if it names a host.
    return f"git+{ROOT.as_uri()}".replace("file://", "file://localhost", 1)


def test_the_wheel_holds_every_file_of_the_package(wheel):
    source = ROOT / "src"
    files = [p for p in (source / "tensel").rglob("*") if p.is_file() and p.suffix != ".pyc"]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith("tensel/")}
    assert packed == {path.relative_to(source).as_posix() for path in files}
    assert "tensel/py.typed" in packed


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(*requirements)` makes an environment, and gives what runs a program with only it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "environment"
    bare = {"PATH": os.fspath(programs := environment / "bin")}

    def install(*requirements):
        venv.create(environment, symlinks=True)
        pip = sys.executable, "-m", "pip", "--python", programs / "python"
        run(*pip, "install", "--no-compile", *requirements)
        for tool in ("cc", "gcc", "clang", "as", "ld"):
            assert shutil.which(tool, path=bare["PATH"]) is None
        location = run("python", "-c", "import tensel; print(tensel.__file__)", env=bare)
        assert Path(location.strip()).is_relative_to(environment)
        return partial(run, env=bare)

    return install


def lowest(specifiers):
    (version,) = (each.version for each in specifiers if each.operator == ">=")
    return version


def test_the_last_commit_runs_the_demo_and_chats_with_no_c_compiler(git_url, install, download):
    there = install(f"tensel[llm] @ {git_url}")
    assert "Every result is within" in there("tensel", "demo")
    files = "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"
    (folder,) = {Path(download("HuggingFaceTB/SmolLM2-135M-Instruct", x)).parent for x in files}
    question = "What is the capital of France?"
    assert "Paris" in there("tensel", "chat", folder, "--precision=int8", input=question)


def test_the_wheel_works_with_the_lowest_versions_that_it_allows(wheel, install):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    python = lowest(SpecifierSet(project["requires-python"]))
    if not platform.python_version().startswith(f"{python}."):
        pytest.skip(f"the oldest packages need not exist for any Python but {python}")
    needs = map(Requirement, project["dependencies"])
    there = install(wheel, "pytest", *(f"{each.name}=={lowest(each.specifier)}" for each in needs))
    assert "Every result is within" in there("tensel", "demo")
    there("pytest", "-p", "no:cacheprovider", *(ROOT / "tests" / each for each in NARROW_TESTS))
