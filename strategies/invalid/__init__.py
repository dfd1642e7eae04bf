"""Invalid calls, each made by applying one mutator to a valid call."""
