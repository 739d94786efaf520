"""`--view` and `--report`, for the commands whose result says something about each node."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.base.files import check_distinct, check_output
from opscope.cli import console
from opscope.cli.options.common import add_force, whole_number
from opscope.cli.status import status
from opscope.graph.model import Model
from opscope.render.result import Result

if TYPE_CHECKING:
    from opscope.tools.view.api import View

DEFAULT_HOST = "127.0.0.1"


def add_result_view(parser: ArgumentParser) -> None:
    """Add `--view`, `--report` and the flags that go with them."""
    group = parser.add_argument_group("on the graph")
    group.add_argument("--view", action="store_true", help="show the result on the graph, in a browser")
    add_serving(group)
    group.add_argument("--report", metavar="FILE", help="save that view: .html, or a picture as .svg or .png")
    add_force(group)


def add_serving(group: _ArgumentGroup, *, port_aliases: Iterable[str] = ()) -> None:
    """Add `--port` and `--no-browser`."""
    group.add_argument(
        "--port",
        *port_aliases,
        type=whole_number,
        default=0,
        metavar="N",
        help="serve the viewer at this port (default: any free one)",
    )
    group.add_argument("--no-browser", action="store_true", help="only print the URL")


def check_flags(arguments: Namespace, input_files: Iterable[str], *, output: str | None = None) -> None:
    """Refuse a `--view` or `--report` that cannot be honoured. Call it before the work.

    Args:
        arguments: The command's flags.
        input_files: What the command reads, which the report must not replace.
        output: The command's `-o`, which must not be the report too.
    """
    if _wants_viewer(arguments) and arguments.json:
        raise OpscopeError("--view prints a URL, so it does not go with --json. Use --report FILE.html")
    if arguments.report is None:
        return
    from opscope.tools.view.api import file_kind

    file_kind(arguments.report)  # for its check
    check_distinct({"--report": arguments.report, "-o": output})
    check_output(arguments.report, arguments.force, input_files)


def show_result(arguments: Namespace, result: Result | Model, **view_keywords: Any) -> None:
    """Save the `--report` and serve the `--view`, where they are asked for."""
    if not _wants_viewer(arguments) and arguments.report is None:
        return
    from opscope.tools.view.api import view

    status.start("Drawing")
    drawing = view(result, **view_keywords)
    if arguments.report is not None:
        write(drawing, arguments.report, force=arguments.force)
    if _wants_viewer(arguments):
        serve(drawing, port=arguments.port, browser=not arguments.no_browser)


def write(drawing: View, path: str, *, force: bool) -> None:
    """Save a view to a file or, if the path is `-`, print it as a text tree."""
    drawing._spell_options_as_flags()
    if path == "-":
        console.print_lines(drawing._lines(console.style_for(sys.stdout)))
    else:
        status.start(f"Writing {path}")
        drawing.save(path, force=force)


def serve(drawing: View, *, port: int, browser: bool, host: str = DEFAULT_HOST) -> None:
    """Serve a view until Ctrl-C."""
    drawing._spell_options_as_flags()
    status.stop()
    if sys.stderr.isatty():
        print("Serving until Ctrl-C at", file=sys.stderr)
    drawing.serve(port=port, host=host, browser=browser)


def _wants_viewer(arguments: Namespace) -> bool:
    """Whether to serve the viewer. `--port` implies `--view`."""
    return bool(arguments.view or arguments.port)
