"""What a verdict costs: on a data set beside plain ONNX Runtime, and on a Match. Prints Markdown."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import models
import numpy as np
import onnx
from measure import compare, describe_machine, heading, row, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import dynamic_int8

FIRST_RELEASE = "97cbce0"
"""Its verdict ran one generated sample, once."""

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

SUBJECTS = ["the film", "this sequel", "the cast", "her debut", "the script", "the score", "its ending"]
VERBS = ["is", "seems", "turns out to be", "is not always", "is never quite", "tries hard to be"]
QUALITIES = [
    "dull",
    "charming",
    "long",
    "clever",
    "loud",
    "familiar",
    "strange",
    "honest",
    "thin",
    "warm",
    "modest",
    "bleak",
    "slick",
    "odd",
]
JOINS = [", but", ", and", ", although", ", yet somehow", "; still ,"]


def write_reviews(folder: Path, count: int) -> None:
    """Made-up reviews, many of them of mixed opinion, so that some labels are close calls."""
    from tokenizers import BertWordPieceTokenizer

    tokenizer = BertWordPieceTokenizer(str(models.from_hub(models.SST2, "vocab.txt")))
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        clauses = [
            " ".join(random.choice(words) for words in (SUBJECTS, VERBS, QUALITIES))
            for _ in range(random.integers(2, 5))
        ]
        text = clauses[0] + "".join(f"{random.choice(JOINS)} {clause}" for clause in clauses[1:])
        ids = np.array([tokenizer.encode(f"{text} .").ids])
        np.savez(folder / f"{number:04}.npz", input_ids=ids, attention_mask=np.ones_like(ids))


def printed_by(command: list[object]) -> str:
    program = Path(sys.executable).with_name(str(command[0]))
    return subprocess.run(
        [program, *map(str, command[1:])], capture_output=True, text=True, check=False
    ).stdout


def data_set(folder: Path) -> None:
    reference = models.sst2()
    candidate = models.made(
        "sst2_int8.onnx",
        lambda path: onnx.save(dynamic_int8(onnx.load(reference), [], signed=True), path, "protobuf"),
    )
    for count in (10, 1000):
        write_reviews(folder / str(count), count)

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
    repository = Path(__file__).parent.parent
    archive = subprocess.check_output(["git", "-C", repository, "archive", FIRST_RELEASE, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    start = "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); "
    start += "runpy.run_module('opscope', run_name='__main__')"
    arguments = ["blame", models.minilm(), models.minilm()]
    now, before = compare(
        *(["python", "-c", start, root / "src", *arguments] for root in (repository, folder))
    )
    ratio = now.seconds / before.seconds
    heading("A default Match", "opscope", f"One sample, one way (at {FIRST_RELEASE})", "Ratio", "Target")
    row("MiniLM", now, before, f"{ratio:.1f}×", verdict(ratio <= 3, "3×"))


if __name__ == "__main__":
    describe_machine("opscope", "onnxruntime")
    with tempfile.TemporaryDirectory() as scratch:
        data_set(Path(scratch))
        default_match(Path(scratch))
