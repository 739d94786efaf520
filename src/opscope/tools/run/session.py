"""`opscope.Session`: running a model from Python, on numpy arrays or torch tensors."""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from opscope.analysis.cuts import needed_in_graph
from opscope.analysis.names import matching
from opscope.analysis.select.lookup import Lookup
from opscope.base.errors import OpscopeError
from opscope.base.files import check_model_output
from opscope.graph.model import Model, Types, Value
from opscope.graph.model_like import InferenceSession, ModelLike
from opscope.graph.types import Dim, ValueType, fill_unknown
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.conform import check_shape, conform_sample, match_names
from opscope.runtime.inputs.samples import needed_inputs
from opscope.runtime.native.runner import NativeRunner
from opscope.runtime.observing import Observed, observe_explained
from opscope.runtime.onnx import ort_types
from opscope.runtime.onnx.backend import backend_for
from opscope.runtime.onnx.runner import OnnxRunner, Program, to_compute
from opscope.runtime.onnx.wrapping import WrappedSession, is_inference_session
from opscope.runtime.options import BackendOptions
from opscope.runtime.registry import has_own_runtime, make_runner
from opscope.runtime.runner import Runner
from opscope.runtime.tensor_report import stack_iterations
from opscope.runtime.torch import bridge
from opscope.tools.arguments import Path, Paths, Providers, as_names, as_paths, as_providers, check_arguments
from opscope.tools.loading import as_model

_NvtxRange = Callable[[str], AbstractContextManager[Any]]
_PROFILE_PREFIX = "onnxruntime_profile_"
"""The runtime's own default. It adds the date, and writes to the working folder."""


