"""`check`: list what is wrong with a model."""
