"""Checks a kernel against its own reference function, on generated inputs."""
