"""The injected faults, in one module for each op family."""
