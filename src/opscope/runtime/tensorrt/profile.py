"""`opscope.Profile`."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opscope.analysis.names import by_input, matching
from opscope.base.errors import OpscopeError, quoted
from opscope.base.progress import Warn
from opscope.formats.tensorrt.records import TensorRecord
from opscope.runtime.tensorrt.profile_inputs import inputs_of


class ShapeRange(NamedTuple):
    """Shapes; for a shape tensor, its values."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


class Profile(Mapping[str, ShapeRange]):
    """A TensorRT optimization profile: for each input name or glob, the shapes `(min, opt, max)`.

    Looking up an input's name also finds a glob that matches it. An exact name wins, then the latest glob.

    Example:
        >>> profile = opscope.Profile().add("input_ids", min=(1, 1), opt=(4, 16), max=(8, 64))
        >>> profile.fill_defaults("examples/tiny_transformer.onnx")["attention_mask"].max
        (8, 64)
    """

    def __init__(self, ranges: Mapping[str, Iterable[Iterable[int]]] | None = None) -> None:
        self._ranges: dict[str, ShapeRange] = {}
        for name, bounds in (ranges or {}).items():
            listed = list(bounds) if isinstance(bounds, Iterable) else []
            if len(listed) != len(ShapeRange._fields):
                raise OpscopeError(f"input '{name}' needs three shapes: (min, opt, max)")
            self.add(name, *listed)

    def add(self, name: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> Profile:
        """Set the range for an input, or for all that match a glob. Returns this profile."""
        try:
            bounds = ShapeRange(*(tuple(map(operator.index, bound)) for bound in (min, opt, max)))
        except TypeError:
            raise OpscopeError(
                f"min, opt and max of input '{name}' must each be a list of whole numbers, none open"
            ) from None
        if len(set(map(len, bounds))) > 1:
            raise OpscopeError(f"min, opt and max of input '{name}' differ in rank: {_listed(bounds)}")
        for axis, (low, usual, high) in enumerate(zip(*bounds)):
            if not low <= usual <= high:
                raise OpscopeError(
                    f"input '{name}', axis {axis}: min ≤ opt ≤ max does not hold for {low}, {usual}, {high}"
                )
        self._ranges.pop(name, None)
        self._ranges[name] = bounds
        return self

    def fill_defaults(self, network: object) -> Profile:
        """Add the inputs that have no entry. Returns this profile.

        A dynamic dimension takes the range that its name has in another input, or else 1, with a warning.

        Args:
            network: A TensorRT network, or an ONNX model as `load` takes it, which needs no TensorRT.
        """
        return self._fill(inputs_of(network), lambda message: warnings.warn(message, stacklevel=4))

    def to_trt(self, builder: Any, network: Any) -> Any:
        """The `IOptimizationProfile`. Every dynamic input and shape tensor needs an entry."""
        inputs = inputs_of(network)
        ranges = self._resolve(inputs)
        if missing := [tensor.name for tensor in inputs if tensor.name not in ranges and needs_range(tensor)]:
            raise OpscopeError(
                f"the profile has no range for input {quoted(missing)}. Add one, or call fill_defaults"
            )
        profile = builder.create_optimization_profile()
        for tensor in (tensor for tensor in inputs if tensor.name in ranges):
            (profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape)(
                tensor.name, *ranges[tensor.name]
            )
        return profile

    def _fill(self, inputs: Sequence[TensorRecord], warn: Warn) -> Profile:
        ranges = self._resolve(inputs)
        symbols = _symbol_ranges(inputs, ranges)
        for tensor in (tensor for tensor in inputs if tensor.name not in ranges):
            shape = tensor.shape or ()
            if tensor.is_shape_tensor:
                axes: list[tuple[int, ...]] = [(1, 1, 1)] * math.prod(max(size, 1) for size in shape)
                warn(f"input '{tensor.name}' is a shape tensor with no range, so its values are fixed at 1")
            else:
                known = [
                    (size,) * 3 if size >= 0 else symbols.get(name)
                    for size, name in zip(shape, _symbols(tensor))
                ]
                axes = [bounds or (1, 1, 1) for bounds in known]
                if None in known:
                    fixed = [bounds[2] for bounds in axes]
                    warn(f"input '{tensor.name}' has no range, so its dynamic dimensions become 1: {fixed}")
            self.add(tensor.name, *([bounds[at] for bounds in axes] for at in range(3)))
        return self

    def _resolve(self, inputs: Sequence[TensorRecord]) -> dict[str, ShapeRange]:
        """The range of each input that has one, checked against that input."""
        ranges = by_input(self._ranges, [tensor.name for tensor in inputs])
        for tensor in (tensor for tensor in inputs if tensor.name in ranges):
            _check(tensor, ranges[tensor.name])
        _symbol_ranges(inputs, ranges)
        return ranges

    def __getitem__(self, name: str) -> ShapeRange:
        globs = (
            pattern
            for pattern in reversed(self._ranges)
            if isinstance(name, str) and matching(pattern, [name])
        )
        return self._ranges[name if name in self._ranges else next(globs, name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def __repr__(self) -> str:
        return "Profile()" + "".join(
            f".add({name!r}, {_listed(bounds)})" for name, bounds in self._ranges.items()
        )


def needs_range(tensor: TensorRecord) -> bool:
    return tensor.is_shape_tensor or -1 in (tensor.shape or ())


def _listed(bounds: ShapeRange) -> str:
    return ", ".join(f"{kind}={list(bound)}" for kind, bound in bounds._asdict().items())


def _symbols(tensor: TensorRecord) -> list[str | None]:
    return [*tensor.symbols, *[None] * len(tensor.shape or ())]


def _check(tensor: TensorRecord, bounds: ShapeRange) -> None:
    shape, name = tensor.shape or (), tensor.name
    if tensor.is_shape_tensor:
        if -1 not in shape and len(bounds.min) != math.prod(shape):
            raise OpscopeError(
                f"input '{name}' is a shape tensor, so its range is for its {math.prod(shape)} values, "
                f"and not for {len(bounds.min)}"
            )
        return
    if len(bounds.min) != len(shape):
        raise OpscopeError(
            f"input '{name}' has rank {len(shape)}, {list(shape)}, but its range has rank {len(bounds.min)}"
        )
    for axis, (fixed, low, high) in enumerate(zip(shape, bounds.min, bounds.max)):
        if fixed >= 0 and (low, high) != (fixed, fixed):
            raise OpscopeError(
                f"input '{name}', axis {axis}: it is fixed at {fixed}, not {low if low != fixed else high}"
            )
        if not 0 <= low <= high < 2**63:
            raise OpscopeError(f"input '{name}', axis {axis}: {low if low < 0 else high} is not a size")


def _symbol_ranges(
    inputs: Sequence[TensorRecord], ranges: Mapping[str, ShapeRange]
) -> dict[str | None, tuple[int, ...]]:
    """TensorRT takes dimensions of one name to be equal."""
    first: dict[str | None, tuple[tuple[int, ...], str]] = {}
    for tensor in (tensor for tensor in inputs if tensor.name in ranges and not tensor.is_shape_tensor):
        for axis, (symbol, *bounds) in enumerate(zip(_symbols(tensor), *ranges[tensor.name])):
            here = f"input '{tensor.name}', axis {axis}"
            before, there = (
                first.setdefault(symbol, (tuple(bounds), here)) if symbol else (tuple(bounds), here)
            )
            if before != tuple(bounds):
                raise OpscopeError(
                    f"{here}: '{symbol}' has the range {bounds} here, but {list(before)} in {there}"
                )
    return {symbol: bounds for symbol, (bounds, _) in first.items()}
