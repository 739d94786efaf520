"""Blame on exports that were written after reports in PyTorch's tracker."""

import re

import pytest

import opscope

pytest.importorskip("torch")
from reported_exports import REPORTED
from wrong_exports import CASES, as_proto, build, true_error

REASONS = {
    "AddsToARow": "in_place",
    "FillsThroughView": "in_place",
    "UpdatesACache": "in_place",
    "AssignsByMaskAndIndex": "failure",
    "Encodes": "failure",
    "PoolsOverItsLength": "frozen_value",
    "SizeOfData": "frozen_value",
    "ResizesByARatio": "frozen_value",
    "CutsLongInputs": "frozen_branch",
    "LoopsOverSpans": "frozen_loop",
}
"""For the others it is `operator`."""
WITH_DYNAMO = {"MasksAWholeRow", "UpdatesACache"}
"""That exporter takes seconds, so the benchmark has the rest."""
ONLY_NEARBY = {"PadsWithAValue"}
"""The block's recurrent layer is named, and not the padding after it. The benchmark counts that as a miss."""
EXPORTS = [
    pytest.param(case, exporter, id=f"{case.name}, {exporter}")
    for case in REPORTED
    for exporter in case.exporters
    if exporter != "dynamo" or case.block.__name__ in WITH_DYNAMO
]


@pytest.mark.parametrize(("case", "exporter"), EXPORTS)
def test_the_module_the_line_and_the_reason(case, exporter):
    name = case.block.__name__
    module, exported, samples = build(case, exporter)
    error = true_error(module, as_proto(exported), samples)
    result = opscope.blame(module, as_proto(exported), inputs=samples)
    assert result.match == (error <= 0.01)
    if case.kind == "healthy":
        assert (result.match, result.notes, result.warnings) == (True, [], [])
    if result.match:
        return
    culprit = result.culprits[0]
    if name in ONLY_NEARBY:
        assert culprit.module.startswith(case.module)
        return
    assert culprit.module == case.module
    assert any(f"reported_exports.py:{line} in" in culprit.source[0] for line in case.lines())
    assert culprit.reasons[0].kind == REASONS.get(name, "operator")
    if case.kind == "state in Python":
        assert "keeps no such state" in result.notes[0]


def test_each_report_names_a_tracker_and_a_number():
    for case in [*REPORTED, *(case for case in CASES if case.report)]:
        assert re.fullmatch(r"(pytorch/pytorch|microsoft/onnxscript)#\d+", case.report)
