"""An eager PyTorch module, or any callable on tensors, as a `Side`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from opscope.base.errors import OpscopeError
from opscope.base.user_code import describe_exception
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import NodeError
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.sizes import Guess
from opscope.runtime.recording import Recording
from opscope.runtime.side import OpaqueSide, Side
from opscope.runtime.torch import bridge
from opscope.runtime.torch.calls import Call
from opscope.runtime.torch.recorder import record
from opscope.runtime.torch.state import ModuleState, modules_in
from opscope.runtime.torch.structures import ListIndex, Path, is_array, leaves

_MODE_DEPENDENT = ("Dropout", "BatchNorm", "DropPath", "StochasticDepth", "RReLU")


class Eager:
    """Calls a module so that it is left as it was."""

    def __init__(self, function: Callable[..., Any], casts_all: bool) -> None:
        """`casts_all` says that the inputs were made for another module, which may have another type."""
        self.function = function
        self.casts_all = casts_all
        self.state = ModuleState(modules_in(function))
        own = [tensor for part in self.state.modules.values() for tensor in part.parameters(recurse=False)]
        if any(map(torch.nn.parameter.is_lazy, own)):
            raise OpscopeError(
                "the module has lazy parameters, which a first call would change. Call it once first"
            )
        parameters = list(self.state.named_tensors(parameters=True).values())
        self.device = parameters[0].device if parameters else torch.device("cpu")
        float_types = {tensor.dtype for tensor in parameters if tensor.is_floating_point()}
        self.float_type = float_types.pop() if len(float_types) == 1 else None
        """That of all its parameters, if they have one."""

    def to_tensor(self, data: Data) -> torch.Tensor:
        """A new tensor for the module, which may change it in place."""
        tensor: torch.Tensor = bridge.from_numpy(np.array(data), self.device)
        # Beside float32 parameters, an input in float64 may be meant so, as a time stamp is.
        is_meant = (tensor.dtype, self.float_type) == (torch.float64, torch.float32) and not self.casts_all
        if tensor.is_floating_point() and self.float_type is not None and not is_meant:
            return tensor.to(self.float_type)
        return tensor

    def call(self, call: Call, arguments: Mapping[Path, Any]) -> dict[Path, torch.Tensor]:
        """Call it with these leaves in place of the call's own. Returns the result's tensors and numbers."""
        args, kwargs = call.with_arguments(arguments)
        try:
            returned = self.function(*args, **kwargs)
        except Exception as error:  # the user's code may raise anything
            raise NodeError(f"the module raised {describe_exception(error)}") from error
        return {
            path: torch.as_tensor(leaf)
            for path, leaf in leaves(returned)
            if is_array(leaf) or isinstance(leaf, int | float)
        }

    def run(self, call: Call, arguments: Mapping[Path, Any]) -> dict[Path, Data]:
        """The same with the module preserved, and with arrays for results."""
        with self.state.preserved():
            return {
                path: bridge.to_numpy(tensor.clone()) for path, tensor in self.call(call, arguments).items()
            }


class Binding(NamedTuple):
    """Where the inputs and outputs of a side's graph are in a call and in its result, by their names."""

    call: Call
    inputs: Mapping[str, Path]
    outputs: Mapping[str, Path]


class ModuleSide(OpaqueSide):
    """The module runs eagerly, so that Python decides every branch anew."""

    def __init__(self, model: Model, eager: Eager, binding: Binding, partner: Side | None) -> None:
        """`partner` is an ONNX side that takes the same inputs."""
        dtype = f", {str(eager.float_type).removeprefix('torch.')}" if eager.float_type else ""
        super().__init__(model, f"PyTorch {torch.__version__} on {eager.device} (eager{dtype})")
        self._eager = eager
        self._binding = binding
        self._partner = partner

    def run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data]:
        return self._pick(outputs, self._eager.run(self._binding.call, self._arguments(inputs)))

    def record(self, outputs: Sequence[Value], inputs: KnownValues) -> Recording:
        arguments = self._arguments(inputs)
        tensors = {
            name: arguments[path]
            for name, path in self._binding.inputs.items()
            if is_array(arguments.get(path))
        }
        return record(
            self._eager.state,
            lambda: self._pick(outputs, self._eager.call(self._binding.call, arguments)),
            tensors,
            self.runtime,
        )

    def find_guess(self, outputs: Sequence[Value], options: GenerationOptions) -> Guess:
        if self._partner is None:
            return super().find_guess(outputs, options)
        names = {value.name for value in self._partner.model.graph.inputs}
        own = GenerationOptions(
            {name: shape for name, shape in options.shapes.items() if name in names}, seed=options.seed
        )
        try:
            return self._partner.find_guess(self._partner.model.graph.outputs, own)
        except NodeError:  # the verdict will say where it fails
            return super().find_guess(outputs, options)

    def notes(self) -> list[str]:
        notes = []
        training = {path: module for path, module in self._eager.state.modules.items() if module.training}
        affected = [
            path
            for path, module in training.items()
            if any(word in type(module).__name__ for word in _MODE_DEPENDENT)
        ]
        if training:
            where = f", with {affected[0]}" if affected and affected[0] else ""
            if len(affected) > 1:
                where += f" and {len(affected) - 1} more that depend on it"
            notes.append(
                f"The module is in training mode{where}. Exports are for inference: call its eval() first."
            )
        changed = [name for name in self._eager.state.changed if name.rpartition(".")[0] not in affected]
        if changed:
            notes.append(
                f"The module changes {changed[0]} when it runs. An export keeps no such state, "
                "and each sample is compared as if it were the first call."
            )
        return notes

    def _arguments(self, inputs: KnownValues) -> dict[Path, Any]:
        originals = self._binding.call.leaves
        arguments = {}
        for value, data in inputs.items():
            path = self._binding.inputs[value.name]
            is_number = isinstance(originals.get(path), int | float)
            arguments[path] = data.item() if is_number else self._eager.to_tensor(data)
        return arguments

    def _pick(self, outputs: Sequence[Value], results: Mapping[Path, Any]) -> list[Any]:
        self._check_lists(results)
        for value in outputs:
            if self._binding.outputs[value.name] not in results:
                raise NodeError(f"the module returns no '{value.name}' for these inputs")
        return [results[self._binding.outputs[value.name]] for value in outputs]

    def _check_lists(self, results: Mapping[Path, Any]) -> None:
        """Note a list of which the export has only the first items."""
        if self._partner is None:
            return
        names = (value.name for value in self._partner.model.graph.outputs)
        exported = {self._binding.outputs[name] for name in names if name in self._binding.outputs}
        for path in results.keys() - exported:
            if path and isinstance(path[-1], ListIndex) and (*path[:-1], "0") in exported:
                ours, theirs = (
                    sum(other[:-1] == path[:-1] for other in paths) for paths in (results, exported)
                )
                self.mismatch = (
                    f"The module returns a list of {ours} tensors, and the export has {theirs} of them. "
                    "A loop is frozen at the export to the turns that it took then."
                )
