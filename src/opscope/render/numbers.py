"""Counts, sizes, formulas and values, short enough to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from opscope.graph.quantity import Quantity, Symbols
from opscope.render.terminal import shorten

_MAX_STRING_WIDTH = 60
_EXPONENTS = {1: "", 2: "²", 3: "³"}
_SPARE_LETTERS = "uvxyz"
_NEGLIGIBLE_RATIO = 200
"""A term this many times smaller than another is lost in rounding that one to three digits."""
_MAX_TERMS_COMPARED = 8
"""With how many of the largest terms each is compared, so that a long formula is not slow."""


def count(number: float) -> str:
    """A count to three digits, such as `22.7M`."""
    return _with_unit(number, ("", "k", "M", "G", "T", "P", "E"))


def size(number: float) -> str:
    """A number of bytes, such as `90.4 MB`, in powers of 1000 as in file managers and model hubs."""
    return _with_unit(number, (" B", " kB", " MB", " GB", " TB", " PB", " EB"))


def _with_unit(number: float, units: Sequence[str]) -> str:
    """Three significant digits and a unit. Each unit is 1000 times the one before."""
    # Each threshold is where a number rounds up to the next power of ten.
    step = 0
    while number >= 999.5 and step < len(units) - 1:
        number /= 1000
        step += 1
    if step == 0:
        digits = f"{number:.3g}"
    elif number >= 99.95:
        digits = f"{number:.0f}"
    elif number >= 9.995:
        digits = f"{number:.1f}"
    else:
        digits = f"{number:.2f}"
    return digits + units[step]


def plural(number: int, noun: str) -> str:
    """A number with its noun: `1 node` or `1,200 nodes`."""
    if number == 1:
        return f"{number:,} {noun}"
    return f"{number:,} {noun}s"


def number(value: Any, digits: int = 6) -> str:
    """One element of a tensor or an attribute. A float gets `digits` significant digits, and None is `-`."""
    if value is None:
        return "-"
    if isinstance(value, str):
        return f'"{shorten(value, _MAX_STRING_WIDTH)}"'
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | complex):
        return f"{value:.{digits}g}"
    return str(value)


def values(first: Sequence[Any], total: int, is_scalar: bool = False, digits: int = 6) -> str:
    """The first elements of a tensor, as `[1, 2, …]` if it has more in `total`.

    A scalar has no brackets, and always the default number of digits.
    """
    if is_scalar and first:
        return number(first[0])
    items = [number(value, digits) for value in first]
    if total > len(first):
        items.append("…")
    return f"[{', '.join(items)}]"


class Formulas:
    """Writes quantities with one letter for each symbol: `10.6M × b·s`."""

    def __init__(self) -> None:
        self._letters: dict[str, str] = {}

    def write(self, quantity: Quantity, unit: Callable[[float], str], max_terms: int = 3) -> str:
        """A quantity as the sum of its largest terms, with each coefficient written by `unit`.

        An unknown part shows as `?`, so that it is never taken for zero.
        """
        terms = _significant_terms(quantity)
        parts = []
        for symbols in terms[:max_terms]:
            factors = (unit(quantity.terms[symbols]), self._product_text(symbols))
            parts.append(" × ".join(filter(None, factors)))
        if len(terms) > max_terms:
            parts.append("…")
        if quantity.unknown:
            parts.append("?")
        return " + ".join(parts) or "0"

    def _product_text(self, symbols: Symbols) -> str:
        factors = []
        for symbol, power in Counter(symbols).items():
            factors.append(self.letter(symbol) + _EXPONENTS.get(power, f"^{power}"))
        return "·".join(factors)

    def letter(self, symbol: str) -> str:
        """The letter that stands for a symbol: its initial if that is free, or else a spare one."""
        if symbol not in self._letters:
            choices = [*_initial(symbol), *_SPARE_LETTERS, f"u{len(self._letters)}"]
            taken = self._letters.values()
            self._letters[symbol] = next(choice for choice in choices if choice not in taken)
        return self._letters[symbol]

    def legend(self) -> list[str]:
        """What the letters used so far stand for, each as `b = batch`."""
        return [f"{letter} = {symbol}" for symbol, letter in self._letters.items() if letter != symbol]


def _initial(symbol: str) -> str:
    """A name's first ASCII letter, in lower case. Empty if it has none, or is an expression such as `n+1`."""
    if symbol.isidentifier():
        for character in symbol:
            if character.isascii() and character.isalpha():
                return character.lower()
    return ""


def _significant_terms(quantity: Quantity) -> list[Symbols]:
    """A quantity's terms, largest first, without those that another dwarfs at any size of the symbols."""
    coefficients = quantity.terms
    ranked = sorted(coefficients, key=lambda term: -Quantity({term: coefficients[term]}).typical())
    significant: list[Symbols] = []
    for term in ranked:
        for larger in significant[:_MAX_TERMS_COMPARED]:
            grows_no_faster = Counter(term) <= Counter(larger)
            if grows_no_faster and coefficients[term] < coefficients[larger] / _NEGLIGIBLE_RATIO:
                break
        else:
            significant.append(term)
    return significant
