"""`--view` and `--report`, for the commands whose result says something about each node."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Iterable
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.files import check_distinct, check_output
from opscope.cli.options import common
from opscope.cli.status import status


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


def show_result(arguments: Namespace, result: object, **keywords: Any) -> None:
    if arguments.view or arguments.report is not None:
        from opscope.cli.view import show
        from opscope.tools.view.api import view

        status.start("Drawing")
        picture = view(result, **keywords)
        if arguments.report is not None:
            show(picture, arguments.report, arguments.force, arguments.port)
        if arguments.view:
            show(picture, None, False, arguments.port, browser=not arguments.no_browser)
