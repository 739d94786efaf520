"""What passes between a `NativeRunner` and its child process, and the child's half of that."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

Handle = Any
"""How the runtime addresses a tensor or an operator. The format's reader records it."""

_MAX_CACHED = 1024


class Request(NamedTuple):
    """What to compile."""

    inputs: tuple[Handle, ...]
    outputs: tuple[Handle, ...]
    operators: tuple[Handle, ...] | None
    """Those of a part. None for the whole model, which then also shows any inner tensors in `outputs`."""
    types: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """For a part, each input's element type and shape."""
    is_plain: bool = False
    """Whether to use the plainest kernels, and not those that the user has asked for."""
    is_profiled: bool = False


class KernelRun(NamedTuple):
    """One kernel in one run."""

    name: str
    op: str
    ms: float
    operators: list[Handle]
    """Those that it computes, the main one first."""


class Compiled(ABC):
    """A request, ready to run."""

    @abstractmethod
    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """Compute the outputs."""

    @abstractmethod
    def reset(self) -> None:
        """Put the model's state back to its start."""

    @abstractmethod
    def facts(self) -> Any:
        """What really runs it, for the runner's description."""

    def kernels(self) -> list[KernelRun]:
        """Those of the last run, if it was profiled."""
        return []


class Service:
    """The functions of the child process."""

    def __init__(self, open_model: Callable[[Any], Callable[[Request], Compiled]]) -> None:
        """`open_model` takes the runner's setup, and returns the function that compiles a request."""
        self._open_model = open_model

    def open(self, setup: Any) -> None:
        self._compiled = lru_cache(_MAX_CACHED)(self._open_model(setup))

    def compile(self, request: Request) -> Any:
        return self._compiled(request).facts()

    def clear(self) -> None:
        self._compiled.cache_clear()

    def run(self, request: Request, arrays: Sequence[Any], keeps_state: bool) -> list[Any]:
        compiled = self._compiled(request)
        if not keeps_state:
            compiled.reset()
        return compiled.run(arrays)

    def time(self, request: Request, arrays: Sequence[Any], runs: int) -> list[float]:
        """The milliseconds of each run, without the messages between the processes."""
        compiled, times = self._compiled(request), []
        for _ in range(runs):
            start = time.perf_counter()
            compiled.run(arrays)
            times.append(1000 * (time.perf_counter() - start))
        return times

    def profile(self, request: Request, arrays: Sequence[Any]) -> list[KernelRun]:
        compiled = self._compiled(request)
        compiled.run(arrays)
        return compiled.kernels()