class Session:
    """A model that is ready to run. It takes numpy arrays or torch tensors, and answers in kind.

    Args:
        model: Whatever `load` takes, or its result, or an `InferenceSession`, which is used as it is.
        outputs: Names or globs of any tensors. By default the model's outputs.
        scope: The nested graph to look for those names in.
        backend: `"onnxruntime"`, `"tvm"`, or `"reference"` for onnx's evaluator.
        providers: ONNX Runtime's providers in order, such as `["cuda", "cpu"]`. By default the CPU.
            Each may be a pair `(name, options)`. It is an error if one is not available, or the first
            takes no node. For LiteRT it is the kernels, and for OpenVINO the device.
        optimization: `"disable"`, `"basic"` (the default), `"extended"` or `"all"` (ONNX Runtime's own).
        threads: How many threads one operator may use.
        custom_ops: Paths of libraries with custom operators.
        cpu_outputs: Return torch tensors on the CPU, and not on the inputs' device.
        nvtx: Mark each run as an NVTX range, for NVIDIA's profilers.
        session_options: An `onnxruntime.SessionOptions`, in place of `optimization`, `threads`, `custom_ops`
            and the arguments below.
        enable_profiling: Record the runs, until `end_profiling`.
        optimized_model_filepath: Where to save the model as ONNX Runtime has rewritten it.
        log_severity_level: ONNX Runtime logs from this level: 0 is verbose, and 4, the default, fatal.
        log_verbosity_level: How much it logs at level 0.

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
        model: ModelLike | InferenceSession,
        *,
        outputs: str | Iterable[str] | None = None,
        scope: str | None = None,
        backend: str = "onnxruntime",
        providers: Providers = (),
        optimization: str | None = None,
        threads: int | None = None,
        custom_ops: Paths = (),
        cpu_outputs: bool = False,
        nvtx: bool = False,
        session_options: Any = None,
        enable_profiling: bool = False,
        optimized_model_filepath: Path | None = None,
        log_severity_level: int | None = None,
        log_verbosity_level: int | None = None,
    ) -> None:
        options = BackendOptions(
            backend=backend,
            providers=tuple(as_providers(providers)),
            optimization=optimization,
            threads=threads,
            custom_ops=tuple(as_paths(custom_ops)),
            profile_prefix=_PROFILE_PREFIX if enable_profiling else None,
            optimized_path=None if optimized_model_filepath is None else os.fspath(optimized_model_filepath),
            log_severity=log_severity_level,
            log_verbosity=log_verbosity_level,
            session_options=session_options,
        )
        self._cpu_outputs = cpu_outputs
        self._nvtx_range = _find_nvtx_range() if nvtx else None
        self._engine: Runner | WrappedSession
        self._program: Program | None
        if is_inference_session(model):
            if options != BackendOptions() or scope is not None:
                raise OpscopeError("an InferenceSession is already set up, so its options cannot be changed")
            self._engine = WrappedSession(model)
            self._outputs = _outputs_of_session(self._engine.model, outputs)
            self._inputs, self._program = self._engine.required, self._engine.program
            return

        loaded = as_model(cast(ModelLike, model))
        if has_own_runtime(loaded):
            self._engine = native = cast(NativeRunner, make_runner(loaded, options))
            self._outputs = _outputs_of_model(native.model, outputs, scope)
            self._inputs, self._program = native.model.graph.inputs, None
            _prepare_natively(native, self._outputs)
            return
        _check_options(options, loaded)
        options = replace(options, copies_weights=True)
        self._engine = OnnxRunner(loaded, _without_files(options))
        self._outputs = _outputs_of_model(loaded, outputs, scope)
        self._inputs = needed_inputs(loaded, self._outputs)
        self._program = self._compile(self._engine, options)

    @property
    def input_names(self) -> list[str]:
        """The inputs that the outputs need. The model's other inputs may be given too."""
        return [value.name for value in self._inputs]

    @property
    def input_shapes(self) -> list[list[Dim] | None]:
        """Their shapes. A size is a number, a symbol, or None if it is unknown, as a whole shape may be."""
        return [_shape_of(value.type) for value in self._inputs]

    @property
    def input_types(self) -> list[str | None]:
        """Their types as ONNX Runtime spells them, such as `"tensor(float)"`."""
        return [ort_types.spell(value.type) for value in self._inputs]

    @property
    def output_names(self) -> list[str]:
        """The tensors that `run` returns, in order."""
        return [value.name for value in self._outputs]

    @property
    def output_shapes(self) -> list[list[Dim] | None]:
        """Their shapes, as the file states them or else as inferred. None for a tensor of a nested graph."""
        return list(map(_shape_of, self._output_types))

    @property
    def output_types(self) -> list[str | None]:
        """Their types, likewise."""
        return list(map(ort_types.spell, self._output_types))

    @property
    def provider_nodes(self) -> dict[str, int]:
        """How many nodes each provider has taken. Empty on the CPU alone, and for an `InferenceSession`."""
        return dict(self._engine.provider_nodes()) if isinstance(self._engine, Runner) else {}

    def end_profiling(self) -> str:
        """Write the profile of the runs so far, and return its path. `time_model` can read it."""
        session = getattr(self._program and self._program.executable, "session", None)
        if session is None or not session.get_session_options().enable_profiling:
            raise OpscopeError("this session records no profile. Make it with enable_profiling=True")
        return str(session.end_profiling())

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

    @cached_property
    def _output_types(self) -> list[ValueType]:
        model = self._engine.model
        inferred = model.dialect.infer_types(model, {}) if isinstance(self._engine, Runner) else Types()
        types = []
        for value in self._outputs:
            value_type = fill_unknown(value.type, inferred.of(value))
            if value.graph is not model.graph:  # it is returned once for each iteration
                value_type = replace(value_type, shape=None)
            types.append(value_type)
        return types

    def _compile(self, runner: OnnxRunner, options: BackendOptions) -> Program | None:
        """Compile what the outputs need, so that a rejection comes at once. None if nothing is computed."""
        model = runner.model
        inputs: dict[Value, Any] = dict.fromkeys(self._inputs)  # their types do, without any content
        computed = to_compute(needed_in_graph(self._outputs, model.graph), inputs)
        for value in self._inputs:
            if value.type.name is None:
                raise OpscopeError(f"the model does not state the type of its input '{value.name}'")
        if not computed:
            return None
        try:
            program = runner.program(computed, inputs, options=options)
        except RejectedError as error:
            message = f"{runner.description} rejects the model: {error}"
            if model.path is None:  # the user has no file to look into
                path = os.path.join(tempfile.mkdtemp(prefix="opscope-"), "rejected.onnx")
                _, draft = runner.draft(computed, inputs)
                save_draft(draft, path, False, False, ())
                message += f"\nA copy is saved at {path}"
            raise OpscopeError(message) from None
        runner.provider_nodes()  # for its check
        return program

    def _run_on_host(self, inputs: Mapping[str, Any]) -> Observed:
        """Run by way of numpy arrays, which any back end and any input allows."""
        arrays = {name: bridge.to_numpy(data) for name, data in inputs.items()}
        known = conform_sample(self._engine.model, arrays, self._inputs, _warn)
        if isinstance(self._engine, WrappedSession):
            return {value: [data] for value, data in self._engine.run(self._outputs, known).items()}
        # Only what the outputs need, so that the program compiled at the start serves.
        known = {value: data for value, data in known.items() if value.weight or value in self._inputs}
        return observe_explained(self._engine, self._outputs, known)

    def _run_on_device(self, inputs: Mapping[str, Any], device: Any) -> dict[str, Any] | None:
        """Run on torch tensors where they are, with no copy to the host.

        Returns None if the values have to pass through the host: for a cast, a container or a CPU provider.
        """
        program = self._program
        if program is None or program.outputs != self._outputs:
            return None
        if not getattr(program.executable, "uses_gpu", False):
            return None
        for name, value in match_names(self._engine.model, inputs, self._inputs).items():
            tensor = inputs[name]
            if value not in program.inputs and (value.weight or isinstance(self._engine, WrappedSession)):
                return None  # a weight is overridden
            if not bridge.is_tensor(tensor) or bridge.dtype_name(tensor) != value.type.dtype:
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


