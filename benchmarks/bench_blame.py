"""`opscope blame` beside Polygraphy, and how it grows with the model. Prints Markdown."""

import sys
import tempfile
from pathlib import Path

import models
import numpy as np
import onnx
from measure import Usage, compare, describe_machine, heading, row, verdict
from polygraphy.json import save_json

import opscope

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import dynamic_int8
from faults import scramble

CULPRIT = "/encoder/layer.0/output/dense/MatMul_quant"


def against_polygraphy(folder: Path) -> None:
    reference, candidate, inputs, saved = (
        models.minilm(),
        models.minilm_int8(),
        folder / "in.json",
        folder / "out.json",
    )
    save_json([models.sentences()], str(inputs))
    mark_all = ["--onnxrt", "--onnx-outputs", "mark", "all", "--load-inputs", inputs]
    ours, first, second = compare(
        ["opscope", "blame", reference, candidate, "--load-inputs", inputs],
        ["polygraphy", "run", reference, *mark_all, "--save-outputs", saved],
        ["polygraphy", "run", candidate, *mark_all, "--load-outputs", saved],
        repeats=3,
    )
    theirs = Usage(first.seconds + second.seconds, max(first.megabytes, second.megabytes))
    result = opscope.blame(
        reference, candidate, load_inputs=inputs, fix=folder / "fixed.onnx", max_restored=1
    )
    worst, faster = result.culprits[0], theirs.seconds / ours.seconds
    heading("Model", "opscope", "Polygraphy's two mark-all commands", "Faster", "Target")
    met = verdict(faster >= 2 and worst.nodes[0] == CULPRIT, "2×, and the right node")
    row("MiniLM against its int8 file", ours, theirs, f"{faster:.1f}×", met)
    print(
        f"\n`{worst.nodes[0]}` has a local error of {worst.local_error:.3f} "
        f"and an effect of {worst.effect:.2f}.\n"
        f"Restoring it takes the error from {result.error:.2f} to {result.fix.error:.2f}."
    )


def with_wrong_weight(model: onnx.ModelProto) -> onnx.ModelProto:
    matrices = [tensor for tensor in model.graph.initializer if tensor.dims[:1] == [128]]
    tensor = matrices[len(matrices) // 2]
    tensor.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * np.float32(3), tensor.name)
    )
    scramble(model)
    return model


def growth(folder: Path) -> None:
    heading("Llama", "8 layers", "80 layers, 18,000 nodes", "Ratio", "Target")
    for label, convert in (
        ("One wrong weight, no names", with_wrong_weight),
        ("Dynamic int8", lambda model: dynamic_int8(model, [])),
    ):
        commands = []
        for layers in (8, 80):
            onnx.save(convert(onnx.load(models.llama(layers))), folder / f"{layers}.onnx")
            commands.append(["opscope", "blame", models.llama(layers), folder / f"{layers}.onnx"])
        small, large = compare(*commands, repeats=3)
        ratio = large.seconds / small.seconds
        row(
            label,
            small,
            large,
            f"{ratio:.1f}×",
            verdict(ratio <= 12 and large.megabytes < 2000, "about 10×, 2 GB"),
        )


if __name__ == "__main__":
    describe_machine("opscope", "polygraphy", "onnxruntime")
    with tempfile.TemporaryDirectory() as scratch:
        against_polygraphy(Path(scratch))
        growth(Path(scratch))
