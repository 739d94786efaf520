"""OpenVINO, which runs its own IR."""
