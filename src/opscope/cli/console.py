"""Standard output and standard error, as every command uses them."""

from __future__ import annotations

import codecs
import io
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TextIO, TypeVar

from opscope.cli.status import status
from opscope.render.result import Result
from opscope.render.terminal import Style

_Result = TypeVar("_Result", bound=Result)

_ASCII = {
    "×": "x",
    "·": "*",
    "…": "...",
    "²": "^2",
    "³": "^3",
    "├": "|",
    "│": "|",
    "└": "`",
    "→": "->",
    "µ": "u",
}


def prepare_streams() -> None:
    """A terminal that cannot show a character gets a plain stand-in, and not a crash."""
    codecs.register_error("opscope", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="opscope")


def style_for(stream: TextIO) -> Style:
    terminal = stream.isatty()
    wanted = bool(os.environ.get("FORCE_COLOR")) or (terminal and os.environ.get("TERM") != "dumb")
    try:
        width = os.get_terminal_size(stream.fileno()).columns if terminal else 0
    except OSError:
        width = 0
    return Style(wanted and not os.environ.get("NO_COLOR"), width or 100, for_command=True)


def print_lines(lines: Iterable[str]) -> None:
    status.stop()
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()


def discard_output() -> None:
    """After stdout has failed. Keeps the flush at exit from failing too."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def report(
    result: _Result,
    report_lines: Callable[[_Result, Style], Iterable[str]],
    arguments: Namespace,
    with_warnings: bool = True,
) -> None:
    """Print a result's warnings, and then the result: as JSON with `--json`, and else as text."""
    if with_warnings:
        for warning in result.warnings:
            complain("warning", warning)
    if arguments.json:
        print_lines([json.dumps(result.to_dict(), indent=2, allow_nan=False)])
    else:
        style = replace(style_for(sys.stdout), in_full=getattr(arguments, "all", False))
        print_lines(report_lines(result, style))


def complain(level: str, message: str) -> None:
    status.stop()
    style = style_for(sys.stderr)
    print(
        f"{style(f'{level}:', 'bad' if level == 'error' else 'op')} {style(style.spell(message))}",
        file=sys.stderr,
    )


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    missing = error.object[error.start : error.end]
    return "".join(
        _ASCII.get(c) or c.encode("ascii", "backslashreplace").decode() for c in missing
    ), error.end
