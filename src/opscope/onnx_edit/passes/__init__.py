"""Changes to a whole model, one to a file. Each takes a `Model`, and returns a `Draft`."""
