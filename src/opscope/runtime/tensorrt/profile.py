"""`opscope.Profile`."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from opscope.analysis.names import matching, resolve_input_patterns
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.formats.tensorrt.records import TensorRecord
from opscope.graph.model_like import ModelLike
from opscope.runtime.tensorrt.profile_inputs import read_inputs

_AxisRange = tuple[int, ...]
"""The min, opt and max of one dimension, or of one element of a shape tensor."""


class ShapeRange(NamedTuple):
    """An input's smallest, most common and largest shape. For a shape tensor these are its values."""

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
            shapes = []
            if isinstance(bounds, Iterable):
                shapes = list(bounds)
            if len(shapes) != len(ShapeRange._fields):
                raise OpscopeError(f"input '{name}' needs three shapes: (min, opt, max)")
            self.add(name, *shapes)

    def add(self, name: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> Profile:
        """Set the range for an input, or for all that match a glob. Returns this profile."""
        try:
            bounds = ShapeRange(*(tuple(map(operator.index, bound)) for bound in (min, opt, max)))
        except TypeError:
            raise OpscopeError(
                f"min, opt and max of input '{name}' must each be a list of whole numbers, none open"
            ) from None
        if len(set(map(len, bounds))) > 1:
            raise OpscopeError(f"min, opt and max of input '{name}' differ in rank: {_format_range(bounds)}")
        for axis, (low, optimal, high) in enumerate(zip(*bounds)):
            if not low <= optimal <= high:
                raise OpscopeError(
                    f"input '{name}', axis {axis}: min ≤ opt ≤ max does not hold for {low}, {optimal}, {high}"
                )
        self._ranges.pop(name, None)  # so that it becomes the latest
        self._ranges[name] = bounds
        return self

    def fill_defaults(self, network: ModelLike, default_shape_value: int | None = None) -> Profile:
        """Add the inputs that have no entry. Returns this profile.

        A dynamic dimension takes the range that its name has in another input, or else the default, with a
        warning. Entries that exist are left as they are.

        Args:
            network: A TensorRT network, or an ONNX model as `load` takes it, which needs no TensorRT.
            default_shape_value: For those dimensions, and for the values of shape tensors. By default 1.
        """
        default = 1 if default_shape_value is None else default_shape_value
        if not isinstance(default, Integral) or default < 0:
            raise OpscopeError(
                f"default_shape_value must be a whole number of at least 0, not {default!r:.60}"
            )

        def warn(message: str) -> None:
            warnings.warn(message, stacklevel=4)  # past `_fill_missing` and this method, to the caller

        return self._fill_missing(read_inputs(network), warn, int(default))

    def to_trt(self, builder: Any, network: Any) -> Any:
        """Create the `IOptimizationProfile`. Every dynamic input and shape tensor needs an entry."""
        inputs = read_inputs(network)
        ranges = self._match_inputs(inputs)
        for tensor in inputs:
            if tensor.name in ranges and not tensor.is_shape_tensor:
                _check_fixed_sizes(tensor, ranges[tensor.name])
        if missing := [tensor.name for tensor in inputs if tensor.name not in ranges and tensor.needs_range]:
            raise OpscopeError(
                f"the profile has no range for input {quote_names(missing)}. Add one, or call fill_defaults"
            )
        profile = builder.create_optimization_profile()
        for tensor in inputs:
            if tensor.name not in ranges:
                continue
            if tensor.is_shape_tensor:
                profile.set_shape_input(tensor.name, *ranges[tensor.name])
            else:
                profile.set_shape(tensor.name, *ranges[tensor.name])
        return profile

    def _fill_missing(self, inputs: Sequence[TensorRecord], warn: Warn, default: int = 1) -> Profile:
        """Do what `fill_defaults` does, for inputs that are already read."""
        ranges = self._match_inputs(inputs)
        symbol_ranges = _collect_symbol_ranges(inputs, ranges)
        fixed: _AxisRange = (default, default, default)
        for tensor in inputs:
            if tensor.name in ranges:
                continue
            if tensor.is_shape_tensor:
                element_count = math.prod(max(size, 1) for size in tensor.shape or ())
                axes = [fixed] * element_count
                warn(f"input '{tensor.name}' is a shape tensor with no range, so its values become {default}")
            else:
                implied = _implied_axis_ranges(tensor, symbol_ranges)
                axes = [axis_range or fixed for axis_range in implied]
                if None in implied:
                    shape = [high for _, _, high in axes]
                    warn(f"input '{tensor.name}' has no range, so its open sizes become {default}: {shape}")
            self.add(
                tensor.name,
                min=[low for low, _, _ in axes],
                opt=[optimal for _, optimal, _ in axes],
                max=[high for _, _, high in axes],
            )
        return self

    def _match_inputs(self, inputs: Sequence[TensorRecord]) -> dict[str, ShapeRange]:
        """The range of each input that has one, by its exact name. Raises if a range does not fit."""
        ranges = resolve_input_patterns(self._ranges, [tensor.name for tensor in inputs])
        for tensor in inputs:
            if tensor.name in ranges:
                _check_range(tensor, ranges[tensor.name])
        _collect_symbol_ranges(inputs, ranges)  # for its check
        return ranges

    def __getitem__(self, name: str) -> ShapeRange:
        if name in self._ranges:
            return self._ranges[name]
        if isinstance(name, str):
            for pattern in reversed(self._ranges):
                if matching(pattern, [name]):
                    return self._ranges[pattern]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def __repr__(self) -> str:
        calls = [f".add({name!r}, {_format_range(bounds)})" for name, bounds in self._ranges.items()]
        return "Profile()" + "".join(calls)


def _format_range(bounds: ShapeRange) -> str:
    return f"min={list(bounds.min)}, opt={list(bounds.opt)}, max={list(bounds.max)}"


def _padded_symbols(tensor: TensorRecord) -> list[str | None]:
    """The names of a tensor's dimensions, with enough None after them to cover its shape."""
    padding = [None] * len(tensor.shape or ())
    return [*tensor.symbols, *padding]


def _implied_axis_ranges(
    tensor: TensorRecord, symbol_ranges: Mapping[str, _AxisRange]
) -> list[_AxisRange | None]:
    """Each dimension's range, from its fixed size or from its name. None where neither gives one."""
    axes: list[_AxisRange | None] = []
    for size, symbol in zip(tensor.shape or (), _padded_symbols(tensor)):
        if size >= 0:
            axes.append((size, size, size))
        elif symbol:
            axes.append(symbol_ranges.get(symbol))
        else:
            axes.append(None)
    return axes


def _check_range(tensor: TensorRecord, bounds: ShapeRange) -> None:
    """Raise if a range does not fit the input's rank, or a shape tensor's length."""
    name = tensor.name
    shape = tensor.shape or ()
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
    for axis, (low, high) in enumerate(zip(bounds.min, bounds.max)):
        if low < 0:
            raise OpscopeError(f"input '{name}', axis {axis}: {low} is not a size")
        if high >= 2**63:  # TensorRT's dimensions are int64
            raise OpscopeError(f"input '{name}', axis {axis}: {high} is not a size")


def _check_fixed_sizes(tensor: TensorRecord, bounds: ShapeRange) -> None:
    for axis, (size, low, high) in enumerate(zip(tensor.shape or (), bounds.min, bounds.max)):
        for bound in (low, high):
            if size >= 0 and bound != size:
                raise OpscopeError(f"input '{tensor.name}', axis {axis}: it is fixed at {size}, not {bound}")


def _collect_symbol_ranges(
    inputs: Sequence[TensorRecord], ranges: Mapping[str, ShapeRange]
) -> dict[str, _AxisRange]:
    """The range of each named dimension. Raises if a name has two, as TensorRT takes them to be equal."""
    symbol_ranges: dict[str, _AxisRange] = {}
    first_locations: dict[str, str] = {}
    for tensor in inputs:
        if tensor.name not in ranges or tensor.is_shape_tensor:
            continue
        axes = zip(*ranges[tensor.name])
        for axis, (symbol, axis_range) in enumerate(zip(_padded_symbols(tensor), axes)):
            if not symbol:
                continue
            location = f"input '{tensor.name}', axis {axis}"
            if symbol not in symbol_ranges:
                symbol_ranges[symbol] = axis_range
                first_locations[symbol] = location
            elif axis_range != symbol_ranges[symbol]:
                raise OpscopeError(
                    f"{location}: '{symbol}' has the range {list(axis_range)} here, "
                    f"but {list(symbol_ranges[symbol])} in {first_locations[symbol]}"
                )
    return symbol_ranges
