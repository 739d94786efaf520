"""Folding constants beside the peers, and check on mutants of working models. Prints Markdown.

Words on the command line select the parts: folding, mutants.
"""

from __future__ import annotations

import json
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
from measure import FIRST_RELEASE, compare, describe_machine, heading, opscope_at, printed_by, row, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))

MUTANTS = range(1000, 1500)
"""The tests, on which check was developed, use lower seeds."""
TOKENS = np.array([[1, 45, 87, 12, 99, 150, 33, 20, 64, 71, 18, 102, 2]])
FEEDS = {
    "Piper": {"input": TOKENS, "input_lengths": np.array([13]), "scales": np.float32([0, 1, 0])},  # no noise
    "Kokoro": {"input_ids": TOKENS, "style": np.full((1, 256), 0.01, np.float32), "speed": np.float32([1])},
}
ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2])
"""
FINDINGS_OF_FOLDER = """
import json, pathlib, sys
sys.path.insert(0, sys.argv[1])
import opscope
def kinds(path):
    try:
        return [finding.kind for finding in opscope.check(path).findings]
    except opscope.OpscopeError:
        return ["refused"]
print(json.dumps({path.stem: kinds(path) for path in pathlib.Path(sys.argv[2]).glob("*.onnx")}))
"""


def output_of(model: Path, feeds: dict[str, np.ndarray]) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, feeds)[0]


def folding(folder: Path) -> None:
    heading("Folding", "Tool", "Nodes", "Size", "Error", "Made in", "Target")
    for name, source in (("Piper", models.piper()), ("Kokoro", models.kokoro())):
        results = [folder / f"{number}.onnx" for number in range(4)]
        commands = {
            "opscope, with its proof": ["opscope", "edit", source, "--fold-constants", "--force", "-o"],
            "Polygraphy": ["polygraphy", "surgeon", "sanitize", source, "--fold-constants", "-o"],
            "onnxslim": ["onnxslim", source],
            "onnxscript's optimizer": ["python", "-c", ONNXSCRIPT, source],
        }
        with chdir(folder):  # Polygraphy leaves files there
            usages = compare(*([*words, path] for words, path in zip(commands.values(), results)), repeats=1)
        counts = [len(onnx.load(path).graph.node) for path in (source, *results)]
        speed, memory = usages[1].seconds / usages[0].seconds, usages[0].megabytes / usages[1].megabytes
        target = verdict(counts[1] <= counts[2] and speed >= 3 and memory <= 0.5, "3×, 50%, no more nodes")
        targets = [f"{speed:.1f}× as fast, in {memory:.0%} of the memory. {target}", "", "", ""]
        expected = output_of(source, FEEDS[name])
        row(name, "", f"{counts[0]:,}", f"{source.stat().st_size / 1e6:.0f} MB", "", "", "")
        for tool, path, count, usage, text in zip(commands, results, counts[1:], usages, targets):
            error = np.linalg.norm(output_of(path, FEEDS[name]) - expected) / np.linalg.norm(expected)
            row("", tool, f"{count:,}", f"{path.stat().st_size / 1e6:.0f} MB", f"{error:.1g}", usage, text)


def mutated(folder: Path) -> None:
    from mutants import HARMLESS, mutants

    (files := folder / "mutants").mkdir()
    made = dict(zip(map(str, MUTANTS), mutants(MUTANTS)))
    for seed, mutant in made.items():
        onnx.save(mutant.model, files / f"{seed}.onnx")
    refused = {seed for seed, mutant in made.items() if mutant.refused_by}
    found = {}
    for commit in (None, FIRST_RELEASE):
        source = opscope_at(commit, folder)[-1]
        kinds = json.loads(printed_by(["python", "-c", FINDINGS_OF_FOLDER, source, files]))
        found[commit] = {seed for seed in refused if set(kinds[seed]) - set(HARMLESS)}

    heading("Mutation", "Refused by an oracle", "Found", f"At {FIRST_RELEASE}", "Target")
    columns = [Counter(made[seed].kind for seed in seeds) for seeds in (refused, *found.values())]
    for kind in sorted(columns[0]):
        row(kind.replace("_", " "), *(counts[kind] for counts in columns), "")
    shares = [f"{len(seeds)} ({len(seeds) / len(refused):.1%})" for seeds in found.values()]
    row("all", len(refused), *shares, verdict(len(found[None]) >= 0.98 * len(refused), "98%"))
    missed = [f"`{made[seed].description}`" for seed in sorted(refused - found[None])]
    print(f"\nMissed: {'; '.join(missed) or 'none'}.")


if __name__ == "__main__":
    describe_machine("opscope", "onnxruntime", "polygraphy", "onnxslim", "onnxscript")
    for word, part in (("folding", folding), ("mutants", mutated)):
        if word in (sys.argv[1:] or [word]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
