"""ONNX Runtime. It is given a weightless skeleton, and reads the weights from the original files."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnxruntime

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.base.temporary import temporary_folder
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.saving import files_of, save_draft, to_skeleton
from opscope.runtime.data import Data
from opscope.runtime.errors import RejectedError, RunError
from opscope.runtime.onnx import ort_values, providers
from opscope.runtime.options import DEFAULT_OPTIMIZATION, OPTIMIZATIONS, BackendOptions

_LEVELS = dict(zip(OPTIMIZATIONS, ("DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL")))
_FATAL_ONLY = 4
# What a message says of ONNX Runtime's own source: status codes, C++ files and signatures.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned while running .*? Status Message: "
    r"|\S*\.(?:cc|cpp|cu|h):\d+ (?:.*? was false\. |.*\)(?: const)?(?: \[with [^\]]*\])? (?=[A-Z\[])|\w+ )"
)


def check(options: BackendOptions) -> str:
    """Refuse options that cannot be honoured, and describe what will run."""
    if options.optimization not in (None, *OPTIMIZATIONS):
        raise OpscopeError(
            f"unknown optimization '{options.optimization}'. Choose from: {', '.join(OPTIMIZATIONS)}"
        )
    if options.threads is not None and options.threads not in range(4097):
        raise OpscopeError(f"{options.threads} is not a usable number of threads")
    if options.session_options is not None and not isinstance(
        options.session_options, onnxruntime.SessionOptions
    ):
        raise OpscopeError("session_options must be an onnxruntime.SessionOptions")
    # This fails if a library of custom operators cannot be loaded.
    chosen_level = _session_options(options).graph_optimization_level.name.removeprefix("ORT_")
    level = next((name for name in OPTIMIZATIONS if _LEVELS[name] == chosen_level), chosen_level)
    titles = []
    for name, settings in providers.resolve(options.providers).items():
        words = [f"{key}={setting}" for key, setting in settings.items()]
        titles.append(" ".join([providers.title_of(name), *words]))
    return f"ONNX Runtime {onnxruntime.__version__} on {', '.join(titles)} (optimization: {level})"


@dataclass(frozen=True, slots=True)
class OrtExecutable:
    """An inference session."""

    session: onnxruntime.InferenceSession
    weights_folder: tempfile.TemporaryDirectory[str] | None = None
    """Holds a copy of the weights, where the original files will not do."""
    provider_nodes: dict[str, int] = field(default_factory=dict)
    """How many nodes each provider has taken. Empty on the CPU alone."""
    mapped_files: Collection[Source] = ()
    """Were one of these saved again, the session would compute with the new bytes, or die of a bus error."""

    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        """Return the model's outputs, in order."""
        self._require_unchanged_files()
        try:
            return ort_values.run(self.session, feeds)
        except Exception as error:  # its exceptions share no base class
            raise RunError(reason(error)) from None
        finally:
            self._require_unchanged_files()

    def _require_unchanged_files(self) -> None:
        for source in self.mapped_files:
            source.require_unchanged()

    @property
    def uses_gpu(self) -> bool:
        """Whether the session has the CUDA or TensorRT provider."""
        return providers.uses_gpu(self.session)

    def run_on_device(self, feeds: Mapping[str, Any], device: str, index: int) -> list[Any]:
        """Run on tensors that are exchanged through DLPack, so that nothing leaves the device."""
        try:
            binding = self.session.io_binding()
            for name, tensor in feeds.items():
                binding.bind_ortvalue_input(name, onnxruntime.OrtValue.from_dlpack(tensor))
            for output in self.session.get_outputs():
                binding.bind_output(output.name, device, index)
            self.session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            return list(binding.get_outputs())
        except Exception as error:
            raise RunError(reason(error)) from None


def compile_draft(draft: Draft, options: BackendOptions) -> OrtExecutable:
    """Make an inference session for a draft."""
    chosen = providers.resolve(options.providers)
    session_options = _session_options(options)
    providers.prepare(chosen, session_options)
    weights_folder = None
    model: bytes | str
    skeleton = to_skeleton(draft)
    # The user's options can be neither copied nor rid of an entry again, so they must not get the folder.
    may_map = options.session_options is None and not options.copies_weights
    mapped_files: Collection[Source] = ()
    if skeleton is not None and (skeleton[1] is None or may_map):
        model, folder = skeleton
        if folder is not None:
            mapped_files = files_of(draft)
            session_options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", folder
            )
    else:
        weights_folder = temporary_folder()
        model = save_draft(draft, os.path.join(weights_folder.name, "model.onnx"), True, False, ()).path
    try:
        session = onnxruntime.InferenceSession(
            model,
            session_options,
            list(chosen),
            [dict(given) for given in chosen.values()],
            enable_fallback=0,
        )
    except Exception as error:
        # What is wrong with a model is raised as one of the runtime's own classes.
        if type(error) in (RuntimeError, ValueError) and not options.is_ort_on_cpu:
            raise providers.start_failure(next(iter(chosen)), reason(error)) from None
        # onnx stamps its newest IR version on every model, whether or not it uses anything new.
        newest = re.search(r"max supported IR version: (\d+)", str(error))
        if newest and int(newest[1]) < draft.proto.ir_version:
            draft.proto.ir_version = int(newest[1])
            return compile_draft(draft, options)
        raise RejectedError(reason(error)) from None
    session.disable_fallback()
    if failed := [name for name in chosen if name not in session.get_providers()]:
        raise providers.start_failure(failed[0])
    return OrtExecutable(session, weights_folder, providers.count_nodes(session, chosen), mapped_files)


def reason(error: Exception) -> str:
    """The message without status codes and C++ signatures."""
    whole = " ".join(str(error).split())
    return _NOISE.sub("", whole).strip() or whole


def _session_options(options: BackendOptions) -> onnxruntime.SessionOptions:
    if options.session_options is not None:
        return options.session_options
    session_options = onnxruntime.SessionOptions()
    session_options.log_severity_level = _FATAL_ONLY  # errors come back as exceptions
    if options.log_severity is not None:
        session_options.log_severity_level = options.log_severity
    session_options.log_verbosity_level = options.log_verbosity or 0
    level = _LEVELS[options.optimization or DEFAULT_OPTIMIZATION]
    session_options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    session_options.intra_op_num_threads = options.threads or 0
    if options.many_sessions:
        session_options.enable_cpu_mem_arena = session_options.enable_mem_pattern = (
            session_options.enable_mem_reuse
        ) = False
        session_options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if options.stage_weight_bytes:  # packing copies each weight, which one run does not repay
        session_options.add_session_config_entry("session.disable_prepacking", "1")
    if options.takes_turns:
        session_options.add_session_config_entry("session.force_spinning_stop", "1")
    if options.unsigned_weights:
        session_options.add_session_config_entry("session.x64quantprecision", "1")
    if options.profile_prefix:
        session_options.enable_profiling, session_options.profile_file_prefix = True, options.profile_prefix
    if options.optimized_path:
        session_options.optimized_model_filepath = options.optimized_path
        session_options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name",
            f"{os.path.basename(options.optimized_path)}.data",
        )
    for library in options.custom_ops:
        try:
            session_options.register_custom_ops_library(os.path.abspath(library))
        except Exception as error:
            raise OpscopeError(f"cannot load custom operators from {library}: {reason(error)}") from None
    return session_options
