"""Concrete arrays, tensors of bounded scalars, and their indexing and data movement."""
