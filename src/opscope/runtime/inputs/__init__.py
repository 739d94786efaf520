"""Loading, generating and checking a model's inputs."""
