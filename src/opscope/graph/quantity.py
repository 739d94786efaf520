"""Counts that may depend on symbolic dimensions, and may be partly unknown."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from opscope.graph.types import Dim

Symbols = tuple[str, ...]
"""A product of symbols, sorted; a squared one is there twice."""


@dataclass(frozen=True, slots=True)
class Quantity:
    """A polynomial in the dimensions' symbols, plus a number of contributions that are not known."""

    terms: Mapping[Symbols, float] = field(default_factory=dict)
    unknown: int = 0

    @property
    def value(self) -> int | None:
        """The number, if it is wholly known and depends on no symbol."""
        if self.unknown or any(self.terms):
            return None
        return math.ceil(self.terms.get((), 0))

    def typical(self) -> float:
        """The known part at an everyday size of each symbol. Only for ranking."""
        return sum(count * 64 ** len(symbols) for symbols, count in self.terms.items())

    def __bool__(self) -> bool:
        return bool(self.terms or self.unknown)

    def __add__(self, other: Quantity) -> Quantity:
        return total((self, other))

    def __mul__(self, other: Quantity) -> Quantity:
        if not (self and other):
            return ZERO
        terms: dict[Symbols, float] = {}
        for left, left_count in self.terms.items():
            for right, right_count in other.terms.items():
                symbols = tuple(sorted(left + right))
                terms[symbols] = terms.get(symbols, 0) + left_count * right_count
        return Quantity(terms, max(self.unknown, other.unknown))

    def scaled(self, numerator: int, denominator: int = 1) -> Quantity:
        """This times a fraction. Counts stay integers wherever the division is exact."""
        terms = {}
        for symbols, count in self.terms.items():
            whole, rest = divmod(count * numerator, denominator)
            terms[symbols] = count * numerator / denominator if rest else whole
        return Quantity(terms, self.unknown) if numerator else ZERO

    def formula(self) -> str:
        """The known part, exactly: `384*batch*sequence + 12`."""
        ranked = sorted(self.terms.items(), key=lambda term: (-len(term[0]), term[0]))
        return " + ".join(_term(symbols, count) for symbols, count in ranked) or "0"


ZERO = Quantity()
NOT_KNOWN = Quantity(unknown=1)


def total(quantities: Iterable[Quantity]) -> Quantity:
    terms: dict[Symbols, float] = {}
    unknown = 0
    for quantity in quantities:
        unknown += quantity.unknown
        for symbols, count in quantity.terms.items():
            terms[symbols] = terms.get(symbols, 0) + count
    return Quantity(terms, unknown)


def product(dims: Iterable[Dim] | None) -> Quantity:
    """The number of elements in a shape."""
    if dims is None:
        return NOT_KNOWN
    count = 1
    symbols: list[str] = []
    known = True
    for dim in dims:
        if dim is None:
            known = False
        elif isinstance(dim, int):
            count *= dim
        else:
            factors = dim.split("*")
            if not all(factor.isidentifier() or factor.isdecimal() for factor in factors):
                factors = [dim]  # any other expression counts as one symbol
            count *= math.prod(int(factor) for factor in factors if factor.isdecimal())
            symbols += [factor for factor in factors if not factor.isdecimal()]
    if count == 0:
        return ZERO
    return Quantity({tuple(sorted(symbols)): count}) if known else NOT_KNOWN


def _term(symbols: Symbols, count: float) -> str:
    factors = [symbol if symbol.isidentifier() else f"({symbol})" for symbol in symbols]
    return "*".join(factors if factors and count == 1 else [str(count), *factors])
