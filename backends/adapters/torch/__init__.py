"""The adapters and the reference tracer for PyTorch."""
