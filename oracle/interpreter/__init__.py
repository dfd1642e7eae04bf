"""Programs of registry ops, and their evaluation by the oracle, one statement at a time."""
