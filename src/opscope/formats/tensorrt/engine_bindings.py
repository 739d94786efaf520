"""Reading an ICudaEngine, whose methods differ between TensorRT 8 and later versions."""

from __future__ import annotations

from typing import Any

from opscope.formats.tensorrt.bindings import dims_of, dtype_name
from opscope.formats.tensorrt.records import ProfileRow, TensorRecord


def device_memory(engine: Any) -> int:
    """The bytes of device memory that an execution context needs."""
    if hasattr(engine, "device_memory_size_v2"):
        return int(engine.device_memory_size_v2)
    return int(engine.device_memory_size)


def implicit_batch(engine: Any) -> int | None:
    """The largest batch of an engine with an implicit batch dimension. None for any other engine."""
    # 8.x also reports a `max_batch_size`, of 1, for engines whose shapes include the batch.
    if hasattr(engine, "max_batch_size") and getattr(engine, "has_implicit_batch_dimension", True):
        return int(engine.max_batch_size)
    return None


def engine_tensors(engine: Any) -> tuple[list[TensorRecord], list[TensorRecord], list[ProfileRow]]:
    """An engine's inputs, outputs and optimization profiles."""
    profile_count = max(1, getattr(engine, "num_optimization_profiles", 1))
    api = _BindingApi(engine, profile_count) if hasattr(engine, "num_bindings") else _TensorNameApi(engine)
    inputs, outputs, rows = [], [], []
    for index in range(api.tensor_count):
        tensor, is_input = api.read_tensor(index)
        if not is_input:
            outputs.append(tensor)
            continue
        inputs.append(tensor)
        if tensor.needs_range:
            for profile in range(profile_count):
                bounds = [tuple(map(int, bound)) for bound in api.read_range(index, tensor, profile)]
                rows.append(ProfileRow(profile, tensor.name, *bounds))
    return inputs, outputs, sorted(rows, key=lambda row: row.profile)


class _BindingApi:
    """How 8.x reaches inputs and outputs: by the index of a binding. Each profile repeats all bindings."""

    def __init__(self, engine: Any, profile_count: int) -> None:
        self._engine = engine
        self.tensor_count = engine.num_bindings // profile_count

    def read_tensor(self, index: int) -> tuple[TensorRecord, bool]:
        """The tensor, and whether it is an input."""
        engine = self._engine
        is_input = engine.binding_is_input(index)
        tensor = TensorRecord(
            name=engine.get_binding_name(index),
            shape=dims_of(engine.get_binding_shape(index)),
            dtype=dtype_name(engine.get_binding_dtype(index)),
            format=engine.get_binding_format(index).name,
            is_shape_tensor=is_input and engine.is_shape_binding(index),
        )
        return tensor, is_input

    def read_range(self, index: int, tensor: TensorRecord, profile: int) -> Any:
        """An input's min, opt and max in one profile."""
        binding = index + profile * self.tensor_count
        if tensor.is_shape_tensor:
            return self._engine.get_profile_shape_input(profile, binding)
        return self._engine.get_profile_shape(profile, binding)


class _TensorNameApi:
    """How TensorRT 10 and later reach inputs and outputs: by name."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self.tensor_count = engine.num_io_tensors

    def read_tensor(self, index: int) -> tuple[TensorRecord, bool]:
        """The tensor, and whether it is an input."""
        engine = self._engine
        name = engine.get_tensor_name(index)
        is_input = engine.get_tensor_mode(name).name == "INPUT"
        tensor = TensorRecord(
            name=name,
            shape=dims_of(engine.get_tensor_shape(name)),
            dtype=dtype_name(engine.get_tensor_dtype(name)),
            format=engine.get_tensor_format(name).name,
            is_shape_tensor=is_input and engine.is_shape_inference_io(name),
        )
        return tensor, is_input

    def read_range(self, index: int, tensor: TensorRecord, profile: int) -> Any:
        """An input's min, opt and max in one profile."""
        # The two methods take their arguments in opposite orders.
        if tensor.is_shape_tensor:
            return self._engine.get_tensor_profile_values(profile, tensor.name)
        return self._engine.get_tensor_profile_shape(tensor.name, profile)
