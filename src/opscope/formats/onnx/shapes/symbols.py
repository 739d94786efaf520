"""Aliases for dimension names during inference.

The inference library parses every name as arithmetic. Names are untrusted text (`batch size`,
`9**9**9`), so it only ever sees names that we made.
"""

from __future__ import annotations

import re

from opscope.graph.types import Dim, format_dim

_ALIAS = re.compile(r"\bv(\d+)_")
"""An alias, such as `v3_`, and its index."""
_UNNAMED = re.compile(r"\b_d\d+\b")
"""A symbol that the library made for an unknown size."""
_SIMPLE_ARITHMETIC = re.compile(r"\w+(?:(?:\s*[+*]\s*| - )\w+){1,8}")
"""Up to nine words joined by `+`, `*` or ` - `. A `-` without spaces is part of a name."""
_SUM = re.compile(r"\w+( \+ \w+)+")
_MAX_DIGITS = 18
"""A number of up to this many digits fits in an int64."""


class SymbolAliases:
    """Gives each dimension name a safe alias, and translates expressions of aliases back."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}
        self._names: list[str] = []

    def alias(self, dim: Dim) -> Dim:
        """The size as the library may see it."""
        if not isinstance(dim, str):
            return dim
        # `past + sequence` stays a sum, so that it can equal a Concat's result.
        if _SIMPLE_ARITHMETIC.fullmatch(dim):
            return re.sub(r"\w+", lambda word: self._alias_term(word[0]), dim)
        return self._alias_name(dim)

    def restore(self, dim: Dim) -> Dim:
        """The size in the model's own names. None if it involves one of the library's unnamed symbols."""
        if not isinstance(dim, str):
            return dim
        if _UNNAMED.search(dim):
            return None
        if alias := _ALIAS.fullmatch(dim):
            return self._names[int(alias[1])]
        if _SUM.fullmatch(dim):
            # One spelling for one sum: names in order, and then numbers.
            terms = [self.restore_in_text(term) for term in dim.split(" + ")]
            return " + ".join(sorted(terms, key=lambda term: (term.isdecimal(), term)))
        return self.restore_in_text(dim)

    def restore_in_text(self, text: str) -> str:
        """An expression or a message in the model's own names, with `?` for each unnamed symbol."""
        return _ALIAS.sub(self._name_as_factor, _UNNAMED.sub("?", text))

    def _alias_term(self, term: str) -> str:
        if term.isascii() and term.isdecimal() and len(term) <= _MAX_DIGITS:
            return term
        return self._alias_name(term)

    def _alias_name(self, name: str) -> str:
        if name not in self._indices:
            self._indices[name] = len(self._names)
            self._names.append(name)
        return f"v{self._indices[name]}_"

    def _name_as_factor(self, alias: re.Match[str]) -> str:
        """The name behind an alias, in brackets if it would not read as one word in an expression."""
        name = self._names[int(alias[1])]
        if name.isidentifier():
            return name
        return f"({format_dim(name)})"
