"""Faults in real conversions to TFLite and OpenVINO. Prints Markdown.

Words on the command line select cases, as in `minilm tflite int8`, and then every report is printed.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import data
import models
import numpy as np
import onnx
import other_runtimes
from data import Sample
from measure import describe_machine, heading, row, verdict

import opscope

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
import faults
from support import plain_run

INT8_TOLERANCES = {"resnet18": 0.07, "minilm": 0.25}
MIN_ERROR = 0.4
"""What a fault must do to the outputs, by ONNX Runtime alone, so that it stands out from int8's own error."""
_BOTH = "weight_transposed attribute_changed node_removed"
KINDS = {
    "resnet18": f"{_BOTH} weight_scaled wrong_tensor operator_changed",
    "minilm": f"{_BOTH} vector_changed constant_changed node_inserted",
}


class Fault(NamedTuple):
    name: str
    path: Path
    nodes: list[str]
    """The reference's nodes that may be blamed. Empty for the healthy model."""


def output_of(model: onnx.ModelProto, sample: Sample) -> np.ndarray:
    name = model.graph.output[0].name
    output = plain_run(model, sample, [name])[name]
    return output - output.mean() if name == "logits" else output


def plant(reference: Path, name: str, sample: Sample) -> Iterator[Fault]:
    """For each kind, the first seed that does enough harm."""
    yield Fault("healthy", reference, [])
    original = onnx.load(reference)
    floats, expected = faults.varying_floats(original, sample), output_of(original, sample)
    for kind in KINDS[name].split():
        for seed in range(40):
            model = onnx.load(reference)
            nodes = getattr(faults, kind)(faults.Graph(model, floats), np.random.default_rng([seed, 7]))
            del model.graph.value_info[:]
            if nodes and MIN_ERROR < error_of(expected, output_of(model, sample)) < np.inf:
                path = models.made(
                    f"{name}_{kind}.onnx", lambda path, model=model: onnx.save(model, path, "protobuf")
                )
                names = [node.name.removesuffix(".more") for node in nodes]
                if kind == "node_removed":
                    names += {node.name for node in original.graph.node} - {
                        node.name for node in model.graph.node
                    }
                if kind == "node_inserted":  # it lies between two of the reference's
                    names += [node.name for node in original.graph.node if nodes[0].output[0] in node.input]
                yield Fault(kind, path, names)
                break


def error_of(expected: np.ndarray, actual: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def converted(name: str, fault: Fault, runtime: str, precision: str, samples: Sequence[Sample]) -> Path:
    suffix = {"tflite": "tflite", "openvino": "xml"}[runtime]
    path = models.FOLDER / f"{name}_{fault.name}_{precision}.{suffix}"
    if not path.exists() and precision == "float":
        getattr(other_runtimes, f"to_{runtime}")(fault.path, samples, path)
    elif not path.exists():
        source = converted(name, fault, runtime, "float", samples)
        getattr(other_runtimes, f"to_{runtime}_int8")(source, samples, path)
    return path


def first_divergence(
    reference: onnx.ModelProto, candidate: Path, sample: Sample, tolerance: float
) -> list[str]:
    """The baseline: the first node whose result differs from its namesake's, with the values sorted."""
    actual = other_runtimes.named_tensors(candidate, sample)
    nodes = [node for node in reference.graph.node if node.output[0] in actual]
    expected = plain_run(reference, sample, [node.output[0] for node in nodes])
    for node in nodes:
        ours, theirs = (np.sort(tensors[node.output[0]], None) for tensors in (expected, actual))
        is_comparable = ours.dtype.kind == "f" and ours.size == theirs.size > 1 and ours[0] > -1e4
        if is_comparable and error_of(ours, theirs) > tolerance:
            return [node.name]
    return []


def is_hit(fault: Fault, result: opscope.Blame, candidate: Path) -> bool:
    if not result.culprits:
        return False
    first = result.culprits[0]
    limit = 12 if "ScaledDotProductAttention" in first.ops else 4
    return len(first.reference_nodes) <= limit and not set(fault.nodes).isdisjoint(first.reference_nodes)


def cases() -> Iterator[tuple[str, Path, list[Sample]]]:
    yield "resnet18", models.resnet18(), list(data.photos(8, seed=0))
    passages = data.passages("sentence-transformers/all-MiniLM-L6-v2", 8, 32)
    yield "minilm", models.minilm(), [{**one, "token_type_ids": 0 * one["input_ids"]} for one in passages]


def main(words: set[str]) -> None:
    describe_machine("opscope", "ai-edge-litert", "openvino", "nncf")
    heading(
        "Model", "Conversion", "Healthy", "Faults", "Lead the ranking", "Baseline", "With a reason", "Slowest"
    )
    totals, misses, false_alarms = np.zeros(3, int), [], 0
    for name, reference, samples in cases():
        if words & KINDS.keys() - {name}:
            continue
        planted, proto = list(plant(reference, name, samples[0])), onnx.load(reference)
        for runtime, precision in (
            (runtime, kind) for runtime in ("tflite", "openvino") for kind in ("float", "int8")
        ):
            counts, reasons, slowest, healthy = np.zeros(3, int), 0, 0.0, ""
            for fault in (fault for fault in planted if words <= {name, runtime, precision, fault.name}):
                candidate, tolerance = (
                    converted(name, fault, runtime, precision, samples),
                    INT8_TOLERANCES[name] if precision == "int8" else 0.01,
                )
                start = time.perf_counter()
                result = opscope.blame(reference, candidate, inputs=samples[:2], tolerance=tolerance)
                slowest = max(slowest, time.perf_counter() - start)
                if words:
                    print(f"\n{fault}\n{result}", flush=True)
                if not fault.nodes:
                    healthy = f"{'Match' if result.match else 'MISMATCH'}, {result.error:.2g}"
                    false_alarms += not result.match
                    continue
                hit = is_hit(fault, result, candidate)
                baseline = first_divergence(proto, candidate, samples[0], tolerance)
                counts += [1, hit, not set(fault.nodes).isdisjoint(baseline)]
                reasons += hit and bool(result.culprits[0].reasons)
                if not hit:
                    said = result.culprits[0].reference_nodes if result.culprits else ["nothing"]
                    case = f"{name}, {runtime} {precision}, {fault.name} at `{fault.nodes[0]}`"
                    misses.append(f"{case}: `{said[0]}` in {len(said)}")
            totals += counts
            row(name, f"{runtime}, {precision}", healthy, *counts, reasons, f"{slowest:.0f} s")
    is_met = totals[1] >= 0.9 * totals[0] and not false_alarms
    row("all", "", f"{false_alarms} blamed", *totals, "", verdict(is_met, "90%, none healthy"))
    print(f"\nMissed, with what was named and its segment's size: {'; '.join(misses) or 'none'}.")


if __name__ == "__main__":
    main(set(sys.argv[1:]))
