"""Parsing shapes as Polygraphy writes them (`x:[1,3,224,224]`) and as trtexec does (`x:1x3x224,y:1x8`)."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from opscope.base.errors import OpscopeError
from opscope.graph.types import Dim, Shape

_SIZE = r"(?:-1|[0-9]+|\?)"
_SHAPE = "|".join(
    (
        r"\[[^\[\]:]*\]",  # [1, batch]
        r"\([^():]*\)",  # (1, batch)
        "scalar",
        rf"{_SIZE}(?:[xX×]{_SIZE})+",  # 1x3
        rf"{_SIZE}(?:,{_SIZE})*",  # 1,3
    )
)
_SHAPE_SUFFIX = re.compile(rf":\s*({_SHAPE})\s*(?:,\s*|$)")
"""What follows a name: a colon and a shape, then a comma or the end."""


def parse_shapes(arguments: Iterable[str], known_names: Container[str] = ()) -> dict[str, Shape]:
    """Parse arguments that each hold one or more `NAME:SHAPE`, with commas between them.

    Names may contain colons and commas. Where that leaves a choice, a name in `known_names` decides.
    """
    shapes: dict[str, Shape] = {}
    for argument in arguments:
        start = 0
        while start < len(argument):
            name, suffix = _find_named_shape(argument, start, known_names)
            shape = parse_shape(suffix[1])
            if shapes.setdefault(name, shape) != shape:
                raise OpscopeError(f"two different shapes are given for '{name}'")
            start = suffix.end()
    return shapes


def is_shape(text: str) -> bool:
    """Whether the text is written as a shape, with no name before it."""
    return re.fullmatch(_SHAPE, text) is not None


def parse_shape(text: str) -> Shape:
    """Parse a text that `is_shape` accepts."""
    words = []
    if text.startswith(("[", "(")):
        inner = text[1:-1].strip().removesuffix(",")
        if inner:
            words = inner.split(",")
    elif text != "scalar":
        words = re.split("[xX×,]", text)
    return tuple(_parse_dim(word.strip().strip("'\""), text) for word in words)


def _find_named_shape(argument: str, start: int, known_names: Container[str]) -> tuple[str, re.Match[str]]:
    """The name that begins at `start`, and the match of the shape after it.

    It is the shortest known name that a shape follows, or else the shortest of all.
    """
    choices = [
        (_unquote(argument[start : suffix.start()], known_names), suffix)
        for suffix in _SHAPE_SUFFIX.finditer(argument, start + 1)
    ]
    if not choices:
        raise OpscopeError(
            f"cannot read the shape in '{argument[start:]}'. Write NAME:1x3x224x224 or 'NAME:[1,3,224,224]'"
        )
    for name, suffix in choices:
        if name in known_names:
            return name, suffix
    return choices[0]


def _parse_dim(word: str, shape_text: str) -> Dim:
    if word in ("-1", "?", "None"):
        return None
    if re.fullmatch("[0-9]{1,18}", word):
        return int(word)
    if not re.match(r"[^\W\d]", word):  # a name starts with a letter or an underscore
        raise OpscopeError(f"'{word}' in the shape {shape_text} is neither a size nor a dimension's name")
    return word


def _unquote(name: str, known_names: Container[str]) -> str:
    """Remove the quotes that trtexec wants around a name with a colon, unless they are part of the name."""
    is_quoted = len(name) > 2 and name[0] == name[-1] and name[0] in "'\""
    if is_quoted and name not in known_names:
        return name[1:-1]
    return name
