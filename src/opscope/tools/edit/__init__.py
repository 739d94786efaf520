"""`opscope edit`."""
