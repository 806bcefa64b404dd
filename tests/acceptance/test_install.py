"""Tensel installed outside the checkout, where there is no C compiler."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]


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
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_holds_every_file_of_the_package(wheel):
    source = ROOT / "src"
    files = [p for p in (source / "tensel").rglob("*") if p.is_file() and p.suffix != ".pyc"]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith("tensel/")}
    assert packed == {path.relative_to(source).as_posix() for path in files}
    assert "tensel/py.typed" in packed


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_the_demo_runs_with_no_c_compiler(origin, request, tmp_path, monkeypatch):
    requirement = request.getfixturevalue(origin)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "environment"
    venv.create(environment, with_pip=True, symlinks=True)
    programs = environment / "bin"
    run(programs / "python", "-m", "pip", "install", "--no-compile", requirement)

    bare = {"PATH": os.fspath(programs)}
    for tool in ("cc", "gcc", "clang", "as", "ld"):
        assert shutil.which(tool, path=bare["PATH"]) is None
    location = run("python", "-c", "import tensel; print(tensel.__file__)", env=bare)
    assert Path(location.strip()).is_relative_to(environment)
    assert "Every result is within" in run("tensel", "demo", env=bare)
    shutil.rmtree(environment)
