"""One model's viewer: the page, and the answers to its later queries, each worked out once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.scene.folding import open_towards
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes
from opscope.base.gc_pause import gc_paused
from opscope.base.spelling import with_flags
from opscope.graph.model import Node, Overlay, Types
from opscope.render.chart import Chart
from opscope.render.report import Report
from opscope.render.terminal import Span
from opscope.viewer.drawing.box_text import BoxText, with_types
from opscope.viewer.overlays import built_in
from opscope.viewer.page import render_page
from opscope.viewer.payload import Payload
from opscope.viewer.report_payload import report_data


class SiteOptions(NamedTuple):
    """What a site shows and does besides drawing its scene."""

    input_shapes: InputShapes
    input_files: Sequence[str]
    """Inputs for the overlays that run the model. Without any, they are generated."""
    overlays: Sequence[Overlay]
    """Overlays besides the built-in ones. The page opens on the first."""
    focus: Collection[Node]
    """The nodes that the page opens at."""
    chart: Chart | None
    report: Callable[[bool], Report] | None
    """Given `for_command`, what a result says."""
    size_text: str
    """In place of the model's own counts, unless it is empty."""
    fits_screen: bool
    """Whether the page may open fewer groups at first, so that all is in sight."""
    save_slice: Callable[[list[int], str], str]
    """Writes the nodes with these ids to a path, as a model, and tells what that holds."""


