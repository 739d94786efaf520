"""Every command on a model of usual size, and on one ten times as large. Prints Markdown."""

import sys
import tempfile
from pathlib import Path

import models
import onnx
from measure import Command, compare, describe_machine, heading, row, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import dynamic_int8

PEER = "the same build by TensorRT alone"
HAS_COSINE = "import sys; sys.exit(b'\\x03Cos' in open(sys.argv[1], 'rb').read())"


def commands(path: Path, folder: Path) -> dict[str, Command]:
    int8, out = folder / f"int8_{path.name}", ["--force", "-o", folder / "out.onnx"]
    onnx.save(dynamic_int8(onnx.load(path), []), int8)
    return {
        "`inspect --show attrs weights --shape-inference`": [
            *("inspect", path, "--show", "attrs", "weights", "--shape-inference")
        ],
        "`view -o FILE.html`": ["view", path, "--force", "-o", folder / "out.html"],
        "`extract`, all layers": ["extract", path, "--module", "*layers.*", *out],
        "`run --outputs '*'`": ["run", path, "--outputs", "*"],
        "`diff` with int8": ["diff", path, int8],
        "`time --runs 5`": ["time", path, "--runs", 5],
        "`reduce`": ["reduce", path, *out, "--", sys.executable, "-S", "-c", HAS_COSINE, "{}"],
        "`check`": ["check", path],
        "`check --target tensorrt`": ["check", path, "--target", "tensorrt"],
        "`build`": ["build", path, "--compute-capability", "8.9", "--force", "-o", folder / "out.engine"],
        PEER: [Path(__file__).with_name("build_with_tensorrt.py"), path, folder / "out.engine"],
    }


if __name__ == "__main__":
    describe_machine("opscope", "onnxruntime", "tensorrt-rtx")
    heading("Llama", "8 layers, 1,900 nodes", "80 layers, 18,000 nodes", "Time", "Memory", "Target")
    with tempfile.TemporaryDirectory() as scratch:
        usual, tenfold = (commands(models.llama(layers), Path(scratch)) for layers in (8, 80))
        for label in usual:
            program = "python" if label == PEER else "opscope"
            small, large = compare([program, *usual[label]], [program, *tenfold[label]], repeats=3)
            growth = large.seconds / small.seconds, large.megabytes / small.megabytes
            row(
                label,
                small,
                large,
                *(f"{ratio:.1f}×" for ratio in growth),
                "" if label == PEER else verdict(max(growth) <= 12, "linear"),
            )
