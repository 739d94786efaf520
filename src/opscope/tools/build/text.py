"""A Build as terminal text."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.render import numbers
from opscope.render.fact_tables import table_lines
from opscope.render.terminal import Style
from opscope.tools.build.result import Build


def report_lines(built: Build, style: Style) -> Iterator[str]:
    """The lines that `opscope build` prints: the engine, its description file, and its profiles."""
    details = f"{numbers.size(built.file_size)}, built by {built.tensorrt} in {built.seconds:.1f} s"
    yield style.heading(built.path, details)
    yield style(f"  {built.description_path} lets it be inspected with no GPU", "dim")
    yield from table_lines("profiles", built.profiles, style, None)
