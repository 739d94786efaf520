"""`blame`: compare two models' outputs, and name the nodes that cause a mismatch."""
