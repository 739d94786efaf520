"""The staged executor, through the trace of a side."""

import numpy as np
import pytest
from numpy_side import NumpySide, numpy_model

from opscope.runtime.errors import NodeError, RejectedError

X = np.linspace(0, 1, 32, dtype=np.float32).reshape(4, 8)


def chain(length, **changes):
    nodes = {"t0": "cos x"} | {f"t{number}": f"cos t{number - 1}" for number in range(1, length)}
    return numpy_model(**nodes | changes)


def trace(side, samples, stage_bytes=10**9, **options):
    return side.trace(side.model.graph.outputs, samples, stage_bytes, **options)


@pytest.mark.parametrize("stage_bytes", [1, 5 * X.nbytes, 10**9])
def test_every_tensor_is_seen_once_and_dropped_after_its_last_reader(stage_bytes):
    side = NumpySide(chain(100, t99="add t98 t0"))
    (x,) = side.model.graph.inputs
    samples, seen, lengths = [{x: X}, {x: -2 * X}], [{}, {}], []
    for stage in trace(side, samples, stage_bytes):
        assert seen[stage.sample].keys().isdisjoint(value.name for value in stage.values)
        seen[stage.sample] |= {value.name: array for value, array in stage.values.items()}
        assert len(samples[stage.sample]) <= 3  # the input, t0 and the latest
        lengths.append(len(stage.values))
    assert max(lengths[2:]) * X.nbytes <= max(stage_bytes, X.nbytes)
    for array, tensors in zip((X, -2 * X), seen):
        for number in range(99):
            array = np.cos(array)
            assert np.array_equal(tensors[f"t{number}"], array)
        assert np.array_equal(tensors["t99"], array + tensors["t0"])


def test_all_can_be_kept():
    side = NumpySide(chain(30))
    sample = {side.model.graph.inputs[0]: X}
    assert [stage.share_done for stage in trace(side, [sample], keep_all=True)][-1] == 1
    assert len(sample) == 31


def test_a_failing_node_is_named():
    side = NumpySide(chain(60, t41="matmul t40 t40"))
    with pytest.raises(NodeError, match="at matmul 't41'"):
        list(trace(side, [{side.model.graph.inputs[0]: X}]))


def test_a_node_that_cannot_be_observed_is_computed_again_by_its_readers():
    class Folding(NumpySide):
        def step(self, cut, examples, adjustable=None):
            if any(value.name == "t23" for value in cut.outputs):  # the last node of the first stage
                raise RejectedError("no kernel")
            return super().step(cut, examples, adjustable)

    side = Folding(chain(40))
    inputs = {side.model.graph.inputs[0]: X}
    seen = {
        value.name: array for stage in trace(side, [dict(inputs)]) for value, array in stage.values.items()
    }
    assert len(seen) == 39 and "t23" not in seen
    assert np.array_equal(seen["t39"], side.run(side.model.graph.outputs, inputs)[0])
