"""The README's and the manual's commands run, and the package installs outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import venv

import pytest
from support import EXAMPLE, ROOT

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
    """Builds a wheel from a copy of the sources, as `pip install .` does. Dependencies are borrowed."""
    clone = tmp_path / "clone"
    for name in ("src", "examples"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    environment = tmp_path / "environment"
    venv.create(environment, with_pip=True)
    packages = next(environment.rglob("site-packages"))
    (packages / "borrowed.pth").write_text(
        "\n".join(path for path in sys.path if path.endswith("site-packages"))
    )
    scripts = environment / ("Scripts" if os.name == "nt" else "bin")
    variables = os.environ | {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}

    command = blocks(ROOT / "README.md", "sh")[0]
    done = subprocess.run(
        command, shell=True, cwd=clone, env=variables, capture_output=True, text=True, check=False
    )
    assert "encoder/layer.0-3" in done.stdout, done.stderr
    assert (packages / "opscope" / "py.typed").exists()
    shutil.rmtree(clone)
    assert b"Operators" in subprocess.check_output([scripts / "opscope", "inspect", EXAMPLE], cwd=tmp_path)
