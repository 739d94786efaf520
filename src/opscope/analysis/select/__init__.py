"""From the names and globs that a user gives to tensors, nodes and cuts."""
