"""Generators for the parts of an input: shapes, elements and memory layouts."""
