"""`--view` and `--report`, for the commands whose result says something about each node."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.base.files import check_distinct, check_output
from opscope.cli import console
from opscope.cli.options import common
from opscope.cli.status import status
from opscope.graph.model import Model
from opscope.render.result import Result

if TYPE_CHECKING:
    from opscope.tools.view.api import View


def add_result_view(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("on the graph")
    group.add_argument("--view", action="store_true", help="show the result on the graph, in a browser")
    add_serving(group)
    group.add_argument("--report", metavar="FILE.html", help="save that view as one file")
    common.add_force(group)


def add_serving(group: _ArgumentGroup, *other_spellings: str) -> None:
    group.add_argument(
        "--port",
        *other_spellings,
        type=common.whole_number,
        default=0,
        metavar="N",
        help="serve the viewer at this port (default: any free one)",
    )
    group.add_argument("--no-browser", action="store_true", help="only print the URL")


def check_report(arguments: Namespace, sources: Iterable[str], has_overlays: bool = True) -> None:
    """Before the work. Only a page can show overlays."""
    arguments.view |= bool(arguments.port)
    if arguments.view and arguments.json:
        raise OpscopeError("--view prints a URL, so it does not go with --json. Use --report FILE.html")
    if arguments.report is not None:
        from opscope.tools.view.api import file_kind

        if file_kind(arguments.report) != "html" and has_overlays:
            raise OpscopeError(
                f"the report '{arguments.report}' must end in .html, as pictures show no overlays"
            )
        check_distinct({"--report": arguments.report, "-o": getattr(arguments, "output", None)})
        check_output(arguments.report, arguments.force, sources)


def show_result(arguments: Namespace, result: Result | Model, **keywords: Any) -> None:
    if arguments.view or arguments.report is not None:
        from opscope.tools.view.api import view

        status.start("Drawing")
        picture = view(result, **keywords)
        if arguments.report is not None:
            show(picture, arguments.report, arguments.force, arguments.port)
        if arguments.view:
            show(picture, None, False, arguments.port, browser=not arguments.no_browser)


def show(
    picture: View, output: str | None, force: bool, port: int, host: str = "127.0.0.1", browser: bool = True
) -> None:
    picture._spell_options_as_flags()
    if output == "-":
        console.print_lines(picture._lines(console.style_for(sys.stdout)))
    elif output is not None:
        status.start(f"Writing {output}")
        picture.save(output, force=force)
    else:
        status.stop()
        if sys.stderr.isatty():
            print("Serving until Ctrl-C at", file=sys.stderr)
        picture.serve(port=port, host=host, browser=browser)
