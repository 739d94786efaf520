"""A converted model behind the inputs and outputs of the model that it is compared with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opscope.graph.dtypes import dtype_of, is_float, is_integer, numpy_dtype
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import NodeError
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.sizes import Guess
from opscope.runtime.native.side import NativeSide
from opscope.runtime.opaque import opaque_model
from opscope.runtime.recording import Recording
from opscope.runtime.side import OpaqueSide, Quantization, Side

Axes = tuple[int, ...]


class Port(NamedTuple):
    """One of the converted model's inputs or outputs, and how it becomes the other model's."""

    value: Value
    axes: Axes | None = None
    """How it is transposed to the other's layout."""
    shape: Axes | None = None
    """The other's shape, if that has more or fewer axes of size 1."""

    def to_other(self, data: Data) -> Data:
        """Data in the other model's layout."""
        if self.axes is not None and data.ndim == len(self.axes):
            return np.ascontiguousarray(data.transpose(self.axes))
        if self.shape is not None and data.size == np.prod(self.shape):
            return data.reshape(self.shape)
        return data

    def other_shape(self) -> tuple[int | str | None, ...] | None:
        """The declared shape in the other model's layout."""
        shape = self.value.type.shape
        if shape is None or self.axes is None:
            return self.shape or shape
        return tuple(shape[axis] for axis in self.axes)


class AdaptedSide(OpaqueSide):
    """Its graph has the partner's names and layouts. Its recordings have the model's own tensors."""

    def __init__(
        self, native: NativeSide, partner: Side, inputs: Mapping[str, Port], outputs: Mapping[str, Port]
    ) -> None:
        self.native = native
        self._partner = partner
        self._inputs = inputs
        self._outputs = outputs
        self._others = {value.name: value for value in partner.model.graph.inputs}
        self.remarks: list[str] = []
        """What the report should say of the pairing."""
        super().__init__(self._make_model(), native.runtime)

    @property
    def description(self) -> str:
        return self.native.description

    def run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data]:
        ports = [self._outputs[value.name] for value in outputs]
        results = self.native.run([port.value for port in ports], self.own_inputs(inputs))
        return [port.to_other(data) for port, data in zip(ports, results)]

    def record(self, outputs: Sequence[Value], inputs: KnownValues) -> Recording:
        native, own_inputs = self.native, self.own_inputs(inputs)
        ports = [self._outputs[value.name] for value in outputs]
        held = native.runner.observe_all(own_inputs)
        held |= native.evaluate([port.value for port in ports], held)
        tensors = {value: native.as_real(value, data) for value, data in held.items()}
        given = {value: tensors[value] for value in own_inputs}
        tensors |= {port.value: port.to_other(tensors[port.value]) for port in ports}
        recording = Recording(
            tensors, [port.value for port in ports], any_layout=True, side=native, inputs=given
        )
        for name, port in self._inputs.items():
            quantization = self.input_quantization(name)
            if port.value in given and quantization and is_float(self._others[name].type.dtype):
                recording.rounded_inputs[name] = port.to_other(quantization.decode(own_inputs[port.value]))
        return recording

    def own_inputs(self, inputs: KnownValues) -> dict[Value, Data]:
        """The inputs as the converted model takes them."""
        return {
            self._inputs[value.name].value: self._adapt(value.name, data) for value, data in inputs.items()
        }

    def input_quantization(self, name: str) -> Quantization | None:
        """How real numbers become an integer input. One that is only cast has steps of 1."""
        value, other = self._inputs[name].value, self._others.get(name)
        if other is None or not is_integer(value.type.dtype):
            return None
        if not is_float(other.type.dtype) and self._partner.quantization(other) is None:
            return None
        return self.native.quantization(value) or Quantization(1, 0)

    def find_guess(self, outputs: Sequence[Value], options: GenerationOptions) -> Guess:
        try:
            return self._partner.find_guess(self._partner.model.graph.outputs, options)
        except NodeError:  # the verdict will say where it fails
            return super().find_guess(outputs, options)

    def is_calibrated(self) -> bool:
        return self.native.is_calibrated() or any(map(self.input_quantization, self._inputs))

    def notes(self) -> list[str]:
        return self.remarks

    def release_memory(self) -> None:
        self.native.release_memory()

    def _make_model(self) -> Model:
        inputs = {}
        for name, port in self._inputs.items():
            dtype = self._others.get(name, port.value).type.dtype
            inputs[name] = ValueType(dtype, port.other_shape())
        outputs = {}
        for name, port in self._outputs.items():
            dtype = "float32" if self.native.quantization(port.value) else port.value.type.dtype
            outputs[name] = ValueType(dtype, port.other_shape())
        own = self.native.model
        model = opaque_model(own.path or "model", inputs, outputs, self._partner.model, own.dialect.files())
        model.warnings = own.warnings
        return model

    def _adapt(self, name: str, data: Data) -> Data:
        value, axes, shape = self._inputs[name]
        if axes is not None:
            data = data.transpose(np.argsort(axes))
        elif shape is not None:
            data = data.reshape(value.type.shape)
        theirs = self._partner.quantization(self._others[name]) if name in self._others else None
        if theirs is not None:
            data = theirs.decode(data)
        if ours := self.input_quantization(name):
            data = ours.encode(data, str(value.type.dtype))
        return np.asarray(data, numpy_dtype(value.type.dtype or dtype_of(data)), order="C")
