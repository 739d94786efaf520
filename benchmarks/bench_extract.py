"""`opscope extract` beside Polygraphy, and a model above 2 GB cut and run. Prints Markdown."""

import tempfile
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
from measure import compare, describe_machine, heading, row, run_once, verdict

import opscope


def against_polygraphy(folder: Path) -> None:
    heading("Cut at the first Softmax", "opscope", "Polygraphy", "Faster", "Memory", "Target")
    for label, path, has_target in (("Kokoro", models.kokoro(), True), ("GPT-2", models.gpt2(), False)):
        tensor = next(node.outputs[0].name for node in opscope.load(path).graph.nodes if node.op == "Softmax")
        ours, theirs = compare(
            ["opscope", "extract", path, "--outputs", tensor, "-o", folder / "ours.onnx", "--force"],
            [
                "polygraphy",
                "surgeon",
                "extract",
                path,
                "--outputs",
                f"{tensor}:auto",
                "-o",
                folder / "theirs.onnx",
            ],
            repeats=5,
        )
        onnx.checker.check_model(folder / "ours.onnx")
        faster, smaller = theirs.seconds / ours.seconds, theirs.megabytes / ours.megabytes
        target = verdict(faster >= 2 and smaller >= 4, "2×, 1/4") if has_target else "none"
        row(label, ours, theirs, f"{faster:.1f}×", f"1/{smaller:.1f}", target)


def above_two_gigabytes(folder: Path) -> None:
    path, head, tail = models.perceptron(7000, external=True), folder / "head.onnx", folder / "tail.onnx"
    first, middle, last = (folder / f"{name}.npz" for name in ("first", "middle", "last"))
    heading("3.1 GB model", "Written", "opscope")
    for label, words, out in (
        ("Cut 13 of 16 layers", "--outputs", head),
        ("Cut the other 3", "--inputs", tail),
    ):
        usage = run_once(["opscope", "extract", path, words, "h13", "-o", out])
        row(label, f"{sum(file.stat().st_size for file in folder.glob(f'{out.name}*')) / 1e6:,.0f} MB", usage)
    row(
        "Run the first part",
        "",
        run_once(["opscope", "run", head, "--save-inputs", first, "--save-outputs", middle]),
    )
    row(
        "Run the second",
        "",
        run_once(["opscope", "run", tail, "--load-inputs", middle, "--save-outputs", last]),
    )
    (whole,) = onnxruntime.InferenceSession(path).run(None, dict(np.load(first)))
    difference = np.abs(whole - np.load(last)["h16"]).max()
    print(
        f"\nLargest difference from ONNX Runtime on the whole model: {difference:g} "
        f"({verdict(difference < 1e-5, 'equal')})"
    )


def runs_with_no_arguments() -> None:
    heading("`opscope run` with no arguments", "opscope")
    for label, path in (("MiniLM", models.minilm()), ("GPT-2", models.gpt2()), ("Kokoro", models.kokoro())):
        row(label, *compare(["opscope", "run", path], repeats=3))


if __name__ == "__main__":
    describe_machine("opscope", "polygraphy", "onnx-graphsurgeon", "onnxruntime")
    with tempfile.TemporaryDirectory() as scratch:
        against_polygraphy(Path(scratch))
        above_two_gigabytes(Path(scratch))
    runs_with_no_arguments()
