"""`--view` and `--report`, for the commands whose result says something about each node."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Iterable
from typing import Any

from opscope.cli import options
from opscope.cli.status import status
from opscope.graph.errors import OpscopeError
from opscope.graph.files import check_output


def add_result_view(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("on the graph")
    group.add_argument("--view", action="store_true", help="show the result on the graph, in a browser")
    add_serving(group)
    group.add_argument("--report", metavar="FILE.html", help="save that view as one file")
    options.add_force(group)


def add_serving(group: _ArgumentGroup, *other_spellings: str) -> None:
    group.add_argument(
        "--port",
        *other_spellings,
        type=options.whole_number,
        default=0,
        metavar="N",
        help="default: any free one",
    )
    group.add_argument("--no-browser", action="store_true", help="only print the URL")


def check_report(arguments: Namespace, sources: Iterable[str], is_page: bool = True) -> None:
    if arguments.view and arguments.json:
        raise OpscopeError("--view prints a URL, so it does not go with --json. Use --report FILE.html")
    if arguments.report is not None:
        if is_page and not arguments.report.lower().endswith((".html", ".htm")):
            raise OpscopeError(f"the report '{arguments.report}' must end in .html")
        if os.path.abspath(arguments.report) == os.path.abspath(getattr(arguments, "output", None) or "."):
            raise OpscopeError(f"--report and -o both name {arguments.report}")
        check_output(arguments.report, arguments.force, sources)


def show_result(arguments: Namespace, result: object, **keywords: Any) -> None:
    if arguments.view or arguments.report is not None:
        from opscope.api.viewing import view
        from opscope.cli.view import show

        status.start("Drawing")
        picture = view(result, **keywords)
        if arguments.report is not None:
            show(picture, arguments.report, arguments.force, arguments.port)
        if arguments.view:
            show(picture, None, False, arguments.port, browser=not arguments.no_browser)
