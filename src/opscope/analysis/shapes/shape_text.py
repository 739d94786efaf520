"""Shapes as Polygraphy writes them (`x:[1,3,224,224]`) and as trtexec does (`x:1x3x224x224,y:1x8`)."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from opscope.base.errors import OpscopeError
from opscope.graph.types import Dim, Shape

_SIZE = r"(?:-1|[0-9]+|\?)"
_SHAPE = rf"\[[^\[\]:]*\]|\([^():]*\)|scalar|{_SIZE}(?:[xX×]{_SIZE})+|{_SIZE}(?:,{_SIZE})*"
_ENDING = re.compile(rf":\s*({_SHAPE})\s*(?:,\s*|$)")


def parse_shapes(arguments: Iterable[str], known_names: Container[str] = ()) -> dict[str, Shape]:
    """Names may contain colons and commas. Where that leaves a choice, a name of the model decides."""
    shapes: dict[str, Shape] = {}
    for argument in arguments:
        start = 0
        while start < len(argument):
            endings = list(_ENDING.finditer(argument, start + 1))
            if not endings:
                raise OpscopeError(
                    f"cannot read the shape in '{argument[start:]}'. "
                    "Write NAME:1x3x224x224 or 'NAME:[1,3,224,224]'"
                )
            names = [_unquoted(argument[start : ending.start()], known_names) for ending in endings]
            choice = next((at for at, name in enumerate(names) if name in known_names), 0)
            shape = parse_shape(endings[choice][1])
            if shapes.setdefault(names[choice], shape) != shape:
                raise OpscopeError(f"two different shapes are given for '{names[choice]}'")
            start = endings[choice].end()
    return shapes


def is_shape(text: str) -> bool:
    return re.fullmatch(_SHAPE, text) is not None


def parse_shape(text: str) -> Shape:
    if text[:1] in ("[", "("):
        inner = text[1:-1].strip().removesuffix(",")
        words = inner.split(",") if inner else []
    else:
        words = [] if text == "scalar" else re.split("[xX×,]", text)
    return tuple(_dim(word.strip().strip("'\""), text) for word in words)


def _dim(word: str, shape: str) -> Dim:
    if word in ("-1", "?", "None"):
        return None
    if re.fullmatch("[0-9]{1,18}", word):
        return int(word)
    if not re.match(r"[^\W\d]", word):
        raise OpscopeError(f"'{word}' in the shape {shape} is neither a size nor a dimension's name")
    return word


def _unquoted(name: str, known_names: Container[str]) -> str:
    """trtexec wants a name with a colon in quotes."""
    is_quoted = len(name) > 2 and name[0] == name[-1] and name[0] in "'\""
    return name[1:-1] if is_quoted and name not in known_names else name
