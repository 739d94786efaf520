"""Activations that do not fit in memory."""

import os
from contextlib import closing

import numpy as np

from opscope.runtime.activations import ActivationCache, MemoryBudget


def test_freed_places_in_the_file_are_reused_and_spoil_no_other_tensor():
    random, expected = np.random.default_rng(0), {}
    with closing(MemoryBudget(0)) as budget:
        cache = ActivationCache(budget)
        for _ in range(200):
            name, dtype = random.choice(list("abcd")), random.choice(["float32", "int32", "float64"])
            cache[name] = expected[name] = random.integers(1000, size=500).astype(dtype)
            for name, data in expected.items():
                np.testing.assert_array_equal(cache[name], data, strict=True)
        assert budget._file.seek(0, os.SEEK_END) <= 4 * (2000 + 4000)
