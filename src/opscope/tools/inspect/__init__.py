"""`inspect`: tell what is in a model."""
