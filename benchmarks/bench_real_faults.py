"""Blame's verdicts on conversions by real tools and mistakes, beside a baseline. Prints Markdown.

opscope gets no inputs, and no option but the tolerance. Words on the command line select cases.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections import Counter
from contextlib import redirect_stdout

import baseline
import numpy as np
import onnx
from baseline import FALSE_ALARM, FALSE_MATCH, LARGEST_SEGMENT, MISS, RIGHT
from measure import describe_machine, heading, row, verdict
from onnx.reference import ReferenceEvaluator
from real_faults import Case, faults, healthy

import opscope


def true_error(case: Case, reference: onnx.ModelProto, candidate: onnx.ModelProto) -> float:
    """The worst error of any part of any output, by ONNX Runtime alone, unoptimized, on varied inputs."""
    samples = [case.subject.sample(*sizes) for sizes in ((1, 8, False), (4, 24, True), (2, 12, True))]
    if all(dim.dim_value for dim in candidate.graph.input[0].type.tensor_type.shape.dim):
        samples = samples[:1]  # it says that it takes no other size
    if case.overflows:
        (expected,) = baseline.run(reference, samples[:1], False)
        with np.errstate(all="ignore"):
            return max(map(baseline.l2_error, expected, ReferenceEvaluator(candidate).run(None, samples[0])))
    errors = []
    for expected, found in zip(*(baseline.run(model, samples, False) for model in (reference, candidate))):
        assert expected is not None, f"{case.subject.name} does not run"
        if found is None:
            return float("inf")
        for pair in zip(expected, found):
            errors += map(baseline.l2_error, *map(case.subject.parts, pair))
    return max(errors)


def outcome(case: Case, is_match: bool, first_culprit: list[str]) -> str:
    if case.culprit is None:
        return RIGHT if is_match else FALSE_ALARM
    if is_match:
        return FALSE_MATCH
    is_named = any(re.search(case.culprit, node) for node in first_culprit)
    return RIGHT if is_named and len(first_culprit) <= LARGEST_SEGMENT else MISS


def outcomes(case: Case, reference: onnx.ModelProto, candidate: onnx.ModelProto) -> tuple[str, str, str]:
    """opscope's outcome, the baseline's, and what opscope said."""
    result = opscope.blame(reference, candidate, tolerance=case.tolerance)
    nodes = result.culprits[0].nodes if result.culprits else []
    sample = case.subject.sample(1, 8, False)
    is_match = baseline.matches(reference, candidate, sample, case.tolerance)
    first = None if is_match else baseline.first_differing(reference, candidate, sample, case.tolerance)
    said = f"error {result.error:.2g}" + "".join(f", `{node}` first" for node in nodes[:1])
    return outcome(case, result.match, nodes), outcome(case, is_match, [first or ""]), said


def main() -> None:
    warnings.simplefilter("ignore")
    describe_machine("opscope", "onnxruntime", "onnxsim", "onnxslim", "onnxconverter-common", "torch")
    heading("Model", "Fault", "opscope", "Baseline")
    ours: Counter[str] = Counter()
    theirs: Counter[str] = Counter()
    counted: Counter[bool] = Counter()
    remarks = []
    for case in (*faults(), *healthy()):
        label = f"{case.subject.name}, {case.name}"
        if not all(word in label for word in sys.argv[1:]):
            continue
        with redirect_stdout(sys.stderr):  # the tools print
            reference = case.subject.load()
            candidate = case.convert(reference)
        error, is_broken = true_error(case, reference, candidate), case.culprit is not None
        if (error > case.tolerance) != is_broken:
            remarks.append(
                f"Left out: {label}. Its true error is {error:.3g}, for a tolerance of {case.tolerance}"
            )
            continue
        our_outcome, their_outcome, said = outcomes(case, reference, candidate)
        ours[our_outcome] += 1
        theirs[their_outcome] += 1
        counted[is_broken] += 1
        if is_broken:
            row(case.subject.name, case.name, our_outcome, their_outcome)
        if our_outcome != RIGHT:
            remarks.append(f"opscope's {our_outcome}: {label}: {said}. The true error is {error:.2g}")
    broken, sound = counted[True], counted[False]
    heading("", f"False Matches of {broken}", f"Misses of {broken}", f"False alarms of {sound}", "Target")
    met = not ours[FALSE_MATCH] and ours[MISS] <= 0.1 * broken and ours[FALSE_ALARM] <= 0.05 * sound
    row("opscope", ours[FALSE_MATCH], ours[MISS], ours[FALSE_ALARM], verdict(met, "none, 10%, 5%"))
    row("Baseline", theirs[FALSE_MATCH], theirs[MISS], theirs[FALSE_ALARM], "")
    print()
    for remark in remarks:
        print(f"- {remark}")


if __name__ == "__main__":
    main()
