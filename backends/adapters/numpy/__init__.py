"""The reference tracer for NumPy. Its adapter is `array_api.ModuleAdapter`."""
