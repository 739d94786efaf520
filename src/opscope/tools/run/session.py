"""`opscope.Session`."""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from opscope.analysis.cuts import needed_in_graph
from opscope.analysis.select.lookup import Lookup
from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_model
from opscope.graph.model import Value
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.conform import check_shape, conform_sample, match_names
from opscope.runtime.inputs.samples import needed_inputs
from opscope.runtime.onnx.backend import BackendOptions
from opscope.runtime.onnx.observing import observe_explained
from opscope.runtime.onnx.runner import Runner, to_compute
from opscope.runtime.tensor_report import stack_iterations
from opscope.runtime.torch import bridge
from opscope.tools.arguments import Paths, as_list, as_paths, checked
from opscope.tools.loading import ModelLike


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

    @checked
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
        loaded = read_model(model)
        settings = BackendOptions(backend, as_list(providers), optimization, threads, as_paths(custom_ops))
        self._runner = Runner(loaded, settings)
        lookup = Lookup(loaded, scope)
        self._wanted = (
            list(dict.fromkeys(lookup.graph.outputs)) if outputs is None else lookup.values(as_list(outputs))
        )
        if not self._wanted:
            raise OpscopeError("a session needs at least one output")
        if not all(value.name for value in (*loaded.graph.inputs, *self._wanted)):
            raise OpscopeError("the model has an input or output with an empty name")
        self._needed = needed_inputs(loaded, self._wanted)
        self._cpu_outputs = cpu_outputs
        self._nvtx = _find_nvtx() if nvtx else None
        self._compile()

    @property
    def input_names(self) -> list[str]:
        """The inputs that the outputs need. The model's other inputs may be given too."""
        return [value.name for value in self._needed]

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self._wanted]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name: torch tensors if any input is one, else numpy arrays.

        Sequences are lists and maps are dicts. A tensor inside a loop has a leading axis of iterations,
        and one in a branch that was not taken is None.

        Raises:
            OpscopeError: An input does not fit, or the run fails. The message names the input or the node.
        """
        if not isinstance(inputs, Mapping):
            raise OpscopeError(
                f"the inputs must be a mapping by name, such as {{'{(self.input_names or ['x'])[0]}': array}}"
            )
        device = bridge.first_device([held for held in inputs.values() if _may_hold_tensors(held)])
        with self._range():
            if (
                device is not None
                and device.type == "cuda"
                and (results := self._run_on_device(inputs, device))
            ):
                return results
            arrays = {name: bridge.to_numpy(held) for name, held in inputs.items()}
            known = conform_sample(
                self._runner.model, arrays, self._needed, lambda m: warnings.warn(m, stacklevel=2)
            )
            # Only what the outputs need, so that the program compiled at the start serves.
            known = {value: held for value, held in known.items() if value.weight or value in self._needed}
            observed = observe_explained(self._runner, self._wanted, known)
        results = {value.name: stack_iterations(value, observed[value]) for value in self._wanted}
        if device is None:
            return results
        target = "cpu" if self._cpu_outputs else device
        return {name: bridge.from_numpy(held, target) for name, held in results.items()}

    def _compile(self) -> None:
        model = self._runner.model
        stops: dict[Value, Any] = dict.fromkeys(self._needed)
        computed = to_compute(needed_in_graph(self._wanted, model.graph), stops)
        self._program = None
        if untyped := [value.name for value in self._needed if value.type.name is None]:
            raise OpscopeError(f"the model does not state the type of its input '{untyped[0]}'")
        try:
            self._program = self._runner.program(computed, stops) if computed else None
        except RejectedError as error:
            message = f"{self._runner.description} rejects the model: {error}"
            if model.path is None:
                path = os.path.join(tempfile.mkdtemp(prefix="opscope-"), "rejected.onnx")
                save_draft(self._runner.draft(computed, stops)[1], path, False, False, ())
                message += f"\nA copy is saved at {path}"
            raise OpscopeError(message) from None

    def _run_on_device(self, inputs: Mapping[str, Any], device: Any) -> dict[str, Any] | None:
        """None if the values have to pass through the host: for a cast, a container or a CPU provider."""
        program = self._program
        if (
            program is None
            or program.outputs != self._wanted
            or not getattr(program.executable, "uses_gpu", False)
        ):
            return None
        matched = match_names(self._runner.model, inputs, self._needed)
        for name, value in matched.items():
            tensor = inputs[name]
            if value.weight or not bridge.is_tensor(tensor) or bridge.dtype_name(tensor) != value.type.dtype:
                return None
            check_shape(tuple(tensor.shape), value.type, name)
        if not all(value.type.is_tensor and value.type.dtype != "string" for value in self._wanted):
            return None
        torch = sys.modules["torch"]
        feeds = {name: bridge.exportable(inputs[value.name]) for value, name in program.inputs.items()}
        if device.type == "cuda":  # the runtime computes on a stream of its own
            torch.cuda.current_stream(device).synchronize()
        target = ("cpu", 0) if self._cpu_outputs else (device.type, device.index or 0)
        results = program.executable.run_on_device(feeds, *target)  # type: ignore[attr-defined]
        return {value.name: torch.from_dlpack(result) for value, result in zip(self._wanted, results)}

    def _range(self) -> AbstractContextManager[Any]:
        return self._nvtx("opscope.Session.run") if self._nvtx else nullcontext()


def _may_hold_tensors(held: Any) -> bool:
    return bridge.is_tensor(held[0] if isinstance(held, list | tuple) and held else held)


def _find_nvtx() -> Any:
    try:
        import nvtx
    except ImportError:
        if "torch" in sys.modules and sys.modules["torch"].cuda.is_available():
            return sys.modules["torch"].cuda.nvtx.range
        warnings.warn("no NVTX ranges are marked: pip install nvtx", stacklevel=3)
        return None
    return nvtx.annotate
