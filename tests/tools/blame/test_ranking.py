"""Ranking suspects by testing them in groups."""

import numpy as np
import pytest

from opscope.tools.blame.search.ranking import RankLimits, Suspect, rank_by_effect


@pytest.mark.parametrize("count", [100, 10_000])
def test_group_testing_finds_a_quiet_culprit_in_few_tests(count):
    suspects = [Suspect([], 0.1 + 0.1 * (place % 7), place) for place in range(count)]
    harm = dict.fromkeys(suspects, 1e-3) | {suspects[49]: 0.5, suspects[70]: 0.2}
    tests = []

    def effect(group):
        tests.append(group)
        return float(np.linalg.norm([harm[suspect] for suspect in group]))

    assert rank_by_effect(suspects, effect, RankLimits(8, 0.01), lambda *_: None) == [
        suspects[49],
        suspects[70],
    ]
    assert len(tests) < 200
