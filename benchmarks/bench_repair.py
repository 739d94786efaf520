"""Repairs of real models beside the peers, judged without opscope on samples that it never saw.

Prints Markdown. Words on the command line select cases: distilbert, t5, distilgpt2, resnet.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import data
import models
import numpy as np
import onnx
import onnxruntime
from data import Sample
from measure import FIRST_RELEASE, Usage, describe_machine, heading, opscope_at, row, run_once, verdict
from onnx.reference import ReferenceEvaluator

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import float16, four_bit

PEER_SECONDS = 240
PEERS = Path(__file__).with_name("repair_peers.py")
T5, GPT2 = "google/flan-t5-small", "distilbert/distilgpt2"


def quantized(reference: Path, samples: Sequence[Sample]) -> Path:
    """By `quantize_static` with its defaults."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        rest = iter(samples)

        def get_next(self) -> Sample | None:
            return next(self.rest, None)

    return models.made(f"{reference.stem}_qdq.onnx", lambda path: quantize_static(reference, path, Reader()))


def converted(reference: Path, name: str, convert: Callable) -> Path:
    return models.made(
        f"{reference.stem}_{name}.onnx",
        lambda path: onnx.save(convert(onnx.load(reference), []), path, "protobuf"),
    )


def labels_of(model: Path, samples: Sequence[Sample]) -> tuple[np.ndarray, float]:
    """By ONNX Runtime alone. Also the milliseconds for a sample."""
    session = onnxruntime.InferenceSession(model)
    start = time.perf_counter()
    labels = np.concatenate([session.run(None, sample)[0].argmax(-1).ravel() for sample in samples])
    return labels, 1000 * (time.perf_counter() - start) / len(samples)


def megabytes(model: Path) -> float:
    return model.stat().st_size / 1e6


class LabelTable:
    """A table of models by the share of the reference's labels that they keep."""

    def __init__(self, title: str, reference: Path, candidate: Path, unseen: Sequence[Sample]) -> None:
        self.unseen = unseen
        self.expected, milliseconds = labels_of(reference, unseen)
        heading(title, f"Kept of {len(self.expected):,} labels", "Size", "A sample", "Made in", "Target")
        row("Float", "", f"{megabytes(reference):.1f} MB", f"{milliseconds:.0f} ms", "", "")
        self.add("As quantized", candidate)

    def add(
        self, name: str, model: Path, usage: object = "", target: Callable[[float], str] = lambda _: ""
    ) -> None:
        labels, milliseconds = labels_of(model, self.unseen)
        kept = float(np.mean(labels == self.expected))
        row(name, f"{kept:.1%}", f"{megabytes(model):.1f} MB", f"{milliseconds:.0f} ms", usage, target(kept))


def repair(output: Path, *arguments: object) -> Usage:
    return run_once(["opscope", "repair", *arguments, "-o", output])


def run_peer(tool: str, reference: Path, samples: Path, output: Path) -> Usage | str:
    """What it took, or else why there is no model."""
    try:
        usage = run_once(["python", PEERS, tool, reference, samples, output], PEER_SECONDS)
    except SystemExit as failure:
        print(failure, file=sys.stderr)
        return "stops with an error"
    return usage if output.exists() else f"no model within {PEER_SECONDS} s"


def distilbert(folder: Path) -> None:
    reviews = list(data.reviews(1100))
    reference, samples = models.sst2(), data.write(folder / "reviews", reviews[:100])
    candidate, result, peers = quantized(reference, reviews[:100]), folder / "ours.onnx", folder / "nncf.onnx"
    usage = repair(
        result, reference, candidate, "--load-inputs", samples, "--metric", "top1", "--tolerance", 0.01
    )
    peer = run_peer("nncf", reference, samples, peers)
    is_cheap = (
        megabytes(result) <= 72
        and usage.megabytes <= 2000
        and (isinstance(peer, str) or usage.seconds < peer.seconds)
    )
    table = LabelTable("DistilBERT SST-2, QDQ", reference, candidate, reviews[100:])
    table.add(
        "opscope",
        result,
        usage,
        lambda kept: verdict(kept >= 0.99 and is_cheap, "99%, 72 MB, 2 GB, before NNCF"),
    )
    if isinstance(peer, Usage):
        table.add("NNCF's accuracy control", peers, peer)
    else:
        row("NNCF's accuracy control", "", "", "", peer, "")


