"""The samples that both models are run on."""
