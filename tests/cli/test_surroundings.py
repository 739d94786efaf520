"""Every command amid a full disk, a kill, odd paths and a plain terminal."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import EXAMPLE, FAULTY, ROOT, needs_tensorrt

from opscope.cli.main import COMMANDS

resource = pytest.importorskip("resource")

MODEL, OTHER = "ein Modell é 模型.onnx", "l'autre (2).onnx"
WRITERS = [
    ["extract", MODEL, "--module", "encoder", "-o", "ü t.onnx"],
    ["extract", MODEL, "--module", "encoder", "--external-data", "-o", "ü t.onnx"],
    ["run", MODEL, "--outputs", "*", "--save-outputs", "ü t.npz"],
    ["view", MODEL, "-o", "ü t.html"],
    ["view", MODEL, "-o", "ü t.png"],
    ["blame", MODEL, OTHER, "--fix", "-o", "ü t.onnx"],
    ["diff", MODEL, OTHER, "--report", "ü t.html"],
    ["time", MODEL, "--report", "ü t.html"],
    ["reduce", MODEL, "-o", "ü t.onnx", "--", "grep", "-q", "--invert-match", "-z", "", "{}"],
    pytest.param(["build", MODEL, "-o", "ü t.engine"], marks=needs_tensorrt),
]
each_writer = pytest.mark.parametrize("words", WRITERS, ids=lambda words: words[0])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mes modèles").mkdir()
    monkeypatch.chdir(tmp_path / "mes modèles")
    shutil.copy(EXAMPLE, MODEL)
    shutil.copy(FAULTY, OTHER)


def contents():
    return {entry.name: open(entry, "rb").read() for entry in os.scandir()}


def opscope(words, prelude="", variables=(), **options):
    script = f"{prelude}\nfrom opscope.cli.process import entry_point\nentry_point()"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    done = subprocess.run([sys.executable, "-c", script, *words], env=os.environ | dict(variables), **options)
    assert b"Traceback" not in (done.stderr or b""), done.stderr.decode(errors="replace")
    return done


def output_of(words):
    return next(word for word in words if word.startswith("ü t"))


@each_writer
def test_odd_paths_on_an_ascii_terminal_and_then_a_full_disk(words):
    done = opscope(words, variables={"PYTHONIOENCODING": "ascii"})
    assert done.returncode in (0, 1) and (done.stdout + done.stderr).isascii(), done.stderr
    before = contents()
    assert len(before[output_of(words)]) > 20

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    done = opscope(
        [words[0], "--force", *words[1:]], variables={"PYTHONDONTWRITEBYTECODE": "1"}, preexec_fn=fill_disk
    )
    assert done.returncode == 2 and b"too large" in done.stderr.lower(), done.stderr
    assert contents() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_stdout():
    with open("/dev/full", "wb") as full:
        done = opscope(["inspect", MODEL], stdout=full)
    assert done.returncode == 2 and b"no space left" in done.stderr.lower()


INTERRUPT = """
import contextlib, os, signal
from opscope.base import files
signal.signal(signal.SIGINT, signal.default_int_handler)
original = files.atomic_write
@contextlib.contextmanager
def interrupted(path):
    with original(path) as file:
        file.write(b"half of it")
        file.flush()
        os.kill(os.getpid(), {})
        yield file
files.atomic_write = interrupted
"""


@pytest.mark.parametrize("words", WRITERS[1:4], ids=lambda words: words[0])
@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_in_mid_write(words, sign):
    shutil.copy(OTHER, output_of(words))
    before = contents()
    done = opscope([*words, "--force"], INTERRUPT.format(int(sign)))
    assert done.returncode == (130 if sign == signal.SIGINT else -sign)
    # Only nameless files vanish with a killed process.
    assert {name: held for name, held in contents().items() if not name.endswith(".partial")} == before
    assert sign == signal.SIGKILL or contents() == before


def test_a_read_only_folder():
    """Root may write anywhere, so it gives up that right first."""
    unprivileged = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)
    os.chmod(".", 0o555)
    for words, status in ((["blame", MODEL, OTHER], 1), (["time", MODEL], 0), (WRITERS[0], 2)):
        done = subprocess.run([*unprivileged, sys.executable, "-m", "opscope", *words], capture_output=True)
        assert done.returncode == status, done.stderr
    assert b"the folder is read-only" in done.stderr


def test_without_what_windows_lacks():
    prelude = "import os, sys\nsys.modules.update(fcntl=None, resource=None, termios=None, pwd=None)\n"
    prelude += "del os.pread, os.O_TMPFILE, os.killpg, os.sched_getaffinity, os.sendfile, os.getuid"
    for words in (WRITERS[1], WRITERS[3], WRITERS[5], WRITERS[8]):
        assert opscope([words[0], "--force", *words[1:]], prelude).returncode in (0, 1)
        assert output_of(words) in contents()
    assert not [name for name in contents() if name.endswith(".partial")]


def test_slow_work_shows_on_a_terminal_and_is_wiped(monkeypatch, capsys):
    from opscope.cli import inspect
    from opscope.cli.main import main

    summarize = inspect.summarize
    monkeypatch.setattr(
        inspect, "summarize", lambda *given, **more: time.sleep(2) or summarize(*given, **more)
    )
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["inspect", MODEL]) == 0
    assert re.fullmatch(r"(\r.*)?\rInspecting, \d+ s *\r +\r", capsys.readouterr().err)


def test_every_command_has_a_page_and_examples(capsys):
    from opscope.cli.main import main

    for command in COMMANDS:
        with pytest.raises(SystemExit):
            main([command, "--help"])
        assert f"examples:\n  opscope {command} " in capsys.readouterr().out
        assert (ROOT / "docs" / f"{'tensorrt' if command == 'build' else command}.md").exists()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("words", [["absent.onnx"], [EXAMPLE, "--nonesuch"], []])
def test_with_json_an_error_is_one_object(command, words, cli):
    outcome = cli(command, *words, "--json")
    assert json.loads(outcome.out) == {"schema": 1, "error": outcome.error.removeprefix("error: ").strip()}
    assert cli(command, *words).out == ""
