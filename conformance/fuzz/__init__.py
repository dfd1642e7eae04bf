"""`opconform fuzz`: runs generated programs on a backend, and diagnoses those that fail."""
