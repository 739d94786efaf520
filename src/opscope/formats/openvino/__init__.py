"""OpenVINO's IR: a graph in an `.xml` file, with its weights in the `.bin` file beside it."""

from __future__ import annotations

import os

from opscope.formats.format import Format


def find_xml(path: str) -> str | None:
    """The graph that belongs to a `.bin` file. None for any other path."""
    stem, extension = os.path.splitext(path)
    return f"{stem}.xml" if extension == ".bin" and os.path.isfile(f"{stem}.xml") else None


FORMAT = Format(titles={"openvino": "OpenVINO"}, has_magic_bytes=True, locate=find_xml)
