"""Comparing a backend's response with the expected result. Each difference is a violation."""
