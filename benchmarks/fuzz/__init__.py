"""Measurements of `opconform fuzz`."""
