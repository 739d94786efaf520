"""`opscope diff` beside onnx-diagnostic, and what `time` and `reduce` achieve. Prints Markdown."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import models
import onnx
from measure import compare, describe_machine, heading, row, verdict

import opscope

HELPERS = Path(__file__).parent.parent / "tests" / "helpers"
sys.path.append(str(HELPERS))
from edits import disguised, with_bernoulli  # noqa: E402


def edited(source: Path, folder: Path) -> Path:
    """With one wrong weight and one wrong attribute, and all names and the order scrambled."""
    model = onnx.load(source)
    matrices = [tensor for tensor in model.graph.initializer if len(tensor.dims) == 2]
    matrices[len(matrices) // 3].raw_data = matrices[len(matrices) // 3].raw_data[::-1]
    [node for node in model.graph.node if node.op_type == "Softmax"][-9].attribute[0].i = 2
    onnx.save(disguised(model, random.Random(0))[0], folder / source.name)
    return folder / source.name


def diffs(folder: Path) -> None:
    small, large = ([path, edited(path, folder)] for path in (models.llama(), models.llamas(10)))
    ours, theirs, tenfold = compare(
        ["opscope", "diff", *small],
        ["python", "-m", "onnx_diagnostic", "compare", *small],
        ["opscope", "diff", *large],
        repeats=3,
    )
    found = [len(r.added + r.removed + r.changed) for r in (opscope.diff(*small), opscope.diff(*large))]
    faster, growth = theirs.seconds / ours.seconds, tenfold.seconds / ours.seconds
    heading("Diff, with two edits and no names", "opscope", "onnx-diagnostic", "Edits found", "Target")
    row("18,000 nodes", ours, theirs, found[0], verdict(faster >= 4, f"4× (is {faster:.1f}×)"))
    row("182,000 nodes", tenfold, "not run", found[1], verdict(growth <= 12, f"linear (is {growth:.1f}×)"))


def attributions() -> None:
    heading("Time, with all fusions", "Kernels", "Attributed", "By a join on names", "Target")
    for label, path in (
        ("ResNet-50", models.resnet50()),
        ("MiniLM", models.minilm()),
        ("int8 MiniLM", models.minilm_int8()),
        ("GPT-2", models.gpt2()),
    ):
        result = opscope.time_model(path)
        share = 1 - result.unattributed_ms / result.total_ms
        joined = sum(kernel.ms for kernel in result.kernels if kernel.name in kernel.nodes) / result.total_ms
        row(label, len(result.kernels), f"{share:.1%}", f"{joined:.1%}", verdict(share >= 0.95, "95%"))


def reductions(folder: Path) -> None:
    heading("Reduce MiniLM, with an operator that TensorRT rejects after", "Nodes left", "Runs", "Target")
    for after in (
        "/embeddings/Add",
        "/encoder/layer.3/attention/self/Softmax",
        "/encoder/layer.5/output/Add",
    ):
        onnx.save(with_bernoulli(onnx.load(models.minilm()), after), folder / "planted.onnx")
        words = ["reduce", folder / "planted.onnx", "-o", folder / "small.onnx", "--force", "--json", "--"]
        parse = [sys.executable, HELPERS / "parse_with_tensorrt.py", "{}"]
        result = json.loads(subprocess.check_output([sys.executable, "-m", "opscope", *words, *parse]))
        met = "planted" in result["nodes"] and len(result["nodes"]) <= 3 and result["runs"] <= 30
        row(f"`{after}`", len(result["nodes"]), result["runs"], verdict(met, "3 nodes, 30 runs"))


if __name__ == "__main__":
    describe_machine("opscope", "onnx-diagnostic", "onnxruntime", "tensorrt-rtx")
    with tempfile.TemporaryDirectory() as scratch:
        diffs(Path(scratch))
        attributions()
        reductions(Path(scratch))
