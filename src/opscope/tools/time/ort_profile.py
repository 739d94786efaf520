"""Reading the JSON that ONNX Runtime's profiler writes."""

from __future__ import annotations

import json
import math
import statistics
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

from opscope.base.errors import MALFORMED, OpscopeError, describe_malformed
from opscope.tools.time.result import Measured

_SUFFIX = "_kernel_time"


@dataclass(slots=True)
class _Event:
    kernel: tuple[str, str]
    thread: str
    start: float
    end: float
    own: float


def read_ort_profile(text: str, origin: str, warmup: int = 1, is_one_sample: bool = False) -> list[Measured]:
    """The first `warmup` runs are left out, if there are more. One sample gives medians, several means."""
    try:
        listed = json.loads(text)
        listed = listed["traceEvents"] if isinstance(listed, dict) else listed
        runs = sorted(float(entry["ts"]) for entry in listed if entry.get("name") == "model_run")
        events = [
            _Event(
                (entry["name"].removesuffix(_SUFFIX), str(entry["args"]["op_name"])),
                str(entry.get("tid")),
                start,
                start + length,
                length,
            )
            for entry in listed
            if entry.get("cat") == "Node" and entry["name"].endswith(_SUFFIX)
            for start, length in [(float(entry["ts"]), float(entry["dur"]))]
        ]
        if not all(math.isfinite(event.end) for event in events):
            raise ValueError("a time is not finite")
    except MALFORMED as error:
        raise OpscopeError(
            f"{origin} is neither ONNX Runtime's profile nor trtexec's: {describe_malformed(error)}"
        ) from None
    _subtract_nested(events)
    first = warmup if len(runs) > warmup else 0
    count = max(1, len(runs) - first)
    times: dict[tuple[str, str], list[float]] = {}
    calls: Counter[tuple[str, str]] = Counter()
    for event in events:
        if (run := max(0, bisect_right(runs, event.start) - 1) - first) >= 0:
            if event.kernel not in times:
                times[event.kernel] = [0.0] * count
            times[event.kernel][run] += event.own / 1000
            calls[event.kernel] += 1
    middle = statistics.median if is_one_sample else statistics.fmean
    return [Measured(*kernel, middle(each), calls[kernel] / count) for kernel, each in times.items()]


def _subtract_nested(events: list[_Event]) -> None:
    """An If's or a Loop's time includes that of the kernels inside it. It is logged after them."""
    finished: dict[str, list[_Event]] = {}
    for event in sorted(events, key=lambda event: event.end):
        before = finished.setdefault(event.thread, [])
        while before and before[-1].start >= event.start:
            inner = before.pop()
            event.own = max(0, event.own - (inner.end - inner.start))
        before.append(event)
