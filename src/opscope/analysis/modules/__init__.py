"""The tree of modules, from the exporter's metadata, from names or from structure."""
