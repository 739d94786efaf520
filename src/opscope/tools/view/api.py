"""`opscope.view`, and the `View` that it returns."""

from __future__ import annotations

import html
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from opscope.analysis.cuts import Cut
from opscope.analysis.modules.from_weights import with_a_node_per_weight
from opscope.analysis.scene.builder import build_scene
from opscope.analysis.scene.folding import open_groups
from opscope.analysis.shapes.input_shapes import InputShapes, shape_warnings
from opscope.base.errors import OpscopeError
from opscope.base.files import atomic_write, check_output
from opscope.base.gc_pause import gc_paused
from opscope.base.progress import Warn
from opscope.graph.calls import PAST_THE_LIMIT, Expansions
from opscope.graph.model import Model, Overlay
from opscope.graph.model_like import ModelLike
from opscope.render import numbers
from opscope.render.result import Picture, Result, report_of
from opscope.render.terminal import Style
from opscope.tools.arguments import Path, Paths, as_paths, as_shapes, check_arguments
from opscope.tools.extract.method import Slice
from opscope.tools.loading import as_model
from opscope.tools.view.styling import NodeInfo, call_style
from opscope.viewer.drawing.box_text import box_texts
from opscope.viewer.overlays.built_in import saved_tensor_overlays
from opscope.viewer.site import ModelSite, SiteOptions

_FILE_KINDS = ("html", "dot", "svg", "png", "pdf")
_MAX_BOXES_IN_AN_IMAGE = 1500


class View:
    """A model's picture. A notebook shows it inline; elsewhere call `serve` or `save`.

    Attributes:
        warnings: What the caller should know about the model and the overlays.
    """

    def __init__(self, site: ModelSite, source_files: list[str], warnings: list[str]) -> None:
        self._site = site
        self._source_files = source_files  # `save` never overwrites these
        self.warnings = warnings

    @check_arguments
    def save(self, path: Path, *, force: bool = False) -> None:
        """Write an interactive `.html` file, or a `.svg`, `.png`, `.pdf` or `.dot` picture."""
        path = os.fspath(path)
        kind = file_kind(path)
        check_output(path, force, self._source_files)
        if kind == "html":
            content = self._site.standalone_page().encode()
        elif kind == "dot":
            content = self._site.to_dot()[0].encode()
        else:
            content = self._to_image(kind)
        with atomic_write(path) as file:
            file.write(content)

    def serve(self, *, port: int = 0, host: str = "127.0.0.1", browser: bool = True) -> None:
        """Print the viewer's URL, open it in a browser, and serve it until Ctrl-C."""
        from opscope.viewer.server import Server

        with Server(self._site, host, port) as server, suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            if browser:
                threading.Thread(target=_open_browser, args=(server.url,), daemon=True).start()
            server.serve_forever()

    def __str__(self) -> str:
        return "\n".join(self._lines(Style()))

    def _repr_html_(self) -> str:
        page = html.escape(self._site.standalone_page())
        css = "width:100%;height:680px;border:0"
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts allow-downloads" style="{css}"></iframe>'

    def _spell_options_as_flags(self) -> None:
        """Make the page's notes and errors name flags, for a view that a command has made."""
        self._site.for_command = True

    def _lines(self, style: Style) -> Iterable[str]:
        """The picture as a tree of text, line by line."""
        from opscope.viewer.drawing.text_tree import tree_lines

        site = self._site
        return tree_lines(site.scene, site.inferred_texts(), site.opened, site.inferred_types(), style)

    def _to_image(self, kind: str) -> bytes:
        """The picture as Graphviz draws it in `svg`, `png` or `pdf`."""
        from opscope.viewer.drawing.dot import padding_for_a_slide

        dot, box_count = self._site.to_dot()
        if box_count > _MAX_BOXES_IN_AN_IMAGE:
            raise OpscopeError(
                f"{box_count:,} boxes are too many for a picture. "
                "Lower `depth=`, select a part, or write .html"
            )
        try:
            import pygraphviz
        except ImportError:
            raise OpscopeError(f"writing .{kind} needs the `images` extra: pip install pygraphviz") from None
        arguments = "-q"
        if kind == "png":
            arguments += " -Gdpi=144"
        graph = pygraphviz.AGraph(string=dot)
        if self._site.is_slide:
            laid_out = pygraphviz.AGraph(string=graph.draw(format="dot", prog="dot", args="-q").decode())
            graph.graph_attr["pad"] = padding_for_a_slide(laid_out.graph_attr["bb"])
        return bytes(graph.draw(format=kind, prog="dot", args=arguments))


