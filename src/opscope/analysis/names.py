"""Finding things by the names and globs that a user gives."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, product
from typing import TypeVar

from opscope.base.errors import OpscopeError, quoted
from opscope.graph.model import Model, Node, Value

_MOST_UNFOLDED = 10_000
_Held = TypeVar("_Held")


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """An exact name wins, since real names contain `[`, `*` and `?`. Otherwise it is a glob."""
    if pattern in names:
        return [pattern]
    glob = re.compile("|".join(map(fnmatch.translate, _unfolded(pattern))))
    return [name for name in names if glob.match(name)]


def _unfolded(pattern: str) -> list[str]:
    """Braces as the summary prints them: `past.{0-3}.{key,value}`. They may also be part of a name."""
    patterns = [""]
    for position, piece in enumerate(re.split(r"\{([^{}]+)\}", pattern)):
        choices = (
            [piece] if position % 2 == 0 else [item for listed in piece.split(",") for item in _span(listed)]
        )
        patterns = [start + choice for start, choice in islice(product(patterns, choices), _MOST_UNFOLDED)]
    return [pattern, *patterns]


def _span(text: str) -> list[str]:
    ends = re.fullmatch(r"([0-9]{1,4})-([0-9]{1,4})", text)
    return [str(number) for number in range(int(ends[1]), int(ends[2]) + 1)] if ends else [text]


def resolve(patterns: Iterable[str], names: Collection[str], noun: str) -> list[str]:
    """The names that the patterns select, each once. A pattern that selects nothing is an error."""
    selected: dict[str, None] = {}
    for pattern in patterns:
        found = matching(pattern, names)
        if not found:
            raise OpscopeError(f"no {noun} matches '{pattern}'{suggestion(pattern, names)}")
        selected |= dict.fromkeys(found)
    return list(selected)


def by_input(given: Mapping[str, _Held], names: Collection[str]) -> dict[str, _Held]:
    """Hands what is given by name or glob to the inputs. An exact name wins, then a later glob."""
    patterns = sorted(given, key=lambda pattern: pattern in names)
    return {name: given[pattern] for pattern in patterns for name in resolve([pattern], names, "input")}


def unique_labels(model: Model, nodes: Sequence[Node]) -> list[str]:
    """What selects each node and no other: its name, or `Conv#12` if others have it too."""
    counts = model.count_node_names()
    return [node.label if counts[node.name] <= 1 else node.numbered for node in nodes]


def pair_up(ours: Sequence[Value], theirs: Sequence[Value]) -> dict[Value, Value]:
    """From theirs to ours: by name, and the rest by position if as many are left on each side."""
    named = {value.name: value for value in ours}
    pairs = {value: named[value.name] for value in theirs if value.name in named}
    taken = set(pairs.values())
    left = [value for value in ours if value not in taken], [v for v in theirs if v not in pairs]
    if len(left[0]) == len(left[1]):
        pairs |= dict(zip(left[1], left[0]))
    return {value: pairs[value] for value in theirs if value in pairs}


def suggestion(pattern: str, names: Collection[str]) -> str:
    import difflib

    wanted = pattern.strip("*").lower()
    containing = sorted((name for name in names if wanted in name.lower()), key=len)
    if len(containing) > 3:
        glob = f"*{pattern.strip('*')}*"
        return f". The glob '{glob}' would match {quoted(containing, 2)}"
    # difflib is slow on long names, so it gets only those that share the most three-letter pieces.
    pieces = {wanted[at : at + 3] for at in range(len(wanted))}
    likely = sorted(names, key=lambda name: -sum(piece in name.lower() for piece in pieces))[:200]
    if near := containing or difflib.get_close_matches(pattern, likely, 3):
        return f". Did you mean {quoted(near)}?"
    return f". The model has {quoted(names, 8)}" if names else ""
