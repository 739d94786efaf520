"""What a verdict costs: on a data set beside plain ONNX Runtime, and on a Match. Prints Markdown."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

import data
import models
import onnx
from measure import FIRST_RELEASE, compare, describe_machine, heading, opscope_at, printed_by, row, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import dynamic_int8

PLAIN_RUNS = """
import glob, sys
import numpy as np, onnxruntime
labels = []
for path in sys.argv[1:3]:
    session = onnxruntime.InferenceSession(path)
    files = sorted(glob.glob(sys.argv[3] + "/*.npz"))
    labels.append([session.run(None, dict(np.load(file)))[0].argmax() for file in files])
    del session
print(np.mean(np.not_equal(*labels)))
"""


def data_set(folder: Path) -> None:
    reference = models.sst2()
    candidate = models.made(
        "sst2_int8.onnx",
        lambda path: onnx.save(dynamic_int8(onnx.load(reference), [], signed=True), path, "protobuf"),
    )
    for count in (10, 1000):
        data.write(folder / str(count), data.reviews(count))

    def blame(count: int, *flags: str) -> list[object]:
        samples = folder / str(count)
        return [
            "opscope",
            "blame",
            reference,
            candidate,
            "--load-inputs",
            samples,
            "--metric",
            "top1",
            *flags,
        ]

    plain = ["python", "-c", PLAIN_RUNS, reference, candidate, folder / "1000"]
    expected = float(printed_by(plain))
    found = json.loads(printed_by(blame(1000, "--verdict-only", "--json")))["error"]
    few, many, plain_usage = compare(
        blame(10, "--verdict-only"), blame(1000, "--verdict-only"), plain, repeats=3
    )
    few_searched, many_searched = compare(blame(10), blame(1000), repeats=1)
    slower = many.seconds / plain_usage.seconds
    heading("DistilBERT SST-2 against dynamic int8", "opscope", "Beside", "Ratio", "Target")
    is_equal = verdict(abs(found - expected) < 1e-9, "equal")
    row(
        "Changed labels in 1,000 samples", f"{found:.1%}", f"plain ONNX Runtime: {expected:.1%}", "", is_equal
    )
    row(
        "The verdict on 1,000",
        many,
        f"plain runs: {plain_usage}",
        f"{slower:.2f}× the time",
        verdict(slower <= 1.3, "1.3×"),
    )
    for label, small, large in (("The same", few, many), ("With the search", few_searched, many_searched)):
        larger = large.megabytes / small.megabytes
        row(label, large, f"10 samples: {small}", f"{larger:.2f}× the memory", verdict(larger <= 1.3, "1.3×"))


def default_match(folder: Path) -> None:
    arguments = ["blame", models.minilm(), models.minilm()]
    now, before = compare(
        [*opscope_at(None, folder), *arguments], [*opscope_at(FIRST_RELEASE, folder), *arguments]
    )
    ratio = now.seconds / before.seconds
    heading("A default Match", "opscope", f"One sample, one way (at {FIRST_RELEASE})", "Ratio", "Target")
    row("MiniLM", now, before, f"{ratio:.1f}×", verdict(ratio <= 3, "3×"))


if __name__ == "__main__":
    describe_machine("opscope", "onnxruntime")
    with tempfile.TemporaryDirectory() as scratch:
        data_set(Path(scratch))
        default_match(Path(scratch))
