"""`view`: draw a model, or another command's result."""
