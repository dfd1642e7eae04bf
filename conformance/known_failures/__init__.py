"""The known-failures file, its `when` conditions, and the matching of violations against it."""
