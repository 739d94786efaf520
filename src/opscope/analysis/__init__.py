"""Answers computed from the neutral graph, whatever format it came from."""
