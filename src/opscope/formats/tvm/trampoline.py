"""Recursion without Python's stack, since an expression is nested as deeply as the network is long."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[Any, Any, T]
"""A recursive function as a generator: it writes `result = yield f(x)` in place of `result = f(x)`."""


def run_steps(steps: Steps[T]) -> T:
    """Run a generator, and all the calls that it yields, and return its result."""
    stack = [steps]
    result = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[return-value]


def gather_engine(calls: Iterable[Steps[T]]) -> Steps[list[T]]:
    """Make the calls one after another, and return their results."""
    results = []
    for call in calls:
        results.append((yield call))
    return results
