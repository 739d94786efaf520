"""The search for the segments of the candidate that cause a mismatch."""
