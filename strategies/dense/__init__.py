"""The calls of the `dense` scenario: long reductions of random values with full significands."""
