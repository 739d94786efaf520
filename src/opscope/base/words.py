"""The words that a name is made of."""

from __future__ import annotations

import re

_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def words_in(name: str) -> list[str]:
    """The words in lower case, without digits. `past_key.0` and `PastKey0` both give `past` and `key`."""
    return [word.lower() for word in _WORD.findall(name)]
