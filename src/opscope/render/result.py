"""What every command's result can do: become JSON, text and HTML, and be drawn on the model's graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.graph.model import Model, Node, Overlay
from opscope.graph.types import Dim
from opscope.render.chart import Chart
from opscope.render.terminal import Style, escape_controls, shorten

if TYPE_CHECKING:
    from opscope.render.report import Report

# What a slide has room for.
_MAX_BRIEF_FINDINGS, _MAX_BRIEF_WARNINGS, _MAX_BRIEF_WIDTH = 3, 2, 190


class Picture(NamedTuple):
    """A result on its model's graph, as the viewer takes it."""

    model: Model
    overlays: Sequence[Overlay]
    focus: Collection[Node]
    """The nodes whose groups are open at first. The first is selected."""
    chart: Chart | None = None
    input_shapes: Mapping[str, Sequence[Dim]] = {}
    """Those that the result is for."""
    size_text: str = ""
    """In place of the model's own counts, if that is not one of the user's models."""


class PictureMaker:
    """A function that makes a result's picture on demand.

    It refers to the model, which is no plain data. So copies of a result share it, and a pickle drops it.
    """

    def __init__(self, make: Callable[[], Picture] | None = None) -> None:
        self.make = make

    def __deepcopy__(self, memo: object) -> PictureMaker:
        return self

    def __reduce__(self) -> tuple[type[PictureMaker], tuple[()]]:
        return PictureMaker, ()


class Result:
    """The base class of results. Each is a dataclass whose fields are the keys of its command's JSON.

    Its wording is the function `report_lines` in the module `text` of the same folder. A notebook
    gets `notebook_lines` instead, if there is such a function. One that can be drawn also has `headline`
    and `main_findings`, and `subject` if it is about two models.
    """

    warnings: list[str]
    _picture: PictureMaker | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`, as plain dicts, lists, strings and numbers."""
        from opscope.render.json_output import to_json_object

        return to_json_object(self)

    def __str__(self) -> str:
        return "\n".join(_text_module(self).report_lines(self, Style()))

    def _repr_html_(self) -> str:
        from opscope.render.html import HtmlStyle, to_html

        text = _text_module(self)
        lines = getattr(text, "notebook_lines", text.report_lines)
        return to_html(lines(self, HtmlStyle()), self.warnings)


def report_of(result: Result, for_command: bool) -> Report:
    """What a result says, for the viewer."""
    from opscope.render.report import Report, record_blocks

    text = _text_module(result)
    lines = partial(text.report_lines, result)
    blocks, full_blocks = (record_blocks(lines, for_command, in_full) for in_full in (False, True))
    spell = Style(for_command=for_command).spell
    warnings = list(map(spell, result.warnings))
    brief = [*islice(text.main_findings(result), _MAX_BRIEF_FINDINGS)]
    brief += [f"Warning: {warning}" for warning in result.warnings[:_MAX_BRIEF_WARNINGS]]
    brief = [shorten(escape_controls(spell(line)), _MAX_BRIEF_WIDTH) for line in brief]
    subject = text.subject(result) if hasattr(text, "subject") else ""
    return Report(text.headline(result), subject, brief, blocks, full_blocks, warnings)


def _text_module(result: Result) -> ModuleType:
    folder = type(result).__module__.rpartition(".")[0]
    return import_module(f"{folder}.text")