class ModelSite:
    """All that the server serves for one model, or that a saved page holds.

    Attributes:
        scene: The boxes to draw.
        opened: The groups that are open at first.
        is_slide: Whether it shows a command's result in a picture that is meant to fit a screen.
        for_command: Whether messages name options as flags, and not as Python spells them.
    """

    def __init__(
        self, scene: Scene, texts: Mapping[Box, BoxText], opened: Collection[Box], options: SiteOptions
    ) -> None:
        self.scene = scene
        self.opened = opened
        self.is_slide = options.report is not None and options.fits_screen
        self.for_command = False
        model = scene.model
        shapes = options.input_shapes
        input_types = apply_input_shapes(model.graph.inputs, shapes)
        self._options = options
        self._texts = with_types(texts, Types(dict(input_types)))
        self._focus_ids = _box_ids(scene, options.focus)
        self._payload = Payload(scene, with_weight_values=True)
        self._extra_overlays = {overlay.name: overlay for overlay in options.overlays}
        # These are slow, so each runs when it is first needed.
        self._infer_types = cache(lambda: model.dialect.infer_types(model, input_types))
        self._mac_overlay = cache(lambda: built_in.mac_overlay(model, shapes))
        self._run_overlays = cache(lambda: built_in.run_overlays(model, shapes, options.input_files))
        self._inference_lock = threading.Lock()  # inference adds to the model's tables of function calls

    def spell_options(self, message: str) -> str:
        """Rewrite the options that a message names, for the reader."""
        return with_flags(message) if self.for_command else message

    def to_dot(self) -> tuple[str, int]:
        """The picture for Graphviz, with the first overlay and any findings, and its number of boxes."""
        from opscope.viewer.drawing.dot import to_dot
        from opscope.viewer.drawing.heat import Heat

        options, opened = self._options, set(self.opened)
        title = []
        if options.report:
            report = options.report(self.for_command)
            title += [report.headline, Span(report.subject or self._payload.title), *map(Span, report.brief)]
        if self._focus_ids:
            first = self.scene.boxes[self._focus_ids[0]]
            opened = open_towards(self.scene, first) if options.fits_screen else {*opened, *first.ancestors()}
        heat = Heat(self.scene, options.overlays[0], opened) if options.overlays else None
        source = to_dot(self.scene, self.inferred_texts(), opened, self.inferred_types(), heat, title)
        return source, sum(len(group.shown()) for group in opened)

    def inferred_types(self) -> Types:
        """The type of every value, for the given input shapes."""
        return self._infer_types()

    def inferred_texts(self) -> dict[Box, BoxText]:
        """The boxes' texts, with the inferred types on the inputs and outputs."""
        return with_types(self._texts, self.inferred_types())

    def page(self) -> str:
        """The page to serve. It asks the server for all that is slow to work out."""
        with gc_paused():
            overlay_names = self._overlay_names(with_run=True)
            return render_page(self._page_data(self._payload, self._texts, overlay_names))

    def standalone_page(self) -> str:
        """The page with every answer inside, except those that would give away weights' values.

        It has the overlays that run the model only if input files were given.
        """
        payload = Payload(self.scene, with_weight_values=False)
        overlay_names = self._overlay_names(with_run=bool(self._options.input_files))
        answers = {}
        for index, name in enumerate(overlay_names):
            answers[f"overlay/{index}"] = payload.overlay(self._overlay(name))
        answers["types"] = payload.types(self.inferred_types())
        for box_id, box in enumerate(self.scene.boxes):
            if detail := payload.details.of_box(box):
                answers[f"detail/{box_id}"] = detail
                if any("…" in text for text in detail.get("attributes", {}).values()):
                    answers[f"whole/{box_id}"] = payload.details.whole_attributes(box)
        data = self._page_data(payload, self.inferred_texts(), overlay_names)
        data["answers"] = answers
        return render_page(data)

    def answer(self, query: str, index: int) -> Any:
        """The JSON for `types`, or for `overlay`, `detail`, `whole` or `weight` with an index.

        Raises LookupError for a query or an index that does not exist.
        """
        if query == "types":
            with self._inference_lock:
                return self._payload.types(self.inferred_types())
        if index < 0:
            raise LookupError(index)
        if query == "overlay":
            with self._inference_lock:
                name = self._overlay_names(with_run=True)[index]
                return self._payload.overlay(self._overlay(name))
        if query == "detail":
            return self._payload.details.of_box(self.scene.boxes[index])
        if query == "whole":
            return self._payload.details.whole_attributes(self.scene.boxes[index])
        if query == "weight":
            return self._payload.details.of_weight(self._payload.values[index])
        raise LookupError(query)

    def save_slice(self, node_ids: list[int], path: str) -> str:
        """Write these nodes to `path` as a model, and tell what that holds."""
        return self._options.save_slice(node_ids, path)

    def _page_data(
        self, payload: Payload, texts: Mapping[Box, BoxText], overlay_names: list[str]
    ) -> dict[str, Any]:
        return {
            "scene": payload.structure(texts, self.opened, self._options.size_text),
            "fitsScreen": self._options.fits_screen,
            "report": self._report_data(),
            "overlays": overlay_names,
            "firstOverlay": 0 if self._extra_overlays else -1,
            "focus": self._focus_ids,
            "chart": self._options.chart and self._options.chart._asdict(),
        }

    def _report_data(self) -> dict[str, Any] | None:
        """The report. It links the names of the nodes that the result's overlays say something about."""
        if self._options.report is None:
            return None
        named = {node for overlay in self._options.overlays for node in overlay.values}
        box_by_name = {
            name: box_id
            for box_id, box in reversed(list(enumerate(self.scene.boxes)))
            if box.node in named
            for name in (box.node.id_label, box.name)
        }
        return report_data(self._options.report(self.for_command), box_by_name)

    def _overlay_names(self, with_run: bool) -> list[str]:
        """The overlays on offer, the extra ones first."""
        model = self.scene.model
        names = list(self._extra_overlays)
        if "weights" not in model.unknown:
            names.append(built_in.PARAMETERS)
        names.append(built_in.MACS)
        if with_run and model.dialect.is_runnable:
            names += built_in.RUN_OVERLAYS
        return list(dict.fromkeys(names))

    def _overlay(self, name: str) -> Overlay:
        """The overlay of this name, with the options in its texts spelled for the reader."""
        if name in self._extra_overlays:
            overlay = self._extra_overlays[name]
        elif name == built_in.PARAMETERS:
            overlay = built_in.parameter_overlay(self.scene)
        elif name == built_in.MACS:
            overlay = self._mac_overlay()
        else:
            overlay = self._run_overlays()[name]
        remarks = {node: self.spell_options(remark) for node, remark in overlay.remarks.items()}
        return replace(overlay, note=self.spell_options(overlay.note), remarks=remarks)


def _box_ids(scene: Scene, nodes: Collection[Node]) -> list[int]:
    """The index in `scene.boxes` of each of these nodes that has a box."""
    if not nodes:
        return []
    box_ids = {box.node: box_id for box_id, box in enumerate(scene.boxes)}
    return [box_ids[node] for node in nodes if node in box_ids]
