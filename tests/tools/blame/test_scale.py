"""What blame does for very large models must give what it gives for small ones."""

import numpy as np
import onnx
import pytest
from faults import FAULTS, plant, scramble, varying_floats
from support import EXAMPLE, FAULTY

import opscope
from opscope.runtime.onnx import ort
from opscope.tools.blame import culprits
from opscope.tools.blame.onnx import sides
from opscope.tools.blame.verdict import running

SAMPLE = {"input_ids": np.arange(24).reshape(2, 12), "attention_mask": np.ones((2, 12), np.int64)}


def findings(result):
    return result.match, [
        (culprit.nodes, culprit.reference_nodes, culprit.reasons, pytest.approx(culprit.effect, rel=1e-3))
        for culprit in result.culprits
    ]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_the_shortcut_for_changes_in_place_names_what_the_whole_search_does(fault, monkeypatch):
    model = onnx.load(EXAMPLE)
    plant(model, fault, 1, varying_floats(model, SAMPLE))
    scramble(model)
    whole = opscope.blame(EXAMPLE, model, inputs=SAMPLE)
    monkeypatch.setattr(running, "LARGE_GRAPH_NODES", 0)
    quick = opscope.blame(EXAMPLE, model, inputs=SAMPLE)
    if fault.__name__ == "wrong_tensor":  # the whole search calls the nodes that are no longer read missing
        assert [culprit.nodes for culprit in quick.culprits] == [culprit.nodes for culprit in whole.culprits]
        assert quick.culprits[0].reasons[0].kind == "wiring"
    else:
        assert findings(quick) == findings(whole)


def test_the_shortcut_is_taken_and_its_page_has_every_overlay(monkeypatch):
    whole = opscope.blame(EXAMPLE, FAULTY)._picture.make().overlays[-1]
    monkeypatch.setattr(running, "LARGE_GRAPH_NODES", 0)
    taken, search_as_twins = [], culprits._search_as_twins
    monkeypatch.setattr(
        culprits, "_search_as_twins", lambda *more: taken.append(search_as_twins(*more)) or taken[-1]
    )
    quick = opscope.blame(EXAMPLE, FAULTY)._picture.make().overlays[-1]
    assert len(taken[0].twins.changed) == 2 and quick.name == "Error so far"
    assert sorted(quick.values.values()) == pytest.approx(sorted(whole.values.values()))


def test_a_model_that_does_not_fit_is_run_a_stage_at_a_time(monkeypatch):
    whole = opscope.blame(EXAMPLE, FAULTY, inputs=SAMPLE)
    sizes, compile_draft = [], ort.compile_draft

    def measuring(draft, options):
        sizes.append(sum(weight.nbytes for weight in draft.weights))
        return compile_draft(draft, options)

    monkeypatch.setattr(ort, "compile_draft", measuring)
    monkeypatch.setattr(sides, "memory_limit", lambda: 640_000)  # for 178 kB of weights, in stages of 40 kB
    staged = opscope.blame(EXAMPLE, FAULTY, inputs=SAMPLE)
    assert "in stages" in staged.candidate_backend and 0 < max(sizes) <= 41_000
    assert findings(staged) == findings(whole) and staged.error == pytest.approx(whole.error, rel=1e-4)
