"""Blame's time and memory at scale, start-up times, and `time A B`. Prints Markdown."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import models
import numpy as np
import onnx
from bench_blame import with_wrong_weight
from bench_everyday import edited
from bench_repair import GPT2, converted
from conversions import dynamic_int8
from measure import FIRST_RELEASE, compare, describe_machine, heading, opscope_at, row, run_once, verdict

import opscope

CAP = 4 * 10**9
_CAPPED = f"""import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_AS, ({CAP}, {CAP}))
sys.stdout = open(sys.argv.pop(1), "w")
runpy.run_module("opscope", run_name="__main__")"""


def beside_the_first_release(folder: Path) -> None:
    old, new = opscope_at(FIRST_RELEASE, folder), opscope_at(None, folder)
    onnx.save(with_wrong_weight(onnx.load(models.llama())), folder / "wrong.onnx")
    heading("Command", "opscope", f"At {FIRST_RELEASE}", "Faster", "Target")
    for title, words, more, goal in (
        ("`blame`, 18,000 nodes, one wrong weight", ["blame", models.llama(), folder / "wrong.onnx"], [], 2),
        ("`inspect --shape-inference`, MiniLM", ["inspect", models.minilm(), "--shape-inference"], [], 1.2),
        ("`check --no-run`, MiniLM", ["check", models.minilm()], ["--no-run"], 1.2),
        ("`check`, which now also loads and runs it", ["check", models.minilm()], [], 1.2),
    ):
        ours, theirs = compare([*new, *words, *more], [*old, *words], repeats=3)
        ratio = theirs.seconds / ours.seconds
        row(title, ours, theirs, f"{ratio:.1f}×", verdict(ratio >= goal, f"{goal}×"))


def headlines(folder: Path) -> None:
    """The README's jobs. A peer is the same for both, so its ratio has fallen only if a job is slower."""
    old, new = opscope_at(FIRST_RELEASE, folder), opscope_at(None, folder)
    kokoro, llama, inputs = models.kokoro(), models.llama(), folder / "inputs.npz"
    tensor = next(node.outputs[0].name for node in opscope.load(kokoro).graph.nodes if node.op == "Softmax")
    np.savez(inputs, **models.sentences())
    heading("The README's job", "opscope", f"At {FIRST_RELEASE}", "Faster", "Target")
    for title, words in {
        "Inspect Kokoro": ["inspect", kokoro],
        "Inspect the Llama": ["inspect", llama],
        "Cut Kokoro": ["extract", kokoro, "--outputs", tensor, "-o", folder / "cut.onnx", "--force"],
        "Blame MiniLM's int8 file": ["blame", models.minilm(), models.minilm_int8(), "--load-inputs", inputs],
        "Diff the Llama": ["diff", llama, edited(llama, folder)],
    }.items():
        ours, theirs = compare([*new, *words], [*old, *words], repeats=15)
        ratio = theirs.seconds / ours.seconds
        row(title, ours, theirs, f"{ratio:.2f}×", verdict(ratio >= 1, "no slower"))


def memory(folder: Path) -> None:
    reference = models.gpt2(GPT2)
    candidate = converted(reference, "int8", dynamic_int8)
    weights = (reference.stat().st_size + candidate.stat().st_size) / 1e6
    heading("Blame's memory", "opscope", "Target")
    for budget in (1000, 200):
        usage = run_once(["opscope", "blame", reference, candidate, "--memory-budget", budget])
        target = verdict(usage.megabytes <= weights + budget, f"{weights:.0f} MB of weights + {budget:,}")
        row(f"distilgpt2 against int8, `--memory-budget {budget}`", usage, target)

    good, bad = models.large_decoder(folder)
    usage = run_once(["python", "-c", _CAPPED, folder / "out.json", "blame", good, bad, "--json"])
    culprits = json.loads((folder / "out.json").read_text()).get("culprits", [])
    is_right = [culprit["nodes"] for culprit in culprits] == [["/layers.20/down"]]
    size = (folder / "weights").stat().st_size / 1e9
    row(f"A decoder of {size:.1f} GB, in 4 GB of address space", usage, verdict(is_right, "the right node"))
    plain = (
        f"{_CAPPED.partition('sys.stdout')[0]}import onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    )
    status = subprocess.run([sys.executable, "-c", plain, good], capture_output=True, check=False).returncode
    row("ONNX Runtime alone, likewise", "cannot load it" if status else "loads it", "")


def in_turns(folder: Path) -> None:
    heading("`time A B`, 5 times", "Faster", "Noise", "Slower", "Target")
    copy = shutil.copy(models.minilm(), folder / "copy.onnx")
    pairs = {"MiniLM and a copy": (models.minilm(), copy, "noise")}
    pairs["Llama of 7 layers and of 8"] = (models.llama(7), models.llama(8), "slower")
    for title, (a, b, truth) in pairs.items():
        found = [opscope.compare_times(a, b, input_shapes="input_ids:1x32").verdict for _ in range(5)]
        counts = [found.count(word) for word in ("faster", "noise", "slower")]
        row(title, *counts, verdict(found.count(truth) == 5, f"all {truth}"))


if __name__ == "__main__":
    describe_machine("opscope", "onnxruntime", "ml_dtypes")
    for part in (beside_the_first_release, headlines, memory, in_turns):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
