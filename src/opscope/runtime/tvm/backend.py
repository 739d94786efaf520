"""TVM: Relax from ONNX, compiled for the CPU. It can crash, so it runs in a child process."""

from __future__ import annotations

import atexit
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np
import onnx

from opscope.analysis.cuts import cut_between
from opscope.analysis.roles import Role, find_roles
from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Value
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.saving import to_model_proto
from opscope.runtime.data import Data, type_of
from opscope.runtime.errors import RunError
from opscope.runtime.onnx.backend import BackendOptions, refuse_ort_settings
from opscope.runtime.onnx.runner import Runner

_LONGEST_SHAPE = 8


def check(settings: BackendOptions) -> str:
    refuse_ort_settings(settings)
    try:
        return f"TVM {metadata.version('apache-tvm')} on the CPU"
    except metadata.PackageNotFoundError:
        raise OpscopeError('this back end needs the `tvm` extra: pip install "opscope[tvm]"') from None


def compile_draft(draft: Draft, settings: BackendOptions) -> _Executable:
    return _Executable(read_model(to_model_proto(draft)))


@dataclass(frozen=True, slots=True)
class _Executable:
    model: Model

    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        """TVM's importer loses track of computed shapes, so each run compiles for its own, as constants."""
        graph = self.model.graph
        known = {value: feeds[value.name] for value in graph.inputs}
        if not all(isinstance(held, np.ndarray) and not held.dtype.hasobject for held in known.values()):
            raise RunError("TVM takes only numeric tensors")
        fixed = self._sizes(known)
        known |= fixed
        wanted = [value for value in dict.fromkeys(graph.outputs) if value not in known]
        if wanted:
            cut = cut_between(known, wanted)
            types = {value: value.type for value in (*cut.outputs, *cut.weights)}
            draft = draft_model(self.model, cut, types | {v: type_of(known[v]) for v in cut.inputs}, False)
            proto = to_model_proto(draft)
            for place, value in reversed(list(enumerate(cut.inputs))):
                if value in fixed:
                    proto.graph.initializer.append(
                        onnx.numpy_helper.from_array(fixed[value], proto.graph.input[place].name)
                    )
                    del proto.graph.input[place]
            arrays = [known[value] for value in cut.inputs if value not in fixed]
            known |= dict(zip(wanted, _WORKER.ask(proto.SerializeToString(), arrays)))
        return [known[value] for value in graph.outputs]

    def _sizes(self, known: dict[Value, Data]) -> dict[Value, Data]:
        """Short integer inputs, and the integers that follow from shapes alone, by ONNX Runtime."""
        graph = self.model.graph
        roles = find_roles(graph)
        computed = [value for node in graph.nodes if roles[node] is Role.SHAPE for value in node.writes()]
        found = (
            Runner(self.model, BackendOptions(optimization="disable")).evaluate(computed, known)
            if computed
            else {}
        )
        short = {
            value: held for value, held in known.items() if held.ndim <= 1 and held.size <= _LONGEST_SHAPE
        }
        return {
            v: held
            for v, held in (found | short).items()
            if isinstance(held, np.ndarray) and held.dtype.kind in "ib"
        }


class _Worker:
    """One child for all programs, since importing TVM takes seconds. Only our own messages are pickled."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def ask(self, model: bytes, arrays: list[Data]) -> list[Data]:
        with self._lock:
            if self._process is None:
                command = [sys.executable, "-P", "-m", f"{__name__}_child"]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
            process: Any = self._process
            try:
                pickle.dump((model, arrays), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except BaseException as error:  # after Ctrl-C too, its next answer would be a stale one
                self._stop()
                if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                    raise RunError(f"TVM crashed (status {process.returncode})") from None
                raise
        if isinstance(answer, str):
            raise RunError(answer)
        return list(answer)

    def _stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with suppress(OSError), process:
                process.kill()


_WORKER = _Worker()
