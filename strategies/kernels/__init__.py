"""Test cases for a kernel that is specified by a reference function and example inputs."""
