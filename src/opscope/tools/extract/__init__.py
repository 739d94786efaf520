"""`extract`: cut out a part of a model."""
