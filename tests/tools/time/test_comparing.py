"""`opscope time A B`. The clock is a stand-in wherever a verdict is tested."""

import math

import numpy as np
import pytest
from support import EXAMPLE, FAULTY

import opscope
from opscope.tools.time import comparing


def test_the_interval_is_that_of_the_sign_test():
    # From tables of the binomial distribution: the critical counts at 1%, two-sided, are 0 of 8, 3 of 20 and 36 of 100.
    assert comparing.median_interval(range(1, 8)) == (0, math.inf)
    assert comparing.median_interval(range(1, 9)) == (1, 8)
    assert comparing.median_interval(range(1, 21)) == (4, 17)
    assert comparing.median_interval(range(1, 101)) == (37, 64)


@pytest.mark.parametrize(
    ("factor", "spread", "verdict"),
    [
        (0.8, 0.05, "faster"),
        (1.25, 0.05, "slower"),
        (1, 0.05, "noise"),
        (1.01, 0, "noise"),
        (1.1, 1, "noise"),
    ],
)
def test_a_difference_is_told_from_noise_and_from_drift(factor, spread, verdict, monkeypatch):
    random, calls = np.random.default_rng(0), []

    def make_timer(runner):
        def time_run(sample):
            calls.append(runner.model.path)
            drift = 1 + len(calls) / 40  # the machine gets ever slower
            return drift * random.lognormal(0, spread) * (factor if runner.model.path == str(FAULTY) else 1)

        return time_run

    monkeypatch.setattr(comparing, "make_timer", make_timer)
    result = opscope.compare_times(EXAMPLE, FAULTY, runs=30)
    assert result.verdict == verdict and result.ratio_low <= factor <= result.ratio_high
    assert result.a.latency.runs == result.b.latency.runs == 30


def test_the_report_by_module(cli):
    report = cli("time", EXAMPLE, FAULTY, "--runs", 8, "--input-shapes", "input_ids:1x16", "--json").json
    assert report["a"]["inputs"] == report["b"]["inputs"] and report["b"]["inputs"][0]["shape"] == [1, 16]
    for side in "ab":
        assert sum(row[f"{side}_ms"] or 0 for row in report["modules"]) == pytest.approx(
            report[side]["total_ms"], rel=0.05
        )
    assert "encoder/layer.0-3/attention" in cli("time", EXAMPLE, FAULTY, "--runs", 2).out
    assert "for one model" in cli("time", EXAMPLE, FAULTY, "--view").error