@check_arguments
def view(
    model: ModelLike | Slice | Result,
    *,
    depth: int | None = None,
    input_shapes: InputShapes | str | None = None,
    overlays: Paths | Mapping[str, Mapping[str, float]] = (),
    load_inputs: Paths = (),
    combine_tensor_info: Path | None = None,
    style: Callable[[NodeInfo], Mapping[str, str] | None] | None = None,
) -> View:
    """Draw a model.

    Args:
        model: Whatever `load` takes, or the result of `load`, `extract`, `blame`, `repair`, `check`,
            `diff` or `time_model`.
        depth: How many levels of groups to show. By default as many as fit a screen.
        input_shapes: Shapes by input name or glob, for the edges' shapes and the MACs.
        overlays: Values to colour the nodes by: JSON or CSV files, or `{title: {node name: value}}`.
        load_inputs: Files of inputs for the overlays that run the model.
        combine_tensor_info: A file of saved tensors, whose statistics become overlays.
        style: Called for each node, with its `name`, `op` and `attributes`. It may return
            `{"label": text}`, `{"color": "#ffcc00"}`, both, or None.

    Raises:
        OpscopeError: The model or an overlay cannot be read.

    Example:
        >>> picture = opscope.view("examples/tiny_transformer.onnx", depth=2)
        >>> picture.save("model.html")
    """
    subject = _read_subject(model)
    picture = subject.picture
    loaded = picture.model
    warnings = list(subject.warnings)
    user_overlays, overlay_files = _read_user_overlays(loaded, overlays, combine_tensor_info, warnings.append)
    if "nodes" in loaded.unknown and not loaded.graph.nodes:
        raise OpscopeError(": ".join(["there is nothing to draw", *loaded.warnings[-1:]]))
    shapes = as_shapes(input_shapes, loaded) or picture.input_shapes
    warnings += shape_warnings(loaded, shapes)
    if loaded.functions and Expansions().is_past_limit(loaded.graph):
        warnings.append(f"some calls cannot be opened, as {PAST_THE_LIMIT}")
    with gc_paused():
        scene = build_scene(loaded, subject.cut)
        opened = open_groups(scene, depth)
        texts = box_texts(scene, partial(call_style, style) if style else None)
        options = SiteOptions(
            input_shapes=shapes,
            input_files=as_paths(load_inputs),
            overlays=[*picture.overlays, *user_overlays, *loaded.overlays],
            focus=picture.focus,
            chart=picture.chart,
            report=partial(report_of, model) if isinstance(model, Result) else None,
            size_text=picture.size_text,
            fits_screen=depth is None,
            save_slice=partial(_save_slice, loaded),
        )
        site = ModelSite(scene, texts, opened, options)
    return View(site, [*loaded.dialect.files(), *overlay_files, *options.input_files], warnings)


def file_kind(path: str) -> str:
    """What to write to a path, by its extension: `html`, `dot`, `svg`, `png` or `pdf`."""
    extension = os.path.splitext(path)[1].lower().removeprefix(".")
    if extension == "htm":
        return "html"
    if extension not in _FILE_KINDS:
        raise OpscopeError(
            f"cannot tell what to write to '{path}'. End it in .html, .svg, .png, .pdf or .dot"
        )
    return extension


class _Subject(NamedTuple):
    """What is drawn: a model, a slice's cut of one, or one with a result's overlays and focus."""

    picture: Picture
    warnings: Sequence[str]
    cut: Cut | None = None


def _read_subject(source: ModelLike | Slice | Result) -> _Subject:
    if isinstance(source, Result):
        picture = _picture_of(source)
        return _Subject(picture, picture.model.warnings)
    if isinstance(source, Slice):
        return _Subject(Picture(source._model, (), ()), source.warnings, source._cut)
    model = as_model(source)
    if "nodes" in model.unknown and model.graph.weights:
        note = "the file has weights but no graph, so the picture only shows their names and order"
        model = replace(with_a_node_per_weight(model), warnings=[*model.warnings, note])
    return _Subject(Picture(model, (), ()), model.warnings)


def _picture_of(result: Result) -> Picture:
    if result._picture is None:
        raise OpscopeError(f"this {type(result).__name__} has nothing to draw. Give the model itself")
    if result._picture.make is None:
        raise OpscopeError("a result that was pickled no longer has its model, so it cannot be drawn")
    return result._picture.make()


def _read_user_overlays(
    model: Model, sources: Paths | Mapping[str, Mapping[str, float]], tensor_file: Path | None, warn: Warn
) -> tuple[list[Overlay], list[str]]:
    """The overlays for `overlays=` and `combine_tensor_info=`, and the files that they were read from."""
    files = [] if isinstance(sources, Mapping) else as_paths(sources)
    overlays: list[Overlay] = []
    if sources:
        from opscope.viewer.overlays.user import overlays_from_files, overlays_from_mapping

        if isinstance(sources, Mapping):
            overlays += overlays_from_mapping(model, sources, warn)
        else:
            overlays += overlays_from_files(model, files, warn)
    if tensor_file is not None:
        path = os.fspath(tensor_file)
        files.append(path)
        overlays += saved_tensor_overlays(model, path, warn)
    return overlays, files


def _save_slice(model: Model, node_ids: list[int], path: str) -> str:
    """Write these nodes as a model in one file, for the page's Download button, and tell what it holds."""
    from opscope.tools.extract.api import extract

    saved = extract(model, nodes=[f"#{node_id}" for node_id in node_ids]).save(path)
    if saved.data_path:
        raise OpscopeError(
            "the selection is above 2 GB, so it is more than one file. Copy the command instead"
        )
    counts = [(saved.node_count, "node"), (len(saved.inputs), "input"), (len(saved.outputs), "output")]
    facts = [*(numbers.plural(*count) for count in counts), numbers.size(saved.file_size)]
    return "".join([f"{', '.join(facts)}.", *(f" Note: {warning[:300]}." for warning in saved.warnings[:3])])


def _open_browser(url: str) -> None:
    import webbrowser

    # With no display, Python would start a text browser in this very terminal.
    has_browser = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    if sys.platform != "linux" or has_browser:
        webbrowser.open(url)
