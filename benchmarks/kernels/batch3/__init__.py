"""A held-out batch, written without reading or running the checker."""
