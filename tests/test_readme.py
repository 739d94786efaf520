"""The README's and the manual's commands run, and the package installs outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import venv

import pytest
from support import EXAMPLE, FAULTY, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_print_what_the_page_shows(page, cli, beside_examples):
    """In a `console` block, each command must print the lines under it, in order. `…` alone skips some."""
    if re.search("import torch|export.py", page.read_text(encoding="utf-8")):
        pytest.importorskip("torch")
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            if command.startswith("python "):
                subprocess.run([sys.executable, *shlex.split(command)[1:]], check=True)
                continue
            outcome = cli(*shlex.split(command)[1:])
            assert outcome.status in (0, 1), outcome.err
            printed = iter((outcome.err + outcome.out).splitlines())
            for line in shown.splitlines():
                assert line == "…" or line in printed, f"{command} does not print: {line}"
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


def test_the_install_command_in_a_fresh_environment(tmp_path):
    """Builds a wheel from a copy of the sources, as `pip install .` does."""
    clone = tmp_path / "clone"
    for name in ("src", "examples"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    scripts, packages = new_environment(tmp_path / "environment")
    variables = os.environ | {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}

    command = blocks(ROOT / "README.md", "sh")[0]
    done = subprocess.run(
        command, shell=True, cwd=clone, env=variables, capture_output=True, text=True, check=False
    )
    assert "encoder/layer.0-3" in done.stdout, done.stderr
    assert (packages / "opscope" / "py.typed").exists()
    shutil.rmtree(clone)
    assert_inspects_and_blames(scripts, tmp_path)


def test_installing_from_a_git_url(tmp_path):
    """Only what is committed arrives that way, so a file that git ignores would be missed."""
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -q -m all"):
        subprocess.run(["git", *words.split()], cwd=repository, check=True)
    scripts, _ = new_environment(tmp_path / "environment")
    subprocess.run([scripts / "pip", "install", "-q", f"git+{repository.as_uri()}"], check=True)
    shutil.rmtree(repository)
    assert_inspects_and_blames(scripts, tmp_path)


def new_environment(folder):
    """Its folders of scripts and of packages. The dependencies are borrowed from this one."""
    venv.create(folder, with_pip=True)
    packages = next(folder.rglob("site-packages"))
    (packages / "borrowed.pth").write_text(
        "\n".join(path for path in sys.path if path.endswith("site-packages"))
    )
    return folder / ("Scripts" if os.name == "nt" else "bin"), packages


def assert_inspects_and_blames(scripts, folder):
    def run(*words):
        return subprocess.run([scripts / "opscope", *words], cwd=folder, capture_output=True, check=False)

    assert b"Operators" in run("inspect", EXAMPLE).stdout
    blamed = run("blame", EXAMPLE, FAULTY, "--report", "report.html")
    assert blamed.returncode == 1 and b"value.weight is transposed" in blamed.stdout, blamed.stderr
    assert (folder / "report.html").stat().st_size > 100_000
