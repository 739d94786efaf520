"""How often `opscope blame` finds a planted fault, beside a baseline. Prints Markdown.

Name models to run only those. $SEED plants other faults.
"""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import baseline
import models
import numpy as np
import onnx
from baseline import EXACT, FALSE_ALARM, FALSE_MATCH, HALF, INTEGERS, LARGEST_SEGMENT, MISS, RIGHT
from measure import describe_machine, heading, row, verdict

import opscope

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import CONVERSIONS, copied
from faults import FAULTS, plant, scramble, varying_floats
from support import plain_run

TOLERANCES = {"fp32": EXACT, "fused": EXACT, "fp16": HALF}
"""By conversion. The others are to integers."""
PAIRS = 3
SALT = os.environ.get("SEED", "0")


@dataclass
class Trial:
    model: str
    conversion: str
    kind: str | None
    """The fault's. None for the healthy conversion."""
    scrambled: bool
    outcome: str
    baseline_outcome: str
    remark: str = ""


def subjects() -> Iterator[tuple[str, Path, dict[str, np.ndarray]]]:
    random = np.random.default_rng(0)
    yield "MiniLM", models.minilm(), {name: held[1:, :16] for name, held in models.sentences().items()}
    image = np.kron(random.normal(size=(1, 3, 14, 14)), np.ones((16, 16))).astype(np.float32)
    yield "ResNet-50", models.resnet50(), {"pixel_values": image}
    tokens = {"input_ids": random.integers(512, size=(2, 12)), "attention_mask": np.ones((2, 12), np.int64)}
    yield "Llama", models.llama(6, 128, 0.06), tokens


def trials(name: str, path: Path, sample: dict[str, np.ndarray], conversion: str) -> Iterator[Trial]:
    tolerance = TOLERANCES.get(conversion, INTEGERS)
    original = onnx.load(path)
    converted = CONVERSIONS[conversion](original, [sample])
    floats = varying_floats(converted, sample)
    plant(converted, lambda *_: None, 0, floats)  # names the nameless
    (expected,) = plain_run(original, sample).values()

    def error(model: onnx.ModelProto) -> float:
        """By ONNX Runtime alone."""
        return baseline.l2_error(expected, *plain_run(model, sample).values())

    own_error = error(converted)
    if own_error > tolerance:
        print(f"{name}, {conversion} is left out: its own error is {own_error:.2g}", file=sys.stderr)
        return
    result = opscope.blame(path, converted, inputs=sample, tolerance=tolerance, verdict_only=True)
    verdicts = result.match, baseline.matches(original, converted, sample, tolerance)
    outcomes = [RIGHT if is_match else FALSE_ALARM for is_match in verdicts]
    yield Trial(name, conversion, None, False, *outcomes, remark=f"error {result.error:.2g}")

    breaking = []
    for fault in FAULTS:
        for attempt in range(3):
            seed = zlib.crc32(f"{name} {conversion} {fault.__name__} {attempt} {SALT}".encode())
            model = copied(converted)
            if plant(model, fault, seed, floats) and error(model) > max(tolerance, 2 * own_error):
                breaking.append((fault, seed))
                break
    groups = [[one] for one in breaking] + list(zip(breaking[:PAIRS], breaking[PAIRS:]))
    for group, scrambled in zip(
        groups, cycle((True, False) if len(name + conversion) % 2 else (False, True))
    ):
        model = copied(converted)
        planted = [plant(model, fault, seed, floats) for fault, seed in group]
        names = scramble(model) if scrambled else {node.name: node.name for node in model.graph.node}
        former = {new: old for old, new in names.items()}
        result = opscope.blame(path, model, inputs=sample, tolerance=tolerance)
        culprits = [{former[node] for node in culprit.nodes} for culprit in result.culprits[: len(group)]]
        is_baseline_match = baseline.matches(original, model, sample, tolerance)
        first = None if scrambled else baseline.first_differing(original, model, sample, tolerance)
        for (fault, seed), nodes in zip(group, planted):
            ours = outcome(result.match, culprits, nodes)
            # The baseline names one node, so in a pair either fault will do.
            theirs = outcome(is_baseline_match, [{first}], set().union(*planted))
            remark = f"{min(nodes)}{', in a pair' * (len(group) > 1)}, seed {seed}"
            yield Trial(name, conversion, fault.__name__, scrambled, ours, theirs, remark)


def outcome(is_match: bool, culprits: list[set[str]], planted: set[str]) -> str:
    if is_match:
        return FALSE_MATCH
    is_found = any(nodes & planted and len(nodes) <= LARGEST_SEGMENT for nodes in culprits)
    return RIGHT if is_found else MISS


def share(trials: list[Trial]) -> str:
    faults = [trial for trial in trials if trial.kind]
    return f"{sum(trial.outcome == RIGHT for trial in faults)} of {len(faults)}" if faults else "-"


def main() -> None:
    describe_machine("opscope", "onnxruntime")
    heading("Found", *CONVERSIONS)
    done: list[Trial] = []
    for name, path, sample in subjects():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            wanted = [c for c in CONVERSIONS if (name, c) != ("ResNet-50", "4-bit")]  # it has no MatMul
            found = {conversion: list(trials(name, path, sample, conversion)) for conversion in wanted}
            row(name, *(share(found.get(conversion, [])) for conversion in CONVERSIONS))
            done += [trial for listed in found.values() for trial in listed]

    faults = [trial for trial in done if trial.kind]
    columns = {
        "False Matches": (faults, FALSE_MATCH),
        "Misses with names": ([trial for trial in faults if not trial.scrambled], MISS),
        "Misses without": ([trial for trial in faults if trial.scrambled], MISS),
        "False alarms": ([trial for trial in done if not trial.kind], FALSE_ALARM),
    }
    heading("", *(f"{title}, of {len(chosen)}" for title, (chosen, _) in columns.items()), "Target")
    ours = [sum(trial.outcome == bad for trial in chosen) for chosen, bad in columns.values()]
    theirs = [sum(trial.baseline_outcome == bad for trial in chosen) for chosen, bad in columns.values()]
    met = not ours[0] and ours[1] + ours[2] <= 0.05 * len(faults) and not ours[3]
    row("opscope", *ours, verdict(met, "none, 5%, none"))
    row("Baseline", *theirs, "")
    print()
    for trial in done:
        if trial.outcome != RIGHT:
            what = f"{trial.model}, {trial.conversion}, {trial.kind or 'healthy'}"
            what += ", scrambled" * trial.scrambled
            print(f"- opscope's {trial.outcome}: {what}: {trial.remark}")


if __name__ == "__main__":
    main()
