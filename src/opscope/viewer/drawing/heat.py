"""An overlay's colours and figures for Graphviz. `static/overlay.js` makes those of a page."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection

from opscope.analysis.scene.boxes import Box, Scene
from opscope.graph.model import Overlay
from opscope.render import numbers
from opscope.viewer.drawing.palette import light_colours, ramp_colour
from opscope.viewer.overlays.placing import values_by_box

_MIXED_HUE = 265
_LEGEND_STEPS = 5


class Heat:
    """An overlay, fitted to the visible boxes."""

    def __init__(self, scene: Scene, overlay: Overlay, opened: Collection[Box]) -> None:
        self.overlay = overlay
        own = {box: number for box, number in values_by_box(scene, overlay).items() if number is not None}
        self._totals = dict(own)
        self._marks = {
            box: Counter([overlay.marks[box.node]])
            for box in scene.boxes
            if box.node and box.node in overlay.marks
        }
        for box in reversed(scene.boxes):
            if box.parent is None:
                continue
            if box in self._marks:
                self._marks.setdefault(box.parent, Counter()).update(self._marks[box])
            if box in self._totals and box.parent not in own:
                parts = [self._totals[other] for other in (box, box.parent) if other in self._totals]
                self._totals[box.parent] = max(parts) if overlay.rollup == "max" else sum(parts)
        self._whole = self._totals.get(scene.boxes[0])
        visible = (box for group in opened for box in group.shown() if box not in opened)
        finite = [total for box in visible if (total := self._totals.get(box)) and math.isfinite(total)]
        self._low, self._high = min(finite, default=0), max(finite, default=0)
        self._is_signed = self._low < 0
        self._is_logarithmic = self._low > 0 and self._high > 100 * self._low
        if self._is_signed:
            self._high = max(self._high, -self._low)
        self._low = max(self._low, self._high / 1e4) if self._is_logarithmic else 0

    def fill(self, box: Box) -> str:
        """A closed box's colour."""
        if marks := self._marks.get(box):
            hues = [hue for mark, hue in self.overlay.hues.items() if mark in marks]
            return light_colours(hues[0] if len(hues) == 1 or self.overlay.rollup == "max" else _MIXED_HUE)[0]
        total = self._totals.get(box)
        return ramp_colour(self._position(total)) if total else "#ffffff"

    def text(self, box: Box) -> str:
        """A box's figure or mark. Empty if it has none."""
        if box.node and box.node in self.overlay.marks:
            return self.overlay.marks[box.node]
        if box in self._marks:
            counts = self._marks[box]
            return ", ".join(f"{mark}: {counts[mark]:,}" for mark in self.overlay.hues if mark in counts)
        total = self._totals.get(box)
        if not total:
            return ""
        if self.overlay.unit == "ms" and self._whole:
            return f"{self._figure(total)} · {total / self._whole:.1%}"
        return self._figure(total)

    def legend(self) -> list[tuple[str, str]]:
        """Some colours, and what each stands for."""
        if self.overlay.hues:
            hues = dict(self.overlay.hues)
            if len(set(self.overlay.marks.values())) > 1 and self.overlay.rollup != "max":
                hues["several kinds inside"] = _MIXED_HUE
            return [(light_colours(hue)[0], mark) for mark, hue in hues.items()]
        if not self._high:
            return []
        shares = [step / (_LEGEND_STEPS - 1) for step in range(_LEGEND_STEPS)]
        if self._is_logarithmic:
            samples = [self._low * (self._high / self._low) ** share for share in shares]
        else:
            samples = [self._high * (2 * share - 1 if self._is_signed else share) for share in shares]
        return [(ramp_colour(self._position(number)), self._figure(number)) for number in samples]

    def _position(self, total: float) -> float:
        if not math.isfinite(total) or not self._high:
            return math.copysign(1, total)
        if self._is_logarithmic:
            return max(0, min(1, math.log(total / self._low) / math.log(self._high / self._low)))
        return max(-1, min(1, total / self._high))

    def _figure(self, number: float) -> str:
        if self.overlay.unit == "count" and math.isfinite(number):
            return numbers.count(round(number))
        return f"{number:.3g} ms" if self.overlay.unit == "ms" else f"{number:.3g}"
