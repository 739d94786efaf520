"""What counts as an error at the outputs."""