def distilgpt2(folder: Path) -> None:
    reference, result = models.gpt2(GPT2), folder / "ours.onnx"
    candidate, samples = (
        converted(reference, "4bit", four_bit),
        data.write(folder / "text", data.passages(GPT2, 32, 32)),
    )
    usage = repair(
        result, reference, candidate, "--load-inputs", samples, "--metric", "top1", "--tolerance", 0.2
    )
    table = LabelTable(
        "distilgpt2, 4 bits", reference, candidate, list(data.passages(GPT2, 100, 32, skip=32))
    )
    table.add("opscope", result, usage, lambda kept: verdict(kept >= 0.8, "80%"))


def resnet(folder: Path) -> None:
    reference, photos, result = models.resnet50(), list(data.photos(48, seed=0)), folder / "ours.onnx"
    candidate, samples = quantized(reference, photos), data.write(folder / "photos", photos)
    usage = repair(
        result, reference, candidate, "--load-inputs", samples, "--metric", "top1", "--tolerance", 0.1
    )
    table = LabelTable("ResNet-50, QDQ", reference, candidate, list(data.photos(200, seed=1)))
    table.add("opscope", result, usage, lambda kept: verdict(kept >= 0.9, "90%"))


def t5(folder: Path) -> None:
    reference, samples = models.t5_encoder(), data.write(folder / "text", data.passages(T5, 16, 24))
    candidate = converted(reference, "fp16", float16)
    ours, old, peers = (folder / f"{name}.onnx" for name in ("ours", "old", "peer"))
    usage = repair(ours, reference, "--to", "float16", "--load-inputs", samples)
    # That release keeps every sample's tensors, and its time grows with them. So it gets only four.
    few = sorted(samples.iterdir())[:4]
    fix = ["blame", reference, candidate, "--load-inputs", *few, "--fix", "-o", old]
    old_usage = run_once([*opscope_at(FIRST_RELEASE, folder), *fix])
    peer = run_peer("auto_float16", reference, samples, peers)

    session = onnxruntime.InferenceSession(reference)
    unseen = [list(data.passages(T5, 3, length, skip=16)) for length in (24, 96)]

    def errors(model: Path) -> list[float]:
        """In numpy's float16, at each length."""
        evaluator, worst = ReferenceEvaluator(str(model)), []
        for group in unseen:
            with np.errstate(all="ignore"):
                pairs = [(session.run(None, one)[0], evaluator.run(None, one)[0]) for one in group]
            worst.append(
                np.max([np.linalg.norm(found - exact) / np.linalg.norm(exact) for exact, found in pairs])
            )
        return worst

    def add(name: str, model: Path, made_in: object = "", is_ours: bool = False) -> None:
        found, share = errors(model), megabytes(model) / megabytes(reference)
        is_cheap = share <= 0.58 and usage.megabytes <= 2000 and 2 * usage.seconds <= old_usage.seconds
        target = verdict(np.max(found) <= 0.01 and is_cheap, "0.01, 58%, 2 GB, 2× --fix") if is_ours else ""
        row(name, *(f"{error:.2g}" for error in found), f"{share:.0%}", made_in, target)

    heading("flan-t5-small's encoder, float16", "Error", "At 4× the length", "Size", "Made in", "Target")
    add("ONNX Runtime's converter", candidate)
    add("opscope", ours, usage, is_ours=True)
    add(f"`blame --fix` at {FIRST_RELEASE}", old, old_usage)
    if isinstance(peer, Usage):
        add("`auto_convert_mixed_precision`", peers, peer)
    else:
        row("`auto_convert_mixed_precision`", "", "", "", peer, "")


if __name__ == "__main__":
    os.environ["NNCF_CI"] = "1"  # turns its telemetry off
    describe_machine("opscope", "onnxruntime", "nncf", "onnxconverter-common")
    for case in (distilbert, t5, distilgpt2, resnet):
        if case.__name__ in (sys.argv[1:] or [case.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                case(Path(scratch))
