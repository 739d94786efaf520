"""Finding and changing the quantized activations and weights of a model."""
