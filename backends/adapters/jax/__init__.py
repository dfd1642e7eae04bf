"""The adapter and the reference tracer for JAX."""
