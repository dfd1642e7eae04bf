"""The adapters for specific libraries, and the tracers of reference functions."""
