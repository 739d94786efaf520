"""One hue for each kind of box. The viewer derives its light and dark colours from the same hues."""

from __future__ import annotations

import colorsys

from opscope.analysis.scene.boxes import Box

GREY = -1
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


def hue_of(box: Box) -> int:
    if box.kind == "port":
        return _HUES["control"]
    return _HUES.get(box.node.category, GREY) if box.node else GREY


def light_colours(hue: int) -> tuple[str, str]:
    """Fill and outline."""
    turn, saturation = (218 / 360, 0.14) if hue == GREY else (hue / 360, 0.75)
    shades = (
        colorsys.hls_to_rgb(turn, lightness, saturation * share)
        for lightness, share in ((0.94, 1), (0.66, 0.7))
    )
    fill, outline = ("#" + "".join(f"{round(255 * part):02x}" for part in shade) for shade in shades)
    return fill, outline
