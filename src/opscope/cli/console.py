"""Standard output and standard error, as every command uses them."""

from __future__ import annotations

import codecs
import io
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TextIO, TypeVar

from opscope.base.spelling import with_flags
from opscope.cli.status import status
from opscope.render.json_output import SCHEMA
from opscope.render.result import Result
from opscope.render.terminal import Style

_Result = TypeVar("_Result", bound=Result)

_DEFAULT_WIDTH = 100
_ASCII_REPLACEMENTS = {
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


class _Stdout:
    is_used = False
    """Whether this command has written to it."""


_stdout = _Stdout()


class Settings:
    """What flags have changed about the output."""

    has_colour = True
    shows_warnings = True


settings = Settings()


def prepare_streams() -> None:
    """Make stdout and stderr write ASCII in place of a character that they cannot encode, and not crash."""
    _stdout.is_used = False
    settings.has_colour = settings.shows_warnings = True
    codecs.register_error("opscope", _replace_with_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="opscope")


def style_for(stream: TextIO) -> Style:
    """The colours and width that suit a stream."""
    return Style(colour=_uses_colour(stream), width=_width_of(stream), for_command=True)


def report(
    result: _Result,
    report_lines: Callable[[_Result, Style], Iterable[str]],
    *,
    as_json: bool,
    in_full: bool = False,
    with_warnings: bool = True,
) -> None:
    """Print a result's warnings, and then the result: as JSON, or as the text that `report_lines` gives."""
    if with_warnings:
        for warning in result.warnings:
            print_warning(warning)
    if as_json:
        _print_json(result.to_dict())
    else:
        style = replace(style_for(sys.stdout), in_full=in_full)
        print_lines(report_lines(result, style))


def _print_json(content: object) -> None:
    import json  # not at start-up, which is most of a short command

    print_lines([json.dumps(content, indent=2, allow_nan=False)])


def print_lines(lines: Iterable[str]) -> None:
    """Wipe the status line, and write to stdout."""
    status.stop()
    _stdout.is_used = True
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough. The exit status still counts
        discard_output()


def print_warning(message: str) -> None:
    """Write a warning to stderr, with the options in it spelled as flags."""
    if settings.shows_warnings:
        _print_message("warning:", "op", message)


def print_error(message: str, as_json: bool = False) -> None:
    """Write an error to stderr, with its options spelled as flags. `as_json` writes it to stdout too."""
    _print_message("error:", "bad", message)
    if as_json and not _stdout.is_used:  # after a result, a second object would spoil the first
        with suppress(OSError):
            _print_json({"schema": SCHEMA, "error": with_flags(message)})


def discard_output(stream: TextIO | None = None) -> None:
    """Point a failed stream, by default stdout, at the null device, or the flush at exit would fail too."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), (stream or sys.stdout).fileno())


def _print_message(label: str, label_style: str, message: str) -> None:
    status.stop()
    style = style_for(sys.stderr)
    try:
        print(f"{style(label, label_style)} {style(style.spell(message))}", file=sys.stderr, flush=True)
    except BrokenPipeError:
        discard_output(sys.stderr)


def _uses_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or not settings.has_colour:
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _width_of(stream: TextIO) -> int:
    if stream.isatty():
        with suppress(OSError):
            return os.get_terminal_size(stream.fileno()).columns or _DEFAULT_WIDTH
    return _DEFAULT_WIDTH


def _replace_with_ascii(error: UnicodeError) -> tuple[str, int]:
    """A codec's error handler: gives the text to write instead, and the position to go on from."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    replacement = ""
    for character in error.object[error.start : error.end]:
        if character in _ASCII_REPLACEMENTS:
            replacement += _ASCII_REPLACEMENTS[character]
        else:
            replacement += character.encode("ascii", "backslashreplace").decode()
    return replacement, error.end
