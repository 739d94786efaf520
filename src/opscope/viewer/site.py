"""One model's viewer: the page, and the answers that it asks for later, each worked out once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes
from opscope.base.gc_pause import gc_paused
from opscope.graph.model import Node, Overlay, Types
from opscope.viewer.drawing.box_text import BoxText, with_types
from opscope.viewer.overlays import built_in
from opscope.viewer.page import render_page
from opscope.viewer.payload import Payload


class ModelSite:
    def __init__(
        self,
        scene: Scene,
        texts: Mapping[Box, BoxText],
        opened: Collection[Box],
        shapes: InputShapes,
        input_files: Sequence[str],
        own_overlays: Sequence[Overlay],
        save_slice: Callable[[list[int], str], None],
        focus: Collection[Node] = (),
    ) -> None:
        """The page opens on the first of `own_overlays`, and at the nodes of `focus`."""
        places = {box.node: at for at, box in enumerate(scene.boxes)} if focus else {}
        self._focus = [places[node] for node in focus if node in places]
        self.scene, self.opened, self.save_slice = scene, opened, save_slice
        model = scene.model
        inputs = apply_input_shapes(model.graph.inputs, shapes)
        self.texts = with_types(texts, Types(dict(inputs)))
        self.types: Callable[[], Types] = cache(lambda: model.dialect.infer_types(model, inputs))
        self._ran = cache(lambda: built_in.run_statistics(model, shapes, input_files))
        self._runs_for_export = bool(input_files)
        self._makers: dict[str, Callable[[], Overlay]] = {
            "Parameters": lambda: built_in.parameters(scene),
            "MACs": cache(lambda: built_in.macs(model, shapes)),
        }
        if "weights" in model.unknown:
            del self._makers["Parameters"]
        self._own = {overlay.name: overlay for overlay in own_overlays}
        self._payload = Payload(scene, with_weight_values=True)
        self.spell: Callable[[str], str] = str
        """Rewrites the options that a message names. By default they stay as Python spells them."""
        self._analysing = threading.Lock()  # inference adds to the model's tables of function calls

    def page(self) -> str:
        with gc_paused():
            return render_page(self._data(self._payload, self.texts, self._overlay_names(with_run=True)))

    def standalone_page(self) -> str:
        """With every answer inside, except those that would give away weights' values."""
        payload = Payload(self.scene, with_weight_values=False)
        names = self._overlay_names(self._runs_for_export)
        answers = {f"overlay/{at}": payload.overlay(self._overlay(name)) for at, name in enumerate(names)}
        answers["types"] = payload.types(self.types())
        details = ((at, payload.detail(box)) for at, box in enumerate(self.scene.boxes))
        answers |= {f"detail/{at}": detail for at, detail in details if detail}
        texts = with_types(self.texts, self.types())
        return render_page(self._data(payload, texts, names) | {"answers": answers})

    def answer(self, question: str, number: int) -> Any:
        if question == "types":
            with self._analysing:
                return self._payload.types(self.types())
        if number < 0:
            raise LookupError(number)
        if question == "overlay":
            with self._analysing:
                return self._payload.overlay(self._overlay(self._overlay_names(with_run=True)[number]))
        if question == "detail":
            return self._payload.detail(self.scene.boxes[number])
        if question == "weight":
            return self._payload.weight(self._payload.values[number])
        raise LookupError(question)

    def _data(self, payload: Payload, texts: Mapping[Box, BoxText], overlays: list[str]) -> dict[str, Any]:
        first = overlays.index(next(iter(self._own))) if self._own else -1
        return {
            "scene": payload.structure(texts, self.opened),
            "overlays": overlays,
            "firstOverlay": first,
            "focus": self._focus,
        }

    def _overlay_names(self, with_run: bool) -> list[str]:
        run = built_in.RUN_OVERLAYS if with_run and self.scene.model.dialect.is_runnable else ()
        return list(dict.fromkeys([*self._own, *self._makers, *run]))

    def _overlay(self, name: str) -> Overlay:
        if name in self._own:
            overlay = self._own[name]
        elif name in self._makers:
            overlay = self._makers[name]()
        else:
            overlay = self._ran()[name]
        remarks = {node: self.spell(remark) for node, remark in overlay.remarks.items()}
        return replace(overlay, note=self.spell(overlay.note), remarks=remarks)
