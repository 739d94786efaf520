"""Stand-ins for dimension names during inference.

The inference library parses every name as arithmetic. Names are untrusted text (`batch size`,
`9**9**9`), so it only ever sees names that we made.
"""

from __future__ import annotations

import re

from opscope.graph.types import Dim

_ALIAS = re.compile(r"\bv(\d+)_")
_UNNAMED = re.compile(r"\b_d\d+\b")
_SUM = re.compile(r"\w+(?:(?:\s*[+*]\s*| - )\w+){1,8}")


class Symbols:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []

    def hide(self, dim: Dim) -> Dim:
        if not isinstance(dim, str):
            return dim
        if _SUM.fullmatch(dim):  # `past + sequence` stays a sum, so that it can equal a Concat's result
            return re.sub(r"\w+", lambda word: self._alias(word[0]), dim)
        return self._alias(dim)

    def reveal(self, dim: Dim) -> Dim:
        """A size that involves one of the library's own unnamed symbols is unknown."""
        if not isinstance(dim, str):
            return dim
        if _UNNAMED.search(dim):
            return None
        if whole := _ALIAS.fullmatch(dim):
            return self._names[int(whole[1])]
        if re.fullmatch(r"\w+( \+ \w+)+", dim):  # one spelling for one sum
            return " + ".join(
                sorted(map(self.reveal_text, dim.split(" + ")), key=lambda t: (t.isdecimal(), t))
            )
        return self.reveal_text(dim)

    def reveal_text(self, text: str) -> str:
        return _ALIAS.sub(lambda alias: self._factor(int(alias[1])), _UNNAMED.sub("?", text))

    def _alias(self, name: str) -> str:
        if name.isascii() and name.isdecimal() and len(name) < 19:
            return name
        if name not in self._numbers:
            self._numbers[name] = len(self._names)
            self._names.append(name)
        return f"v{self._numbers[name]}_"

    def _factor(self, number: int) -> str:
        name = self._names[number]
        return name if name.isidentifier() else f"({name})"
