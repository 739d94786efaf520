"""`opscope.Session`: running a model from Python, on numpy arrays or torch tensors."""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from opscope.analysis.cuts import needed_in_graph
from opscope.analysis.select.lookup import Lookup
from opscope.base.errors import OpscopeError
from opscope.graph.model import Value
from opscope.graph.model_like import ModelLike
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.conform import check_shape, conform_sample, match_names
from opscope.runtime.inputs.samples import needed_inputs
from opscope.runtime.onnx.backend import BackendOptions
from opscope.runtime.onnx.observing import Observed, observe_explained
from opscope.runtime.onnx.runner import Program, Runner, to_compute
from opscope.runtime.tensor_report import stack_iterations
from opscope.runtime.torch import bridge
from opscope.tools.arguments import Paths, as_names, as_paths, check_arguments
from opscope.tools.loading import as_model

_NvtxRange = Callable[[str], AbstractContextManager[Any]]


class Session:
    """A model that is ready to run. It takes numpy arrays or torch tensors, and answers in kind.

    Args:
        model: Whatever `load` takes, or its result.
        outputs: Names or globs of any tensors. By default the model's outputs.
        scope: The nested graph to look for those names in.
        backend: `"onnxruntime"`, `"tvm"`, or `"reference"` for onnx's evaluator.
        providers: ONNX Runtime's providers in order, such as `["cuda", "cpu"]`. By default the CPU.
            One that is not available is an error.
        optimization: `"disable"`, `"basic"` (the default), `"extended"` or `"all"` (ONNX Runtime's own).
        threads: How many threads one operator may use.
        custom_ops: Paths of libraries with custom operators.
        cpu_outputs: Return torch tensors on the CPU, and not on the inputs' device.
        nvtx: Mark each run as an NVTX range, for NVIDIA's profilers.

    Raises:
        OpscopeError: The model cannot be read, or the runtime rejects it.

    Example:
        >>> session = opscope.Session("examples/tiny_transformer.onnx")
        >>> session.run({"input_ids": [[5, 6, 7]], "attention_mask": [[1, 1, 1]]})["logits"].shape
        (1, 3)
    """

    @check_arguments
    def __init__(
        self,
        model: ModelLike,
        *,
        outputs: str | Iterable[str] | None = None,
        scope: str | None = None,
        backend: str = "onnxruntime",
        providers: str | Iterable[str] = (),
        optimization: str | None = None,
        threads: int | None = None,
        custom_ops: Paths = (),
        cpu_outputs: bool = False,
        nvtx: bool = False,
    ) -> None:
        loaded = as_model(model)
        options = BackendOptions(
            backend=backend,
            providers=as_names(providers),
            optimization=optimization,
            threads=threads,
            custom_ops=as_paths(custom_ops),
        )
        self._runner = Runner(loaded, options)
        lookup = Lookup(loaded, scope)
        if outputs is None:
            self._outputs = list(dict.fromkeys(lookup.graph.outputs))
        else:
            self._outputs = lookup.values(as_names(outputs))
        if not self._outputs:
            raise OpscopeError("a session needs at least one output")
        if not all(value.name for value in (*loaded.graph.inputs, *self._outputs)):
            raise OpscopeError("the model has an input or output with an empty name")
        self._inputs = needed_inputs(loaded, self._outputs)
        self._cpu_outputs = cpu_outputs
        self._nvtx_range = _find_nvtx_range() if nvtx else None
        self._program = self._compile()

    @property
    def input_names(self) -> list[str]:
        """The inputs that the outputs need. The model's other inputs may be given too."""
        return [value.name for value in self._inputs]

    @property
    def output_names(self) -> list[str]:
        """The tensors that `run` returns, in order."""
        return [value.name for value in self._outputs]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Compute the outputs, by name: torch tensors if any input is one, else numpy arrays.

        Sequences are lists and maps are dicts. A tensor inside a loop has a leading axis of iterations,
        and one in a branch that was not taken is None.

        Raises:
            OpscopeError: An input does not fit, or the run fails. The message names the input or the node.
        """
        if not isinstance(inputs, Mapping):
            example = self._inputs[0].name if self._inputs else "x"
            raise OpscopeError(f"the inputs must be a mapping by name, such as {{'{example}': array}}")
        device = bridge.first_device([data for data in inputs.values() if _holds_torch_tensors(data)])
        with self._mark_run():
            if device is not None and device.type == "cuda":
                device_results = self._run_on_device(inputs, device)
                if device_results is not None:
                    return device_results
            observed = self._run_on_host(inputs)
        results = {value.name: stack_iterations(value, observed[value]) for value in self._outputs}
        if device is None:
            return results
        target = "cpu" if self._cpu_outputs else device
        return {name: bridge.from_numpy(data, target) for name, data in results.items()}

    def _compile(self) -> Program | None:
        """Compile what the outputs need, so that a rejection comes at once. None if nothing is computed."""
        model = self._runner.model
        inputs: dict[Value, Any] = dict.fromkeys(self._inputs)  # their types do, without any content
        computed = to_compute(needed_in_graph(self._outputs, model.graph), inputs)
        for value in self._inputs:
            if value.type.name is None:
                raise OpscopeError(f"the model does not state the type of its input '{value.name}'")
        if not computed:
            return None
        try:
            return self._runner.program(computed, inputs)
        except RejectedError as error:
            message = f"{self._runner.description} rejects the model: {error}"
            if model.path is None:  # the user has no file to look into
                path = os.path.join(tempfile.mkdtemp(prefix="opscope-"), "rejected.onnx")
                _, draft = self._runner.draft(computed, inputs)
                save_draft(draft, path, False, False, ())
                message += f"\nA copy is saved at {path}"
            raise OpscopeError(message) from None

    def _run_on_host(self, inputs: Mapping[str, Any]) -> Observed:
        """Run by way of numpy arrays, which any back end and any input allows."""
        arrays = {name: bridge.to_numpy(data) for name, data in inputs.items()}
        known = conform_sample(self._runner.model, arrays, self._inputs, _warn)
        # Only what the outputs need, so that the program compiled at the start serves.
        known = {value: data for value, data in known.items() if value.weight or value in self._inputs}
        return observe_explained(self._runner, self._outputs, known)

    def _run_on_device(self, inputs: Mapping[str, Any], device: Any) -> dict[str, Any] | None:
        """Run on torch tensors where they are, with no copy to the host.

        Returns None if the values have to pass through the host: for a cast, a container or a CPU provider.
        """
        program = self._program
        if program is None or program.outputs != self._outputs:
            return None
        if not getattr(program.executable, "uses_gpu", False):
            return None
        for name, value in match_names(self._runner.model, inputs, self._inputs).items():
            tensor = inputs[name]
            if value.weight or not bridge.is_tensor(tensor) or bridge.dtype_name(tensor) != value.type.dtype:
                return None
            check_shape(tuple(tensor.shape), value.type, name)
        if not all(value.type.is_tensor and value.type.dtype != "string" for value in self._outputs):
            return None

        torch = sys.modules["torch"]
        feeds = {name: bridge.exportable(inputs[value.name]) for value, name in program.inputs.items()}
        if device.type == "cuda":  # the runtime computes on a stream of its own
            torch.cuda.current_stream(device).synchronize()
        target = ("cpu", 0) if self._cpu_outputs else (device.type, device.index or 0)
        results = program.executable.run_on_device(feeds, *target)  # type: ignore[attr-defined]
        return {value.name: torch.from_dlpack(result) for value, result in zip(self._outputs, results)}

    def _mark_run(self) -> AbstractContextManager[Any]:
        """A context that is an NVTX range, if those were asked for."""
        if self._nvtx_range is None:
            return nullcontext()
        return self._nvtx_range("opscope.Session.run")


def _holds_torch_tensors(data: Any) -> bool:
    """Whether an input is a torch tensor, or a sequence that starts with one."""
    if isinstance(data, list | tuple) and data:
        return bridge.is_tensor(data[0])
    return bridge.is_tensor(data)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _find_nvtx_range() -> _NvtxRange | None:
    """The function that marks an NVTX range: the `nvtx` package's, or else torch's if it has CUDA."""
    try:
        import nvtx
    except ImportError:
        if "torch" in sys.modules and sys.modules["torch"].cuda.is_available():
            return cast(_NvtxRange, sys.modules["torch"].cuda.nvtx.range)
        warnings.warn("no NVTX ranges are marked: pip install nvtx", stacklevel=3)
        return None
    return cast(_NvtxRange, nvtx.annotate)
