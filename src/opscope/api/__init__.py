"""The public functions: each joins a reader to an analysis."""
