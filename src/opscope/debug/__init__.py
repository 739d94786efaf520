"""Finding what is wrong with a model by running parts of it."""
