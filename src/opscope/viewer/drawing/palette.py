"""One hue for each kind of box. The viewer derives its light and dark colours from the same hues."""

from __future__ import annotations

import colorsys

from opscope.analysis.scene.boxes import Box

GREY = -1
"""In place of a hue, for a box without colour."""
_HUES = {
    "layer": 218,
    "activation": 12,
    "normalization": 150,
    "pooling": 182,
    "reduction": 182,
    "indexing": 42,
    "quantization": 305,
    "control": 265,
    "call": 265,
    "random": 335,
    "text": 85,
    "other": 335,
}
"""In degrees, by the operator's category."""


def hue_of(box: Box) -> int:
    """The hue of a box in degrees, or `GREY`."""
    if box.kind == "port":
        return _HUES["control"]
    if box.node is None:
        return GREY
    return _HUES.get(box.node.category, GREY)


def light_colours(hue: int) -> tuple[str, str]:
    """The fill and the outline for a hue on a light background, each as `#rrggbb`."""
    saturation = 0.75
    if hue == GREY:
        hue, saturation = 218, 0.14  # slightly blue
    fill = _hex_colour(hue, lightness=0.94, saturation=saturation)
    outline = _hex_colour(hue, lightness=0.66, saturation=saturation * 0.7)
    return fill, outline


def ramp_colour(position: float) -> str:
    """The colour for an overlay's value, from -1 to 1. The viewer's light theme has the same."""
    if position < 0:
        return _hex_colour(212, 0.94 + 0.28 * position, 0.9)
    return _hex_colour(round(52 - 46 * position), 0.92 - 0.28 * position, 0.96)


def _hex_colour(hue: int, lightness: float, saturation: float) -> str:
    red, green, blue = colorsys.hls_to_rgb(hue / 360, lightness, saturation)
    return f"#{round(255 * red):02x}{round(255 * green):02x}{round(255 * blue):02x}"
