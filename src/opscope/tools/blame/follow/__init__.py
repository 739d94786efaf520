"""The search where the two sides share no graph: step through one, and follow the other's recording."""
