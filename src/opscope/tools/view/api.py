"""`opscope.view`."""

from __future__ import annotations

import html
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from opscope.analysis.scene.boxes import Box
from opscope.analysis.scene.builder import build_scene
from opscope.analysis.scene.folding import open_groups
from opscope.analysis.shapes.input_shapes import InputShapes, shape_warnings
from opscope.base.errors import OpscopeError
from opscope.base.files import check_output, replacing
from opscope.base.gc_pause import gc_paused
from opscope.base.spelling import with_flags
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Node, Overlay
from opscope.render.result import Picture, Result
from opscope.render.terminal import Style
from opscope.tools.arguments import Path, Paths, as_paths, as_shapes, checked
from opscope.tools.extract.api import Slice, extract
from opscope.tools.loading import ModelLike
from opscope.viewer.drawing.box_text import box_texts, with_types
from opscope.viewer.site import ModelSite

_PICTURES = ("svg", "png", "pdf")
_MOST_BOXES_IN_A_PICTURE = 1500
_COLOUR = re.compile(r"#[0-9a-fA-F]{6}|[a-zA-Z]{3,24}")


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """What a `style` callback is told."""

    name: str
    op: str
    attributes: Mapping[str, object]


class View:
    """A model's picture. A notebook shows it inline; elsewhere call `serve` or `save`.

    Attributes:
        warnings: What the caller should know about the model and the overlays.
    """

    def __init__(self, site: ModelSite, sources: list[str], warnings: list[str]) -> None:
        self._site, self._sources, self.warnings = site, sources, warnings

    @checked
    def save(self, path: Path, *, force: bool = False) -> None:
        """Write an interactive `.html` file, or a `.svg`, `.png`, `.pdf` or `.dot` picture."""
        path = os.fspath(path)
        kind = file_kind(path)
        check_output(path, force, self._sources)
        content = self._site.standalone_page().encode() if kind == "html" else self._picture(kind)
        with replacing(path) as file:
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
        looks = "width:100%;height:680px;border:0"
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="{looks}"></iframe>'

    def _spell_options_as_flags(self) -> None:
        """Make the page's notes and errors name flags, for a view that a command has made."""
        self._site.spell = with_flags

    def _lines(self, style: Style) -> Iterable[str]:
        from opscope.viewer.drawing.text_tree import scene_lines

        site = self._site
        return scene_lines(site.scene, with_types(site.texts, site.types()), site.opened, site.types(), style)

    def _picture(self, kind: str) -> bytes:
        from opscope.viewer.drawing.dot import to_dot

        site = self._site
        dot = to_dot(site.scene, with_types(site.texts, site.types()), site.opened, site.types())
        if kind == "dot":
            return dot.encode()
        if (boxes := sum(len(group.shown()) for group in site.opened)) > _MOST_BOXES_IN_A_PICTURE:
            raise OpscopeError(
                f"{boxes:,} boxes are too many for a picture. Lower `depth=`, select a part, or write .html"
            )
        try:
            import pygraphviz
        except ImportError:
            raise OpscopeError(f"writing .{kind} needs the `images` extra: pip install pygraphviz") from None
        return bytes(
            pygraphviz.AGraph(string=dot).draw(
                format=kind, prog="dot", args="-q -Gdpi=144" if kind == "png" else "-q"
            )
        )


@checked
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
        model: Whatever `load` takes, or the result of `load`, `extract`, `blame`, `check`, `diff` or
            `time_model`.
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
    cut, warnings = None, None
    own: list[Overlay] = []
    focus: Collection[Node] = ()
    if isinstance(model, Result):
        picture = _picture_of(model)
        model, own, focus = picture.model, list(picture.overlays), picture.focus
    if isinstance(model, Slice):
        cut, warnings, model = model._cut, model.warnings, model._model
    loaded = read_model(model)
    warnings = list(loaded.warnings if warnings is None else warnings)
    files = [] if isinstance(overlays, Mapping) else as_paths(overlays)
    if overlays:
        from opscope.viewer.overlays.user import named_overlay, read_overlays

        given = overlays.items() if isinstance(overlays, Mapping) else ()
        if not all(isinstance(values, Mapping) for _, values in given):
            raise OpscopeError('overlays in memory need a title, as in {"ms": {"Conv_0": 1.5}}')
        own += [named_overlay(loaded, title, values.items(), warnings.append) for title, values in given]
        read = [(path, overlay) for path in files for overlay in read_overlays(loaded, path, warnings.append)]
        titles = Counter(overlay.name for _, overlay in read)
        own += [o if titles[o.name] == 1 else replace(o, name=f"{o.name} ({path})") for path, o in read]
    if combine_tensor_info is not None:
        from opscope.viewer.overlays.built_in import saved_overlays

        files.append(os.fspath(combine_tensor_info))
        own += saved_overlays(loaded, files[-1], warnings.append)
    own += loaded.overlays
    if "nodes" in loaded.unknown:
        raise OpscopeError(": ".join(["there is nothing to draw", *loaded.warnings[-1:]]))

    def restyle(box: Box) -> Mapping[str, str] | None:
        node = box.node
        changed = style(NodeInfo(node.label, node.op, node.attributes)) if style and node else None
        if changed is not None and not (isinstance(changed, Mapping) and set(changed) <= {"label", "color"}):
            raise OpscopeError(f"a style must be None or a mapping with 'label' or 'color', not {changed!r}")
        if changed and not _COLOUR.fullmatch(str(changed.get("color", "red"))):
            raise OpscopeError(f"{changed['color']!r} is not a colour. Write a name or #rrggbb")
        return {key: str(held) for key, held in changed.items()} if changed else None

    shapes = as_shapes(input_shapes, loaded) or {}
    warnings += shape_warnings(loaded, shapes)
    with gc_paused():
        scene = build_scene(loaded, cut)
        site = ModelSite(
            scene,
            box_texts(scene, restyle if style else None),
            open_groups(scene, depth),
            shapes,
            as_paths(load_inputs),
            own,
            partial(_save_slice, loaded),
            focus,
        )
    return View(site, [*loaded.dialect.files(), *files, *as_paths(load_inputs)], warnings)


def _picture_of(result: Result) -> Picture:
    if result._picture is None:
        raise OpscopeError(f"a {type(result).__name__} has nothing to draw. Give the model itself")
    if result._picture.make is None:
        raise OpscopeError("a result that was pickled no longer has its model, so it cannot be drawn")
    return result._picture.make()


def file_kind(path: str) -> str:
    kind = os.path.splitext(path)[1].lower().removeprefix(".")
    if kind not in ("html", "htm", "dot", *_PICTURES):
        raise OpscopeError(
            f"cannot tell what to write to '{path}'. End it in .html, .svg, .png, .pdf or .dot"
        )
    return "html" if kind == "htm" else kind


def _save_slice(model: Model, node_ids: list[int], path: str) -> None:
    if extract(model, nodes=[f"#{number}" for number in node_ids]).save(path).data_path:
        raise OpscopeError(
            "the selection is above 2 GB, so it is more than one file. Copy the command instead"
        )


def _open_browser(url: str) -> None:
    import sys
    import webbrowser

    # With no display, Python would start a text browser in this very terminal.
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        webbrowser.open(url)
