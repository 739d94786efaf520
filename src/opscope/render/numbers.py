"""Counts, sizes, formulas and values, short enough to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from opscope.graph.quantity import Quantity, Symbols
from opscope.render.terminal import shorten

_POWERS = {1: "", 2: "²", 3: "³"}


def _scaled(number: float, units: Sequence[str]) -> str:
    step = 0
    while number >= 999.5 and step < len(units) - 1:
        number, step = number / 1000, step + 1
    digits = 0 if number >= 99.95 else 1 if number >= 9.995 else 2
    return (f"{number:.{digits}f}" if step else f"{number:.3g}") + units[step]


def count(number: float) -> str:
    return _scaled(number, ("", "k", "M", "G", "T", "P", "E"))


def size(number: float) -> str:
    """In powers of 1000, as file managers and model hubs show sizes."""
    return _scaled(number, (" B", " kB", " MB", " GB", " TB", " PB", " EB"))


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def number(value: Any, digits: int = 6) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return f'"{shorten(value, 60)}"'
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.{digits}g}" if isinstance(value, float | complex) else str(value)


def values(first: Sequence[Any], total: int, is_scalar: bool = False, digits: int = 6) -> str:
    if is_scalar and first:
        return number(first[0])
    return (
        "["
        + ", ".join([*(number(value, digits) for value in first), *(["…"] if total > len(first) else [])])
        + "]"
    )


class Formulas:
    """Writes quantities with one letter for each symbol: `10.6M × b·s`."""

    def __init__(self) -> None:
        self.letters: dict[str, str] = {}

    def legend(self) -> list[str]:
        return [f"{letter} = {symbol}" for symbol, letter in self.letters.items() if letter != symbol]

    def write(self, quantity: Quantity, unit: Callable[[float], str], most_terms: int = 3) -> str:
        """The unknown part shows as `?`, so that it is never taken for zero."""
        leading = _leading_terms(quantity)
        parts = [
            " × ".join(filter(None, (unit(quantity.terms[symbols]), self._product(symbols))))
            for symbols in leading[:most_terms]
        ]
        parts += ["…"] * (len(leading) > most_terms) + ["?"] * bool(quantity.unknown)
        return " + ".join(parts) or "0"

    def _product(self, symbols: Symbols) -> str:
        powers = Counter(symbols).items()
        return "·".join(self.letter(symbol) + _POWERS.get(power, f"^{power}") for symbol, power in powers)

    def letter(self, symbol: str) -> str:
        if symbol not in self.letters:
            own = (
                [c.lower() for c in symbol if c.isascii() and c.isalpha()][:1]
                if symbol.isidentifier()
                else []
            )
            choices = [*own, *"uvxyz", f"u{len(self.letters)}"]
            self.letters[symbol] = next(c for c in choices if c not in self.letters.values())
        return self.letters[symbol]


def _leading_terms(quantity: Quantity) -> list[Symbols]:
    """Largest first, without those below the rounding of another term at any size of the symbols."""
    terms = quantity.terms
    ranked = sorted(terms, key=lambda symbols: -Quantity({symbols: terms[symbols]}).typical())
    kept: list[Symbols] = []
    for symbols in ranked:
        if not any(
            Counter(symbols) <= Counter(other) and terms[symbols] < terms[other] / 200 for other in kept[:8]
        ):
            kept.append(symbols)
    return kept
