"""Pairs of models that are awkward to trace or to name."""

import numpy as np
import pytest
from support import named, parse

import opscope


def with_a_sequence(factor):
    """The sequence is made first and read last, so it crosses from one stage to another."""
    chain = " ".join(f"t{number + 1} = Neg(t{number})" for number in range(30))
    return named(
        parse(f"""g (float[N,3] x, float[3] w) => (float[3] y) <float k = {{{factor}}}> {{
            s = SplitToSequence(x) t0 = Relu(w) {chain}
            n = SequenceLength(s) f = Cast<to=1>(n) u = Add(t30, f) y = Mul(u, k) }}""")
    )


@pytest.mark.parametrize("rows", [(2, 0), (0, 2)])
def test_a_sequence_that_is_empty_in_only_one_sample(rows):
    samples = [{"x": np.ones((count, 3), "f"), "w": np.ones(3, "f")} for count in rows]
    result = opscope.blame(with_a_sequence(1.0), with_a_sequence(2.0), inputs=samples)
    assert [(culprit.nodes, culprit.effect) for culprit in result.culprits] == [(["y"], 1)]


def test_two_models_in_memory_with_one_name_are_told_apart():
    report = str(opscope.blame(with_a_sequence(1.0), with_a_sequence(2.0)))
    assert "Reference  g (reference)\nCandidate  g (candidate)" in report
