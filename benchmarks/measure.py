"""Timing whole processes, and reporting against targets. Needs Linux or macOS."""

from __future__ import annotations

import os
import platform
import statistics
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

REPEATS = 7
FIRST_RELEASE = "97cbce0"

# A child inherits its parent's peak memory, so a small launcher stands between us and the command.
_LAUNCHER = """
import os, signal, sys, time
limit = int(sys.argv.pop(1))
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGTERM))
signal.alarm(limit)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status) not in (0, 1, -signal.SIGTERM))  # 1 is a finding
"""

Command = list[object]


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def run_once(command: Command, max_seconds: int = 0) -> Usage:
    """With `max_seconds`, a command that takes longer is stopped."""
    program = Path(sys.executable).with_name(str(command[0]))
    # Installed packages have their bytecode cached; so must both sides here.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    launch = [sys.executable, "-S", "-c", _LAUNCHER, str(max_seconds), str(program), *map(str, command[1:])]
    done = subprocess.run(launch, capture_output=True, text=True, env=environment, check=False)
    has_given_up = "[!]" in done.stderr and "FAILED" not in done.stderr  # Polygraphy then exits with 1 too
    if done.returncode or "Traceback" in done.stderr or has_given_up:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    seconds, peak = map(float, done.stdout.split())
    return Usage(seconds, peak / 1e6)


def compare(*commands: Command, repeats: int = REPEATS) -> list[Usage]:
    """Medians, after one run to warm the caches. The commands take turns, so that drift hits all alike."""
    rounds = [[run_once(command) for command in commands] for _ in range(repeats + 1)][1:]
    return [
        Usage(
            statistics.median(run.seconds for run in runs), statistics.median(run.megabytes for run in runs)
        )
        for runs in zip(*rounds)
    ]


def printed_by(command: list[object]) -> str:
    program = Path(sys.executable).with_name(str(command[0]))
    return subprocess.run(
        [program, *map(str, command[1:])], capture_output=True, text=True, check=False
    ).stdout


def opscope_at(commit: str | None, folder: Path) -> Command:
    """The command of an earlier commit, which is unpacked into a folder, or of the working tree."""
    root = Path(__file__).parent.parent
    if commit:
        archive = subprocess.check_output(["git", "-C", root, "archive", commit, "src"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        root = folder
    start = "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); "
    return ["python", "-c", start + "runpy.run_module('opscope', run_name='__main__')", root / "src"]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*titles: str) -> None:
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def verdict(met: bool, target: str) -> str:
    return f"{target}: {'met' if met else 'MISSED'}"


def describe_machine(*packages: str) -> None:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, {versions}"
    )
