"""Counts that may depend on symbolic dimensions, and may be partly unknown."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from opscope.graph.types import Dim

Symbols = tuple[str, ...]
"""A product of symbols, sorted; a squared one is there twice."""

_TYPICAL_SIZE = 64


@dataclass(frozen=True, slots=True)
class Quantity:
    """A count, such as of multiply-accumulates or bytes, that may depend on symbolic dimensions.

    It is a polynomial in the dimensions' symbols. Use `value` for the number, if there is one, and
    `formula()` otherwise. Quantities can be added and multiplied.

    Attributes:
        terms: The coefficient of each product of symbols. `{("batch",): 384, (): 12}` is `384*batch + 12`.
        unknown: The number of nodes whose share is not known, and so is missing from `terms`.

    Example:
        >>> macs = opscope.Quantity({("batch",): 384, (): 12})
        >>> macs.value, macs.formula()
        (None, '384*batch + 12')
    """

    terms: Mapping[Symbols, float] = field(default_factory=dict)
    unknown: int = 0

    @property
    def value(self) -> int | None:
        """The count as a number, rounded up. None if it depends on a symbol or is partly unknown."""
        if self.unknown or any(self.terms):
            return None
        return math.ceil(self.terms.get((), 0))

    def typical(self) -> float:
        """The known part, with an everyday size in place of each symbol. Use it only for ranking."""
        return sum(coefficient * _TYPICAL_SIZE ** len(symbols) for symbols, coefficient in self.terms.items())

    def __bool__(self) -> bool:
        return bool(self.terms or self.unknown)

    def __add__(self, other: Quantity) -> Quantity:
        return total((self, other))

    def __mul__(self, other: Quantity) -> Quantity:
        if not (self and other):
            return ZERO
        terms: dict[Symbols, float] = {}
        for left_symbols, left_coefficient in self.terms.items():
            for right_symbols, right_coefficient in other.terms.items():
                symbols = tuple(sorted(left_symbols + right_symbols))
                terms[symbols] = terms.get(symbols, 0) + left_coefficient * right_coefficient
        return Quantity(terms, max(self.unknown, other.unknown))

    def scaled(self, numerator: int, denominator: int = 1) -> Quantity:
        """This quantity times a fraction. Coefficients stay integers wherever the division is exact."""
        terms = {}
        for symbols, coefficient in self.terms.items():
            quotient, remainder = divmod(coefficient * numerator, denominator)
            if remainder:
                terms[symbols] = coefficient * numerator / denominator
            else:
                terms[symbols] = quotient
        if not numerator:
            return ZERO
        return Quantity(terms, self.unknown)

    def formula(self) -> str:
        """The known part as exact text, highest degree first: `384*batch*sequence + 12`."""
        ordered = sorted(self.terms, key=lambda symbols: (-len(symbols), symbols))
        return " + ".join(_format_term(symbols, self.terms[symbols]) for symbols in ordered) or "0"


ZERO = Quantity()
NOT_KNOWN = Quantity(unknown=1)


def total(quantities: Iterable[Quantity]) -> Quantity:
    """The sum of the quantities."""
    terms: dict[Symbols, float] = {}
    unknown = 0
    for quantity in quantities:
        unknown += quantity.unknown
        for symbols, coefficient in quantity.terms.items():
            terms[symbols] = terms.get(symbols, 0) + coefficient
    return Quantity(terms, unknown)


def product(dims: Iterable[Dim] | None) -> Quantity:
    """The number of elements in a shape."""
    if dims is None:
        return NOT_KNOWN
    coefficient = 1
    symbols: list[str] = []
    is_known = True
    for dim in dims:
        if dim is None:
            is_known = False
        elif isinstance(dim, int):
            coefficient *= dim
        else:
            factors = dim.split("*")
            if not all(factor.isidentifier() or factor.isdecimal() for factor in factors):
                factors = [dim]  # any expression but a plain product counts as one symbol
            for factor in factors:
                if factor.isdecimal():
                    coefficient *= int(factor)
                else:
                    symbols.append(factor)
    if coefficient == 0:
        return ZERO
    if not is_known:
        return NOT_KNOWN
    return Quantity({tuple(sorted(symbols)): coefficient})


def _format_term(symbols: Symbols, coefficient: float) -> str:
    factors = []
    if coefficient != 1 or not symbols:
        factors.append(str(coefficient))
    for symbol in symbols:
        if symbol.isidentifier():
            factors.append(symbol)
        else:
            factors.append(f"({symbol})")
    return "*".join(factors)
