"""How often `opscope blame` finds a planted fault. Prints Markdown.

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

import models
import numpy as np
import onnx
from measure import describe_machine, heading, row, verdict

import opscope

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import CONVERSIONS, copied
from faults import FAULTS, plant, scramble, varying_floats
from support import plain_run

TOLERANCE = 0.01
LARGEST_SEGMENT = 12
PAIRS = 3
SALT = os.environ.get("SEED", "0")


@dataclass
class Trial:
    model: str
    conversion: str
    kind: str
    scrambled: bool
    paired: bool
    miss: str | None


def subjects() -> Iterator[tuple[str, Path, dict[str, np.ndarray]]]:
    random = np.random.default_rng(0)
    yield "MiniLM", models.minilm(), {name: held[1:, :16] for name, held in models.sentences().items()}
    image = np.kron(random.normal(size=(1, 3, 14, 14)), np.ones((16, 16))).astype(np.float32)
    yield "ResNet-50", models.resnet50(), {"pixel_values": image}
    tokens = {"input_ids": random.integers(512, size=(2, 12)), "attention_mask": np.ones((2, 12), np.int64)}
    yield "Llama", models.llama(6, 128, 0.06), tokens


def trials(
    name: str, path: Path, sample: dict[str, np.ndarray], conversion: str, healthy: list[bool]
) -> Iterator[Trial]:
    original = onnx.load(path)
    converted = CONVERSIONS[conversion](original, [sample])
    floats = varying_floats(converted, sample)
    plant(converted, lambda *_: None, 0, floats)  # names the nameless
    (expected,) = plain_run(original, sample).values()

    def error(model: onnx.ModelProto) -> float:
        """By ONNX Runtime alone."""
        (found,) = plain_run(model, sample).values()
        return float(np.nan_to_num(np.linalg.norm(found - expected) / np.linalg.norm(expected), nan=np.inf))

    unfaulted = opscope.blame(path, converted, inputs=sample)
    own = {node for culprit in unfaulted.culprits for node in culprit.nodes}
    limit = max(TOLERANCE, 1.2 * max(error(converted), unfaulted.error))
    renamed = copied(converted)
    scramble(renamed)
    healthy.append(not opscope.blame(path, renamed, inputs=sample, tolerance=limit).culprits)

    breaking = []
    for fault in FAULTS:
        for attempt in range(3):
            seed = zlib.crc32(f"{name} {conversion} {fault.__name__} {attempt} {SALT}".encode())
            model = copied(converted)
            if plant(model, fault, seed, floats) and error(model) > limit:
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
        culprits = [
            {former[node] for node in c.nodes} for c in opscope.blame(path, model, inputs=sample).culprits
        ]
        for (fault, seed), nodes in zip(group, planted):
            miss = judge(culprits, nodes, own.union(*planted))
            yield Trial(
                name, conversion, fault.__name__, scrambled, len(group) > 1, miss and f"{miss} (seed {seed})"
            )


def judge(culprits: list[set[str]], planted: set[str], excused: set[str]) -> str | None:
    """Only the unfaulted model's own culprits and the other fault may come before."""
    place = next((at for at, nodes in enumerate(culprits) if nodes & planted), None)
    if place is None:
        return f"{min(planted)} is not named"
    if ahead := [nodes for nodes in culprits[:place] if not nodes & excused]:
        return f"{min(planted)} comes after {min(ahead[0])}"
    size = len(culprits[place])
    return f"{min(planted)} is in a segment of {size} nodes" if size > LARGEST_SEGMENT else None


def share(chosen: list[Trial]) -> str:
    return f"{sum(trial.miss is None for trial in chosen)} of {len(chosen)}" if chosen else "-"


def main() -> None:
    describe_machine("opscope", "onnxruntime")
    heading("Found", *CONVERSIONS)
    done: list[Trial] = []
    healthy: list[bool] = []
    for name, path, sample in subjects():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            wanted = [c for c in CONVERSIONS if (name, c) != ("ResNet-50", "4-bit")]  # it has no MatMul
            found = {
                conversion: list(trials(name, path, sample, conversion, healthy)) for conversion in wanted
            }
            row(name, *(share(found.get(conversion, [])) for conversion in CONVERSIONS))
            done += [trial for listed in found.values() for trial in listed]
    heading(
        "In all",
        "Names kept",
        "Scrambled",
        "Single",
        "In pairs",
        "Kinds",
        "Healthy pairs with no culprit",
        "Target",
    )
    parts = [
        [t for t in done if getattr(t, trait) == value]
        for trait in ("scrambled", "paired")
        for value in (False, True)
    ]
    met = sum(trial.miss is None for trial in done) >= 0.95 * len(done) and all(healthy)
    kinds = len({trial.kind for trial in done})
    row(share(done), *map(share, parts), kinds, f"{sum(healthy)} of {len(healthy)}", verdict(met, "95%"))
    print()
    for trial in (trial for trial in done if trial.miss):
        how = ", scrambled" * trial.scrambled + ", in a pair" * trial.paired
        print(f"- Missed: {trial.model}, {trial.conversion}, {trial.kind}{how}: {trial.miss}")


if __name__ == "__main__":
    main()
