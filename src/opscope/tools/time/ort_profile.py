"""Reading the JSON that ONNX Runtime's profiler writes, which is in Chrome's trace event format."""

from __future__ import annotations

import json
import math
import statistics
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

from opscope.base.errors import MALFORMED_ERRORS, OpscopeError, describe_malformed
from opscope.base.progress import Warn
from opscope.tools.time.kernel import ProfiledKernel

_KERNEL_SUFFIX = "_kernel_time"
_GPU_PROVIDERS = ("CUDAExecutionProvider", "ROCMExecutionProvider")

_KernelKey = tuple[str, str]
"""A kernel's name and operator."""


@dataclass(slots=True)
class _Event:
    """One call of a kernel. Times are in microseconds."""

    kernel: _KernelKey
    thread: str
    start: float
    end: float
    self_time: float
    """The duration without that of the kernels that ran inside it."""
    is_on_gpu: bool = False
    """Then the host only launches the work, and its time says little."""
    device_time: float = 0
    """Of what it has launched, if the profile has that."""


def read_ort_profile(
    text: str, file_name: str, warn: Warn, warmup: int = 1, use_median: bool = False
) -> list[ProfiledKernel]:
    """Each kernel's time in one run, not yet traced to nodes.

    Args:
        text: The profile.
        file_name: What to call it in an error.
        warn: Is told if the profile lacks a GPU's times.
        warmup: How many runs to leave out at the start, provided that any are left.
        use_median: Take the median over the runs, and not the mean. It suits runs of one and the same sample.
    """
    try:
        run_starts, events = _parse_trace(text)
    except MALFORMED_ERRORS as error:
        raise OpscopeError(
            f"{file_name} is neither ONNX Runtime's profile nor trtexec's: {describe_malformed(error)}"
        ) from None
    _subtract_nested_times(events)
    if any(event.device_time for event in events):
        for event in events:
            if event.is_on_gpu:
                event.self_time = event.device_time
    elif any(event.is_on_gpu for event in events):
        warn(
            "the profile has no times from the GPU, so a node's time is only that of launching it. "
            "They take an ONNX Runtime that is built with --enable_cuda_profiling, and CUPTI's library"
        )

    skipped_runs = warmup if len(run_starts) > warmup else 0
    run_count = max(1, len(run_starts) - skipped_runs)
    ms_per_run: dict[_KernelKey, list[float]] = {}
    calls: Counter[_KernelKey] = Counter()
    for event in events:
        run = max(0, bisect_right(run_starts, event.start) - 1)
        if run < skipped_runs:
            continue
        if event.kernel not in ms_per_run:
            ms_per_run[event.kernel] = [0.0] * run_count
        ms_per_run[event.kernel][run - skipped_runs] += event.self_time / 1000
        calls[event.kernel] += 1

    average = statistics.median if use_median else statistics.fmean
    return [
        ProfiledKernel(name, op, ms=average(times), calls=calls[name, op] / run_count)
        for (name, op), times in ms_per_run.items()
    ]


def _parse_trace(text: str) -> tuple[list[float], list[_Event]]:
    """The times at which the runs start, in order, and the calls of kernels."""
    entries = json.loads(text)
    if isinstance(entries, dict):
        entries = entries["traceEvents"]
    run_starts = sorted(float(entry["ts"]) for entry in entries if entry.get("name") == "model_run")
    events: list[_Event] = []
    latest_by_name: dict[str, _Event] = {}
    for entry in entries:
        if entry.get("cat") == "Node" and entry["name"].endswith(_KERNEL_SUFFIX):
            start, duration = float(entry["ts"]), float(entry["dur"])
            kernel = (entry["name"].removesuffix(_KERNEL_SUFFIX), str(entry["args"]["op_name"]))
            is_on_gpu = entry["args"].get("provider") in _GPU_PROVIDERS
            events.append(_Event(kernel, str(entry.get("tid")), start, start + duration, duration, is_on_gpu))
            latest_by_name[entry["name"]] = events[-1]
        elif entry.get("cat") == "Kernel" and events:
            # It is written after the call that has launched it, whenever the device got round to it.
            parent = latest_by_name.get(entry.get("args", {}).get("parent_name", ""), events[-1])
            parent.device_time += float(entry["dur"])
    if not all(math.isfinite(event.end + event.device_time) for event in events):
        raise ValueError("a time is not finite")
    return run_starts, events


def _subtract_nested_times(events: list[_Event]) -> None:
    """Take out of each If's or Loop's time that of the kernels inside it, which are logged before it."""
    finished_by_thread: dict[str, list[_Event]] = {}
    for event in sorted(events, key=lambda event: event.end):
        finished = finished_by_thread.setdefault(event.thread, [])
        while finished and finished[-1].start >= event.start:
            inner = finished.pop()
            event.self_time = max(0, event.self_time - (inner.end - inner.start))
        finished.append(event)
