"""From remedies to the model that has them."""
