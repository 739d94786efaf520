"""Blame's method needs only a `Side`: here one of numpy functions, with no ONNX anywhere."""

import numpy as np
import pytest
from numpy_side import NumpySide, numpy_model
from support import l2_error

from opscope.runtime.inputs.samples import InputSource
from opscope.tools.blame.format_support import FormatSupport
from opscope.tools.blame.method import find_blame
from opscope.tools.blame.options import BlameOptions

NODES = {"a": "sin x", "b": "multiply a x", "c": "tanh b", "d": "add c a", "e": "exp d", "y": "subtract e b"}
X = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)


def blame(inputs, **changes):
    sides = NumpySide(numpy_model(**NODES)), NumpySide(numpy_model(**NODES | changes))
    return find_blame(*sides, BlameOptions(inputs), FormatSupport())


def test_equal_models_match_on_generated_inputs():
    result = blame(InputSource())
    assert (result.match, result.error, result.reference_backend) == (True, 0, "numpy")


def test_the_culprit_and_its_figures():
    def output(activation):
        a = np.sin(X)
        return np.exp(activation(a * X) + a) - a * X

    result = blame(InputSource([{"x": X}]), c="arctan b")
    (culprit,) = result.culprits
    assert (result.match, culprit.nodes, culprit.reference_nodes) == (False, ["c"], ["c"])
    b = np.sin(X) * X
    assert culprit.local_error == pytest.approx(l2_error(np.tanh(b), np.arctan(b)), rel=1e-4)
    assert culprit.effect == pytest.approx(l2_error(output(np.tanh), output(np.arctan)), rel=1e-4)
    assert "Mismatch" in str(result)
