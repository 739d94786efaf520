"""The search for the segments of the candidate that cause a mismatch. `culprits.py` has the outline."""
