"""Results as terminal text and as JSON."""
