"""Of the mutants that onnx or ONNX Runtime refuses, check finds at least 98%."""

import pytest
from mutants import HARMLESS, mutants, refusal, working_models

import opscope


@pytest.mark.parametrize("name", working_models())
def test_the_models_work_before_they_are_mutated(name):
    model = working_models()[name]
    assert refusal(model.SerializeToString()) is None
    assert opscope.check(model).findings == []


@pytest.mark.parametrize("first_seed", [0, 90])
def test_mutants(first_seed):
    refused = [mutant for mutant in mutants(range(first_seed, first_seed + 90)) if mutant.refused_by]
    missed = []
    for mutant in refused:
        findings = [found for found in opscope.check(mutant.model).findings if found.kind not in HARMLESS]
        assert all(finding.remedy for finding in findings)
        if not findings:
            missed.append(f"{mutant.description}, which {mutant.refused_by} refuses")
    assert len(refused) >= 50
    assert len(missed) <= 0.02 * len(refused), missed
