"""`diff`: tell what differs between two models."""
