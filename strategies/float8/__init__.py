"""The calls of the `float8` scenario."""
