"""A smooth estimate of how many top-1 labels a model changes.

A count says little while it is small: a model may keep all of 100 labels, and change 3% of the next thousand.
A label changes where the error of the scores is larger than the lead of the best class, so the estimate
sets each error against the leads of all the rows.
"""

from __future__ import annotations

import math

import numpy as np

from opscope.runtime.metrics import Array
from opscope.tools.blame.measures.metrics import OutputPair, score_rows

RELIABLE_COUNT = 20
"""With so many changed labels allowed, their count is a good enough guide."""


class LabelChanges:
    """One output's leads, and how much of each the candidate loses."""

    def __init__(self) -> None:
        self._leads: list[Array] = []
        self._losses: list[Array] = []

    def add(self, pair: OutputPair) -> None:
        """Add a sample."""
        rows = score_rows(pair, masked=-math.inf) if pair.kind.is_float else None
        if rows is None or not rows[0].size:
            return
        sides = list(rows)
        if sides[0].shape[1] == 1:  # a binary classifier has one score
            threshold = 0.5 if pair.kind.is_probabilities else 0
            sides = [np.hstack([side, np.full_like(side, threshold)]) for side in sides]
        labels = sides[0].argmax(axis=1)
        with np.errstate(all="ignore"):
            lead, new_lead = (_lead_of(side, labels, pair.kind.is_probabilities) for side in sides)
            self._leads.append(lead)
            self._losses.append(np.nan_to_num(np.abs(lead - new_lead)))

    def estimate(self) -> float:
        """The share of labels that is likely to change in samples like these."""
        if not self._leads:
            return 0
        leads, losses = np.concatenate(self._leads), np.concatenate(self._losses)
        order = np.argsort(leads)
        leads = leads[order]
        first = math.isqrt(len(leads))
        losses = losses[order[:first]]  # close calls have the errors that matter, and far larger ones
        # The smallest leads are too few to show how they are spread, so they are taken to be spread evenly.
        shares = np.arange(first, len(leads) + 1) / len(leads)
        overtaken = np.interp(losses, np.r_[0, leads[first - 1 :]], np.r_[0, shares])
        return float(overtaken[losses > 0].sum() / len(losses)) / 2  # half the errors widen the lead


def _lead_of(scores: Array, labels: Array, are_probabilities: bool) -> Array:
    """By how much each row's score for its label is above the best other one."""
    scores = np.log(scores.clip(1e-12)) if are_probabilities else scores.copy()
    rows = np.arange(len(scores))
    own = scores[rows, labels]
    scores[rows, labels] = -np.inf
    return np.asarray(own - scores.max(axis=1), np.float64)