def _prepare_natively(runner: NativeRunner, outputs: list[Value]) -> None:
    """A model with state keeps it from run to run, as in its runtime's own interface."""
    runner.keeps_state = True
    try:
        runner.prepare(outputs)
    except RejectedError as error:
        raise OpscopeError(f"{runner.description} rejects the model: {error}") from None


def _check_options(options: BackendOptions, model: Model) -> None:
    backend_for(options).check(options)
    alone = BackendOptions(options.backend, options.providers, session_options=options.session_options)
    if options.session_options is not None and options != alone:
        raise OpscopeError("with session_options, set ONNX Runtime's other options on that object")
    if options.optimized_path is not None:
        check_model_output(options.optimized_path, True, model.dialect.files())


def _without_files(options: BackendOptions) -> BackendOptions:
    """The options for further parts of the model, as when a failure is traced. They must write no file."""
    given = options.session_options
    if given is not None and (given.enable_profiling or given.optimized_model_filepath):
        given = None
    return replace(options, profile_prefix=None, optimized_path=None, session_options=given)


def _outputs_of_model(model: Model, names: str | Iterable[str] | None, scope: str | None) -> list[Value]:
    lookup = Lookup(model, scope)
    outputs = list(dict.fromkeys(lookup.graph.outputs)) if names is None else lookup.values(as_names(names))
    if not outputs:
        raise OpscopeError("a session needs at least one output")
    if not all(value.name for value in (*model.graph.inputs, *outputs)):
        raise OpscopeError("the model has an input or output with an empty name")
    return outputs


def _outputs_of_session(model: Model, names: str | Iterable[str] | None) -> list[Value]:
    if names is None:
        return model.graph.outputs
    patterns = as_names(names)
    by_name = {value.name: value for value in model.graph.outputs}
    for pattern in patterns or [""]:
        if not matching(pattern, list(by_name)):
            raise OpscopeError(
                f"the InferenceSession has no output '{pattern}'. For inner tensors, give the model itself"
            )
    chosen = dict.fromkeys(name for pattern in patterns for name in matching(pattern, list(by_name)))
    return [by_name[name] for name in chosen]


def _shape_of(value_type: ValueType) -> list[Dim] | None:
    return None if value_type.shape is None else list(value_type.shape)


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
