"""Finding things by the names and globs that a user gives."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, product
from typing import TypeVar

from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.model import Model, Node, Value

_MAX_EXPANSIONS = 10_000
"""The limit on the patterns that one pattern's braces expand to."""
_MAX_FUZZY_CANDIDATES = 200
_T = TypeVar("_T")


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The names that a name or a glob selects.

    An exact name wins, since real names contain `[`, `*` and `?`.
    """
    if pattern in names:
        return [pattern]
    # Braces may also be part of a name, so the pattern counts as it stands too.
    globs = [pattern, *_expand_braces(pattern)]
    regex = re.compile("|".join(map(fnmatch.translate, globs)))
    return [name for name in names if regex.match(name)]


def _expand_braces(pattern: str) -> list[str]:
    """Expand braces as the summary prints them: `past.{0-3}.{key,value}` stands for eight patterns."""
    patterns = [""]
    # The split gives the text outside braces and the text inside them by turns.
    for index, piece in enumerate(re.split(r"\{([^{}]+)\}", pattern)):
        if index % 2 == 0:
            choices = [piece]
        else:
            choices = [choice for item in piece.split(",") for choice in _expand_range(item)]
        patterns = [start + choice for start, choice in islice(product(patterns, choices), _MAX_EXPANSIONS)]
    return patterns


def _expand_range(text: str) -> list[str]:
    """Expand a range such as `0-3` to its numbers. Any other text stands for itself."""
    match = re.fullmatch(r"([0-9]{1,4})-([0-9]{1,4})", text)
    if match is None:
        return [text]
    first, last = int(match[1]), int(match[2])
    return [str(number) for number in range(first, last + 1)]


def resolve(patterns: Iterable[str], names: Collection[str], noun: str) -> list[str]:
    """The names that the patterns select, each once. A pattern that selects nothing is an error."""
    selected: dict[str, None] = {}
    for pattern in patterns:
        matches = matching(pattern, names)
        if not matches:
            raise OpscopeError(f"no {noun} matches '{pattern}'{suggestion(pattern, names)}")
        selected |= dict.fromkeys(matches)
    return list(selected)


def resolve_input_patterns(by_pattern: Mapping[str, _T], names: Collection[str]) -> dict[str, _T]:
    """Turn a mapping by name or glob into one by input name. An exact name wins, then a later glob."""
    globs_first = sorted(by_pattern, key=lambda pattern: pattern in names)
    by_name = {}
    for pattern in globs_first:
        for name in resolve([pattern], names, "input"):
            by_name[name] = by_pattern[pattern]
    return by_name


def unique_labels(model: Model, nodes: Sequence[Node]) -> list[str]:
    """For each node a label that selects it alone: its name, or `Conv#12` if others have that name too."""
    counts = model.count_node_names()
    return [node.label if counts[node.name] <= 1 else node.id_label for node in nodes]


def pair_by_name_or_position(reference: Sequence[Value], candidate: Sequence[Value]) -> dict[Value, Value]:
    """Map the candidate's values to the reference's, in the candidate's order.

    They are paired by name, and the rest by position if as many are left on each side.
    """
    by_name: dict[str, list[Value]] = {}  # several may have one name, such as none
    for value in dict.fromkeys(reference):
        by_name.setdefault(value.name, []).append(value)
    pairs = {
        value: by_name[value.name].pop(0) for value in dict.fromkeys(candidate) if by_name.get(value.name)
    }
    paired = set(pairs.values())
    unpaired_reference = [value for value in reference if value not in paired]
    unpaired_candidate = [value for value in candidate if value not in pairs]
    if len(unpaired_reference) == len(unpaired_candidate):
        pairs.update(zip(unpaired_candidate, unpaired_reference))
    return {value: pairs[value] for value in candidate if value in pairs}


def suggestion(pattern: str, names: Collection[str]) -> str:
    """A hint for a pattern that matches no name, to append to a message: `. Did you mean 'x'?`."""
    fragment = pattern.strip("*").lower()
    containing = sorted((name for name in names if fragment in name.lower()), key=len)
    if len(containing) > 3:
        glob = f"*{pattern.strip('*')}*"
        return f". The glob '{glob}' would match {quote_names(containing, 2)}"
    similar = containing or _close_matches(pattern, names)
    if similar:
        return f". Did you mean {quote_names(similar)}?"
    if names:
        return f". The model has {quote_names(names, 8)}"
    return ""


def _close_matches(pattern: str, names: Collection[str]) -> list[str]:
    import difflib

    # difflib is slow on long names, so it gets only those that share the most three-letter pieces.
    fragment = pattern.strip("*").lower()
    trigrams = {fragment[start : start + 3] for start in range(len(fragment))}
    ranked = sorted(names, key=lambda name: -sum(trigram in name.lower() for trigram in trigrams))
    return difflib.get_close_matches(pattern, ranked[:_MAX_FUZZY_CANDIDATES], n=3)
